"""Rows on disk, which the user passes as `numpy.memmap`s."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from minibatch_mcmc.arrays import Array, HostArray
from minibatch_mcmc.model.arguments import Call, replaced
from minibatch_mcmc.numerics.chunks import allocate, chunks

_ALIGNMENT = 64  # bytes; JAX copies an array that starts anywhere else


def is_on_disk(arguments: Iterable[Any]) -> bool:
    return any(isinstance(argument, np.memmap) for argument in arguments)


class MappedArguments:
    """Turns each `numpy.memmap` of a call into a host array on the same pages."""

    def __init__(
        self, dtype_of: Callable[[Array], DTypeLike], share: Callable[[Array], HostArray]
    ) -> None:
        self._dtype_of, self._share = dtype_of, share
        self._known: dict[int, tuple[Array, HostArray]] = {}

    def __call__(self, call: Call) -> Call:
        return replaced(call, self._shared)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_known": {}}

    def forget(self) -> None:
        """A file may change between runs."""
        self._known.clear()

    def _shared(self, value: Any) -> Any:
        if not isinstance(value, np.memmap) or not value.ndim:
            return value
        if id(value) not in self._known:
            array, dtype = np.asarray(value), self._dtype_of(value)
            if (
                array.dtype != dtype
                or not array.flags.c_contiguous
                or array.ctypes.data % _ALIGNMENT
            ):
                array = allocate(value.shape, dtype, on_disk=True)
                for rows in chunks(value.shape, "Converting the data"):
                    array[rows] = value[rows]
            self._known[id(value)] = value, self._share(array)
        return self._known[id(value)][1]
