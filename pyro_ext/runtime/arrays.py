"""Array operations, in place where that spares a large model a copy."""

from collections.abc import Sequence

import numpy as np
import torch

from minibatch_mcmc.arrays import Array, HostArray
from minibatch_mcmc.runtime.protocols import Scalar
from pyro_ext.tracing.engine import TorchEngine


class TorchArrays:
    def __init__(self, engine: TorchEngine) -> None:
        self._engine = engine

    def place(self, values: Array | torch.Tensor) -> HostArray:
        if isinstance(values, torch.Tensor):
            return values.detach().to(self._engine.device)
        tensor = self._engine.to_host(np.asarray(values))
        return tensor.to(self._engine.dtype) if tensor.is_floating_point() else tensor

    def take(self, array: HostArray, rows: HostArray, axis: int) -> HostArray:
        return torch.index_select(array, axis, rows)

    def join(self, parts: Sequence[HostArray]) -> HostArray:
        return torch.cat(list(parts))

    def add_product(
        self, start: HostArray, factor: Scalar, *arrays: HostArray, kept: Scalar = None
    ) -> HostArray:
        if kept is not None:
            start.mul_(kept)
        if len(arrays) == 1:
            return start.add_(arrays[0], alpha=factor)
        return start.addcmul_(*arrays, value=factor)

    def plus_product(self, start: HostArray, a: HostArray, b: HostArray) -> HostArray:
        return torch.addcmul(start, a, b)

    def copy(self, array: HostArray) -> HostArray:
        return array.clone()


class TorchBatches:
    """A tensor on a file's pages is read like any other."""

    def __init__(self, arrays: TorchArrays) -> None:
        self._arrays = arrays

    def mapped(self, values: HostArray) -> HostArray:
        return self._arrays.place(values)

    def rows_of(
        self, columns: Sequence[HostArray], axes: Sequence[int], rows: HostArray
    ) -> list[HostArray]:
        return [self._arrays.take(x, rows, axis) for x, axis in zip(columns, axes, strict=True)]

    def window_of(
        self, columns: Sequence[HostArray], axes: Sequence[int], start: Scalar, size: int
    ) -> list[HostArray]:
        return [x.narrow(axis, start, size) for x, axis in zip(columns, axes, strict=True)]
