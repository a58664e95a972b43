"""What JAX and the driver keep of finished runs: keep it from going stale."""

from typing import Any

import numpy as np

from minibatch_mcmc.numerics.chunks import chunks
from numpyro_ext.host_internals import forget_compiled_steps, narrowed_arrays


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
