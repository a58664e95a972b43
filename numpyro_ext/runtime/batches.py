"""Read rows inside a compiled step, from the device or from disk."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from minibatch_mcmc.arrays import Array, HostArray
from minibatch_mcmc.runtime.protocols import Scalar
from numpyro_ext.runtime.arrays import JaxArrays
from numpyro_ext.runtime.callback import on_host


@jax.tree_util.register_static
class _OnDisk:
    """Read through a callback, since a compiled step would hold a copy of the whole array."""

    def __init__(self, values: Array) -> None:
        self.values = values


class JaxBatches:
    def mapped(self, values: HostArray) -> HostArray:
        return _OnDisk(np.asarray(values))

    def rows_of(
        self, columns: Sequence[HostArray], axes: Sequence[int], rows: HostArray
    ) -> list[HostArray]:
        pairs = list(zip(columns, axes, strict=True))
        if not (columns and isinstance(columns[0], _OnDisk)):
            return [JaxArrays().take(x, rows, axis) for x, axis in pairs]
        pairs = [(column.values, axis) for column, axis in pairs]
        like = [
            jax.ShapeDtypeStruct((*x.shape[:axis], len(rows), *x.shape[axis + 1 :]), x.dtype)
            for x, axis in pairs
        ]
        return list(on_host(lambda rows: [x.take(rows, axis) for x, axis in pairs], like, rows))

    def window_of(
        self, columns: Sequence[HostArray], axes: Sequence[int], start: Scalar, size: int
    ) -> list[HostArray]:
        if columns and isinstance(columns[0], _OnDisk):
            return self.rows_of(columns, axes, start + jnp.arange(size))
        pairs = zip(columns, axes, strict=True)
        return [jax.lax.dynamic_slice_in_dim(x, start, size, axis) for x, axis in pairs]
