"""Call NumPy code from inside a compiled step."""

from collections.abc import Callable, Sequence

import jax
import numpy as np
from numpy.typing import DTypeLike

from minibatch_mcmc.arrays import Array, HostArray
from numpyro_ext.runtime.interrupts import stop_if_interrupted


def on_host(
    function: Callable[..., Sequence[Array]], like: Sequence[HostArray], *arrays: HostArray
) -> tuple[HostArray, ...]:
    """`function(*arrays)`, whose results have the shapes and types of `like`.

    Arrays cross as 32-bit words: the callback's thread does not see a `with jax.enable_x64()` of the
    caller's, and would round them to 32 bits.
    """
    inputs = [(x.shape, x.dtype) for x in arrays]
    wide = [jax.ShapeDtypeStruct(x.shape, _at_least_a_word(x.dtype)) for x in like]
    results = [(x.dtype, jax.eval_shape(_words, x)) for x in wide]

    def call(*raw: HostArray) -> list[Array]:
        stop_if_interrupted()
        pairs = zip(raw, inputs, strict=True)
        values = function(*(np.ravel(x).view(dtype).reshape(shape) for x, (shape, dtype) in pairs))
        return [
            np.ravel(np.asarray(x, dtype)).view(np.uint32).reshape(words.shape)
            for x, (dtype, words) in zip(values, results, strict=True)
        ]

    shapes = [words for _, words in results]
    raw = jax.pure_callback(call, shapes, *map(_words, arrays), vmap_method="sequential")
    values = map(jax.lax.bitcast_convert_type, raw, (x.dtype for x in wide), strict=True)
    return tuple(value.astype(x.dtype) for value, x in zip(values, like, strict=True))


def _at_least_a_word(dtype: DTypeLike) -> DTypeLike:
    return dtype if np.dtype(dtype).itemsize >= 4 else np.float32


def _words(array: HostArray) -> HostArray:
    return jax.lax.bitcast_convert_type(array, np.uint32)
