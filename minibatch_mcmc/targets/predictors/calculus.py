"""Two kinds of number that differentiate a formula as it is evaluated.

A `Jet` carries derivatives along a direction. An `Envelope` carries bounds on them that hold over
a whole region and for every direction. So a family writes its log density once and gets its
expansion and its bound from that.
"""

import itertools
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from minibatch_mcmc.targets.predictors.smooth import Smooth

Slopes = tuple[Any, ...]  # first derivative, second, ...; None where one is zero everywhere


def _total(*products: tuple[Any, ...]) -> Any:
    """A sum of products that spends nothing on those with a factor of None."""
    total = None
    for first, *rest in products:
        if first is not None and all(factor is not None for factor in rest):
            for factor in rest:
                first = first * factor
            total = first if total is None else total + first
    return total


def _sum_rule(left: Slopes, right: Slopes) -> Slopes:
    return tuple(_total((a,), (b,)) for a, b in zip(left, right, strict=True))


def _scaled(slopes: Slopes, factor: Any) -> Slopes:
    return tuple(_total((slope, factor)) for slope in slopes)


def _product_rule(a: Slopes, b: Slopes) -> Slopes:
    """Leibniz's rule. Here `a` and `b` start with the values."""
    rules = (
        lambda: _total((a[1], b[0]), (a[0], b[1])),
        lambda: _total((a[2], b[0]), (2, a[1], b[1]), (a[0], b[2])),
        lambda: _total((a[3], b[0]), (3, a[2], b[1]), (3, a[1], b[2]), (a[0], b[3])),
    )
    return tuple(rule() for rule in rules[: len(a) - 1])


def _chain_rule(f: Slopes, x: Slopes) -> Slopes:
    """Faà di Bruno's formula."""
    rules = (
        lambda: _total((f[0], x[0])),
        lambda: _total((f[1], x[0], x[0]), (f[0], x[1])),
        lambda: _total((f[2], x[0], x[0], x[0]), (3, f[1], x[0], x[1]), (f[0], x[2])),
    )
    return tuple(rule() for rule in rules[: len(x)])


class _Number(ABC):
    __array_ufunc__ = None  # makes `array * number` call `__rmul__`

    @abstractmethod
    def __add__(self, other: Any) -> Self: ...

    @abstractmethod
    def __mul__(self, other: Any) -> Self: ...

    def __neg__(self) -> Self:
        return self * -1.0

    def __sub__(self, other: Any) -> Self:
        return self + -other

    def __rsub__(self, other: Any) -> Self:
        return -self + other

    def __radd__(self, other: Any) -> Self:
        return self + other

    def __rmul__(self, other: Any) -> Self:
        return self * other


@dataclass(slots=True)
class Jet(_Number):
    """A value and its derivatives. Leading axes of the slopes hold several directions."""

    value: Any
    slopes: Slopes

    def __add__(self, other: Any) -> Jet:
        if isinstance(other, Jet):
            return Jet(self.value + other.value, _sum_rule(self.slopes, other.slopes))
        return Jet(self.value + other, self.slopes)

    def __mul__(self, other: Any) -> Jet:
        if isinstance(other, Jet):
            slopes = _product_rule((self.value, *self.slopes), (other.value, *other.slopes))
            return Jet(self.value * other.value, slopes)
        return Jet(self.value * other, _scaled(self.slopes, other))

    def through(self, function: Smooth) -> Jet:
        value, *outer = itertools.islice(function.derivatives(self.value), len(self.slopes) + 1)
        return Jet(value, _chain_rule(tuple(outer), self.slopes))


@dataclass(slots=True)
class Envelope(_Number):
    """An interval that holds the value, and upper bounds on the magnitudes of its derivatives."""

    low: Any
    high: Any
    slopes: Slopes

    def _magnitudes(self) -> Slopes:
        return np.maximum(np.abs(self.low), np.abs(self.high)), *self.slopes

    def __add__(self, other: Any) -> Envelope:
        if isinstance(other, Envelope):
            slopes = _sum_rule(self.slopes, other.slopes)
            return Envelope(self.low + other.low, self.high + other.high, slopes)
        return Envelope(self.low + other, self.high + other, self.slopes)

    def __neg__(self) -> Envelope:
        return Envelope(-self.high, -self.low, self.slopes)

    def __mul__(self, other: Any) -> Envelope:
        if isinstance(other, Envelope):
            by_low, by_high = (
                Envelope(self.low, self.high, ()) * x for x in (other.low, other.high)
            )
            slopes = _product_rule(self._magnitudes(), other._magnitudes())
            low, high = np.minimum(by_low.low, by_high.low), np.maximum(by_low.high, by_high.high)
            return Envelope(low, high, slopes)
        ends = self.low * other, self.high * other
        return Envelope(np.minimum(*ends), np.maximum(*ends), _scaled(self.slopes, np.abs(other)))

    def through(self, function: Smooth) -> Envelope:
        def table(x: Any) -> list[Any]:
            return list(itertools.islice(function.derivatives(x), len(self.slopes) + 1))

        in_domain = np.where(self.low > function.lowest, self.low, np.nan)
        (first, *at_low), (last, *at_high) = table(in_domain), table(self.high)
        low, high = np.minimum(first, last), np.maximum(first, last)
        outer = [np.maximum(np.abs(a), np.abs(b)) for a, b in zip(at_low, at_high, strict=True)]
        for point in function.turning_points:
            inside = (self.low < point) & (point < self.high)
            value, *slopes = table(np.float64(point))
            low = np.where(inside, np.minimum(low, value), low)
            outer = [np.maximum(a, inside * abs(b)) for a, b in zip(outer, slopes, strict=True)]
        return Envelope(low, high, _chain_rule(tuple(outer), self.slopes))
