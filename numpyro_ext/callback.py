"""Call NumPy code from inside a compiled step."""

from collections.abc import Callable, Sequence

import jax
import numpy as np

from minibatch_mcmc.arrays import Array, HostArray


def on_host(
    function: Callable[..., Sequence[Array]], like: Sequence[HostArray], *arrays: HostArray
) -> tuple[HostArray, ...]:
    """`function(*arrays)`, whose results have the shapes and types of `like`.

    Arrays cross as bytes: the callback's thread does not see a `with jax.enable_x64()` of the
    caller's, and would round them to 32 bits.
    """
    types, result_types = ([x.dtype for x in group] for group in (arrays, like))

    def call(*raw: HostArray) -> list[Array]:
        values = (np.asarray(x).view(dtype)[..., 0] for x, dtype in zip(raw, types, strict=True))
        results = zip(function(*values), result_types, strict=True)
        return [np.array(x, dtype)[..., None].view(np.uint8) for x, dtype in results]

    shapes = [jax.ShapeDtypeStruct((*x.shape, x.dtype.itemsize), np.uint8) for x in like]
    raw = (jax.lax.bitcast_convert_type(x, np.uint8) for x in arrays)
    results = jax.pure_callback(call, shapes, *raw, vmap_method="sequential")
    return tuple(map(jax.lax.bitcast_convert_type, results, result_types))
