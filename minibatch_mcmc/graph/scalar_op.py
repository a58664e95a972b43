"""What a row of the table of scalar operations holds."""

import functools
import inspect
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from minibatch_mcmc.arrays import Array
from minibatch_mcmc.graph import intervals
from minibatch_mcmc.graph.intervals import Interval

type Derivatives = Callable[[Array], Iterator[Array]]
# What a row's source may call, on arrays. Compiled code supplies these names for scalars.
_SCOPE = {
    "np": np,
    "pick": np.where,
    "within": lambda place, size: np.clip(place, 0, size - 1).astype(int),
}


class ScalarOp:
    """An operation on floats, or on any `Number`. A truth is 0 or 1.

    Attributes:
        source: Code for it, valid for NumPy's arrays and Numba's scalars, with `{0}` for the first
            operand and so on. It is empty if Numba lacks the function.
        interval: Maps the operands' intervals to one that holds the result.
        spelling: The same function in simpler operations, for a `Number` with no rule for this one.
    """

    def __init__(
        self,
        source: str,
        interval: intervals.Rule = intervals.unknown,
        spelling: Callable[..., Any] | None = None,
    ) -> None:
        self.source, self.interval, self.spelling = source, interval, spelling
        self.arity = max(sum(f"{{{at}}}" in source for at in range(3)), 1)
        if spelling:
            self.arity = len(inspect.signature(spelling).parameters)

    def __repr__(self) -> str:
        return self.source

    def __call__(self, *operands: Any) -> Any:
        first = max(operands, key=lambda x: getattr(x, "level", 0))
        return (
            first.through(self, *operands) if hasattr(first, "level") else self.on_arrays(*operands)
        )

    @functools.cached_property
    def on_arrays(self) -> Callable[..., Any]:
        if self.spelling and not self.source:
            return self.spelling
        names = "abc"[: self.arity]
        return eval(f"lambda {', '.join(names)}: {self.source.format(*names)}", dict(_SCOPE))


class Smooth(ScalarOp):
    """A function of one variable, with three derivatives.

    Attributes:
        derivatives: Yields the value, then those.
        turning_points: All four are monotone between these.
        lowest: Where its domain starts.
    """

    def __init__(
        self,
        source: str,
        derivatives: Derivatives,
        turning_points: tuple[float, ...] = (),
        lowest: float = -math.inf,
    ) -> None:
        super().__init__(source, lambda x: self.ranges(x, 0)[0], lambda x: next(derivatives(x)))
        self.derivatives, self.turning_points, self.lowest = derivatives, turning_points, lowest

    @functools.cached_property
    def on_arrays(self) -> Callable[..., Any]:
        return lambda x: next(self.derivatives(x))

    def up_to(self, order: int, x: Any) -> list[Array]:
        """The value, and this many derivatives."""
        return list(itertools.islice(self.derivatives(x), order + 1))

    def ranges(self, x: Interval, order: int) -> tuple[Interval, list[Array]]:
        """Over `x`: the exact range of the value, and the largest magnitude of each derivative."""
        start, end = x
        start = np.where(start < self.lowest, np.nan, start) if self.lowest > -math.inf else start
        (first, *at_start), (last, *at_end) = self.up_to(order, start), self.up_to(order, end)
        low, high = intervals.hull(first, last)
        largest = [np.maximum(np.abs(a), np.abs(b)) for a, b in zip(at_start, at_end, strict=True)]
        for point in self.turning_points:
            inside = (start < point) * (point < end)
            value, *slopes = self.up_to(order, np.float64(point))
            low = np.where(inside, np.minimum(low, value), low)
            high = np.where(inside, np.maximum(high, value), high)
            largest = [np.maximum(a, inside * abs(b)) for a, b in zip(largest, slopes, strict=True)]
        return (low, high), largest


class WithPole(Smooth):
    """One that is monotone on either side of a pole at zero, as are its derivatives."""

    def ranges(self, x: Interval, order: int) -> tuple[Interval, list[Array]]:
        return super().ranges((np.where(x[0] * x[1] > 0, x[0], np.nan), x[1]), order)


class Wave(Smooth):
    """One that stays between -1 and 1, as do its derivatives."""

    def ranges(self, x: Interval, order: int) -> tuple[Interval, list[Array]]:
        return intervals.cosine(x), [np.array(1.0)] * order
