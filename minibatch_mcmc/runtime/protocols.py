"""A host's arrays, loops and random numbers. JAX compiles code that uses them, and torch runs it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from minibatch_mcmc.arrays import Array, HostArray, HostFunction
from minibatch_mcmc.runtime.processes import ALONE, ProcessGroup

Key = Any  # JAX's; torch draws from its global generator and ignores it
Scalar = Any  # a number of the `Control.scalars` namespace


class Arrays(Protocol):
    """What the array API standard lacks, or does slowly in some host."""

    def place(self, values: Array) -> HostArray:
        """On the model's device, and floats in its precision."""

    def take(self, array: HostArray, rows: HostArray, axis: int) -> HostArray: ...

    def join(self, parts: Sequence[HostArray]) -> HostArray:
        """Vectors, end to end."""

    def add_product(
        self, start: HostArray, factor: Scalar, *arrays: HostArray, kept: Scalar = None
    ) -> HostArray:
        """`kept * start + factor * a`, or `... * a * b`. It may overwrite `start`."""

    def plus_product(self, start: HostArray, a: HostArray, b: HostArray) -> HostArray:
        """`start + a * b` as a new array, for compiled code."""

    def copy(self, array: HostArray) -> HostArray:
        """One that `add_product` may overwrite."""


class Batches(Protocol):
    """Reads some rows of several columns, each along its own axis."""

    def mapped(self, values: HostArray) -> HostArray:
        """A column that must stay on disk."""

    def rows_of(
        self, columns: Sequence[HostArray], axes: Sequence[int], rows: HostArray
    ) -> list[HostArray]: ...

    def window_of(
        self, columns: Sequence[HostArray], axes: Sequence[int], start: Scalar, size: int
    ) -> list[HostArray]: ...


class Control(Protocol):
    """Control flow, and transformations of functions."""

    scalars: Any  # the namespace of counters and step sizes: JAX's when compiling, else NumPy

    def scalar(self, value: HostArray) -> Scalar: ...

    def loop[Carry](
        self, start: Scalar, stop: Scalar, body: Callable[[Scalar, Carry], Carry], carry: Carry
    ) -> Carry: ...

    def select[Carry](
        self, condition: Scalar, if_true: Callable[[], Carry], if_false: Carry
    ) -> Carry: ...

    def compile(self, function: HostFunction) -> HostFunction:
        """A faster `function` of arrays, lists of arrays and keys."""

    def value_and_grad(self, function: HostFunction) -> HostFunction:
        """With respect to the one argument, a list of arrays."""


class Random(Protocol):
    """The host's own generator. Whatever enters a Metropolis-Hastings test comes from here."""

    def key(self, seed: int) -> Key: ...

    def fold(self, key: Key, number: Scalar) -> Key: ...

    def split(self, key: Key, count: int) -> list[Key]: ...

    def integers(self, key: Key, count: int, below: int) -> HostArray: ...

    def uniform(self, key: Key, count: int) -> HostArray: ...

    def normal(self, key: Key, count: int) -> HostArray: ...

    def seeded[Carry](self, function: Callable[[], Carry], seed: int = 0) -> Carry:
        """Call it so that the same keys give the same random numbers, and leave no trace."""


class CheapRandom(Protocol):
    """For steps that are not tested, where drawing would take longer than a small model's gradient.

    It takes the same keys as `Random`.
    """

    def fold(self, key: Key, number: Scalar) -> Key: ...

    def integers(self, key: Key, count: int, below: int) -> HostArray: ...

    def normal(self, key: Key, count: int) -> HostArray: ...

    def three_point(self, key: Key, count: int) -> tuple[HostArray, float]:
        """Noise of -1, 0 or 1, and the factor that gives it a normal's first five moments."""


@dataclass(frozen=True)
class Runtime:
    xp: Any  # the host's array namespace
    arrays: Arrays
    batches: Batches
    control: Control
    random: Random
    cheap_random: CheapRandom
    processes: ProcessGroup = ALONE  # that the rows are sharded over
