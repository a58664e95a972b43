"""What JAX and the driver keep of finished runs: keep it from going stale, and from piling up."""

import weakref
from typing import Any

import numpy as np

from minibatch_mcmc.numerics.chunks import chunks
from numpyro_ext.host_internals import forget_compiled_steps, narrowed_arrays

_starts: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()  # by kernel


def forget_edited_arrays() -> None:
    """After `y += 1` on a 64-bit NumPy array, JAX would go on reading its old 32-bit copy."""
    for array, copy, drop in narrowed_arrays():
        new, old = np.atleast_1d(array, copy)
        each = chunks(new.shape, "Checking the data")
        with np.errstate(all="ignore"):
            if new.shape != old.shape or any(
                new[rows].astype(old.dtype).tobytes() != old[rows].tobytes() for rows in each
            ):
                drop()


def forget_steps_of(kernel: Any) -> None:
    """A compiled step holds the model as it was then, and the data unless they are arguments."""

    def runs_kernel(sampler: Any) -> bool:
        blocks = getattr(sampler, "blocks", ())  # of a `Gibbs`
        return sampler is kernel or any(runs_kernel(block) for block, _ in blocks)

    forget_compiled_steps(runs_kernel)


def forget_finished_steps() -> None:
    """Of all our kernels. They outlive their `MCMC`, so a loop of fits would fill the memory."""
    idle = [kernel for kernel, states in _starts.items() if not states]
    forget_compiled_steps(lambda sampler: any(sampler is kernel for kernel in idle))


def note_start(kernel: Any, state: Any) -> None:
    """The driver holds a chain's first state until that chain has ended."""
    _starts.setdefault(kernel, weakref.WeakValueDictionary())[id(state)] = state
