"""What a row of the table of scalar operations holds."""

import functools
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
    """An operation on floats. A truth is 0 or 1.

    Attributes:
        source: Code for it, valid for NumPy's arrays and Numba's scalars, with `{0}` for the first
            operand and so on. It is empty if Numba lacks the function.
        interval: Maps the operands' intervals to one that holds the result.
    """

    def __init__(self, source: str, interval: intervals.Rule = intervals.unknown) -> None:
        self.source, self.interval = source, interval
        self.arity = max(sum(f"{{{at}}}" in source for at in range(3)), 1)

    def __repr__(self) -> str:
        return self.source

    def __call__(self, *operands: Any) -> Any:
        return self._function(*operands)

    @functools.cached_property
    def _function(self) -> Callable[..., Any]:
        names = "abc"[: self.arity]
        return eval(f"lambda {', '.join(names)}: {self.source.format(*names)}", dict(_SCOPE))


class Smooth(ScalarOp):
    """A function of one variable that also applies to jets, envelopes and symbols.

    Attributes:
        derivatives: Yields the value, then the first three derivatives.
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
        super().__init__(source, lambda x: self.ranges(x, 0)[0])
        self.derivatives, self.turning_points, self.lowest = derivatives, turning_points, lowest

    def __call__(self, *operands: Any) -> Any:
        (x,) = operands
        return x.through(self) if hasattr(x, "through") else next(self.derivatives(x))

    def up_to(self, order: int, x: Any) -> list[Array]:
        """The value, and this many derivatives."""
        return list(itertools.islice(self.derivatives(x), order + 1))

    def ranges(self, x: Interval, order: int) -> tuple[Interval, list[Array]]:
        """Over `x`: the exact range of the value, and the largest magnitude of each derivative."""
        start, end = np.where(x[0] >= self.lowest, x[0], np.nan), x[1]
        (first, *at_start), (last, *at_end) = self.up_to(order, start), self.up_to(order, end)
        low, high = intervals.hull(first, last)
        largest = [np.maximum(np.abs(a), np.abs(b)) for a, b in zip(at_start, at_end, strict=True)]
        for point in self.turning_points:
            inside = (start < point) & (point < end)
            value, *slopes = self.up_to(order, np.float64(point))
            low = np.where(inside & (value < low), value, low)
            high = np.where(inside & (value > high), value, high)
            largest = [np.maximum(a, inside * abs(b)) for a, b in zip(largest, slopes, strict=True)]
        return (low, high), largest
