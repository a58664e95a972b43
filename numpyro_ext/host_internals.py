"""Every private name of JAX and NumPyro that this package relies on."""

import contextlib
import functools
import gc
import traceback
import weakref
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import jax
import numpy as np
from jax._src.dtypes import canonicalize_value
from jaxlib import xla_client
from numpyro.infer import MCMC
from numpyro.infer.mcmc import _collect_and_postprocess
from numpyro.infer.util import _unconstrain_params as unconstrained
from numpyro.util import _fori_collect_loop, fori_collect

from minibatch_mcmc.arrays import Array

__all__ = ["unconstrained"]


@functools.cache
def side_device() -> jax.sharding.Sharding:
    """A CPU device with its own synchronous runtime.

    Code compiled for it can be called from a host callback. On JAX's own devices that can deadlock,
    because the call queues behind the program that is waiting for the callback.
    """
    client: Any = xla_client.make_cpu_client(asynchronous=False, num_devices=1)
    device = client.devices()[0]
    return jax.NamedSharding(jax.sharding.Mesh([device], ("side",)), jax.P())


@contextlib.contextmanager
def outside_transformations() -> Iterator[None]:
    """Compute concrete values although the driver is tracing `init`, as under `pmap`."""
    with jax.core.eval_context(), jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), ())):
        yield


def narrowed_arrays() -> Iterator[tuple[Array, Array, Callable[[], None]]]:
    """Each NumPy array of which JAX keeps a 32-bit copy, that copy, and a way to drop it.

    JAX finds the copy by the array's identity, for as long as any compiled program holds it.
    `jax.clear_caches` does not reach it: only the callback of a weak reference to the array does.
    """
    probe = np.zeros(1)
    _held = canonicalize_value(probe)
    for drop in [reference.__callback__ for reference in weakref.getweakrefs(probe)]:
        for reference in gc.get_referrers(drop):
            array = reference() if isinstance(reference, weakref.ref) else None
            if isinstance(array, np.ndarray) and array is not probe:
                copy = canonicalize_value(array)
                if copy.dtype != array.dtype:
                    yield array, np.asarray(copy), functools.partial(drop, reference)


def forget_compiled_steps(is_stale: Callable[[Any], bool]) -> None:
    """Of the samplers that `is_stale` picks, none of which may be running.

    The driver finds a step by its arguments' identity. With no progress bar the step is also a static
    argument of its loop, which JAX's own tables keep for good. So the step is emptied too.
    """
    steps = getattr(fori_collect, "_cache", {})  # made by the first run
    collectors = getattr(_collect_and_postprocess, "_cache", {})  # each of these holds its `MCMC`
    for key, step in list(steps.items()):
        if is_stale(getattr(key[0], "keywords", {}).get("sampler")):
            del steps[key]
            for other in [other for other, known in collectors.items() if known is key[1]]:
                del collectors[other]
            # JAX files compiled code under a function and its options, which are the driver's here.
            body: Any = jax.jit(step, donate_argnums=2)
            loop: Any = jax.jit(_fori_collect_loop, static_argnums=(0, 1), donate_argnums=3)
            body.clear_cache()
            loop.clear_cache()
            for cell in step.__closure__:
                cell.cell_contents = None


def caller_of_callback(frame: FrameType | None) -> FrameType | None:
    """If `frame` is inside a callback of a compiled program: the frame that ran the program."""
    frames = [x for x, _ in traceback.walk_stack(frame) if x.f_code.co_name == "_wrapped_callback"]
    return frames[-1].f_back if frames else None


def low_level_jaxpr(function: Callable[..., Any], *examples: Any) -> Any:
    """With JAX's high-level primitives, such as `searchsorted`, written out."""
    return jax.jit(function).trace(*examples).lojax.jaxpr


def frames_of(equation: Any) -> list[tuple[str, int]]:
    """The files and lines of the calls that made it, innermost first."""
    stack = equation.source_info.traceback
    return [(frame.file_name, frame.line_num) for frame in stack.frames] if stack else []


def mask_of(distribution: Any) -> Any:
    return distribution._mask


def run_arguments(mcmc: MCMC) -> tuple[tuple[Any, ...], dict[str, Any]]:
    return mcmc._args, mcmc._kwargs


class InitialisesEveryRun:
    """The driver skips `init` for a warm state unless this is None, and would miss new data."""

    _sample_fn = None


def adopt_results(mcmc: MCMC, call: Any, states: Any, last_state: Any) -> None:
    """Leave the driver as its own `run` would. It would copy the draws to flatten them."""
    (mcmc._args, mcmc._kwargs), mcmc._states, mcmc._last_state = call, states, last_state
    mcmc._states_flat = jax.tree.map(
        lambda x: x.reshape(x.shape[0] * x.shape[1], *x.shape[2:]), states
    )
