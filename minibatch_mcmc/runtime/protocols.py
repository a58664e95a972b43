"""What a gradient-based chain needs from a host: loops, random numbers and differentiation."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from minibatch_mcmc.arrays import Array, HostArray, HostFunction
from minibatch_mcmc.runtime.processes import ALONE, ProcessGroup

Arrays = Sequence[HostArray]
Carry = TypeVar("Carry")
Key = Any  # JAX's; torch draws from its global generator and ignores it
Scalar = Any  # a number of the `scalars` namespace


class Runtime(ABC):
    xp: Any
    scalars: Any  # the namespace of counters and step sizes: JAX's when compiling, else NumPy
    processes: ProcessGroup = ALONE  # that the rows are sharded over

    @abstractmethod
    def array(self, values: Array) -> HostArray:
        """On the model's device, and floats in its precision."""

    @abstractmethod
    def scalar(self, value: HostArray) -> Scalar: ...

    @abstractmethod
    def take(self, array: HostArray, rows: HostArray, axis: int) -> HostArray: ...

    def mapped(self, values: HostArray) -> HostArray:
        """A column that must stay on disk, for `rows_of` and `window_of`."""
        return self.array(values)

    def rows_of(self, columns: Arrays, axes: Sequence[int], rows: HostArray) -> list[HostArray]:
        return [self.take(x, rows, axis) for x, axis in zip(columns, axes, strict=True)]

    @abstractmethod
    def window_of(
        self, columns: Arrays, axes: Sequence[int], start: Scalar, size: int
    ) -> list[HostArray]: ...

    @abstractmethod
    def join(self, parts: Sequence[HostArray]) -> HostArray:
        """Vectors, end to end."""

    @abstractmethod
    def add_product(
        self, start: HostArray, factor: Scalar, *arrays: HostArray, kept: Scalar = None
    ) -> HostArray:
        """`kept * start + factor * a`, or `... * a * b`. It may overwrite `start`."""

    def plus_product(self, start: HostArray, a: HostArray, b: HostArray) -> HostArray:
        """A new array, for compiled code."""
        return start + a * b

    @abstractmethod
    def copy(self, array: HostArray) -> HostArray:
        """One that `add_product` may overwrite."""

    @abstractmethod
    def loop(
        self, start: Scalar, stop: Scalar, body: Callable[[Scalar, Carry], Carry], carry: Carry
    ) -> Carry: ...

    @abstractmethod
    def select(self, condition: Scalar, if_true: Callable[[], Carry], if_false: Carry) -> Carry: ...

    @abstractmethod
    def key(self, seed: int) -> Key: ...

    @abstractmethod
    def fold(self, key: Key, number: Scalar) -> Key: ...

    @abstractmethod
    def rows(self, key: Key, count: int, below: int) -> HostArray:
        """Independent uniform row numbers."""

    @abstractmethod
    def normal(self, key: Key, size: int) -> HostArray: ...

    @abstractmethod
    def three_point(self, key: Key, size: int) -> tuple[HostArray, float]:
        """Noise of -1, 0 or 1, and the factor that gives it a normal's first five moments."""

    @abstractmethod
    def seeded(self, function: Callable[[], Carry], seed: int = 0) -> Carry:
        """Call it so that the same keys give the same random numbers, and leave no trace."""

    @abstractmethod
    def compile(self, function: HostFunction) -> HostFunction:
        """A faster `function` of arrays, lists of arrays and keys."""

    @abstractmethod
    def value_and_grad(self, function: HostFunction) -> HostFunction:
        """With respect to the one argument, a list of arrays."""
