"""Two kinds of number that differentiate a formula as it is evaluated.

A `Jet` carries derivatives along a direction. An `Envelope` carries bounds on them that hold over
a whole region and for every direction. So one `Expression` gives a log density, its
expansion and its bound.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from minibatch_mcmc.graph import intervals, scalars
from minibatch_mcmc.graph.scalar_op import Smooth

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
        value, *outer = function.up_to(len(self.slopes), self.value)
        return Jet(value, _chain_rule(tuple(outer), self.slopes))


@dataclass(slots=True)
class Envelope(_Number):
    """An interval that holds the value, and upper bounds on the magnitudes of its derivatives."""

    value: intervals.Interval
    slopes: Slopes

    def _magnitudes(self) -> Slopes:
        return np.maximum(-self.value[0], self.value[1]), *self.slopes

    def __add__(self, other: Any) -> Envelope:
        if isinstance(other, Envelope):
            value = scalars.add.interval(self.value, other.value)
            return Envelope(value, _sum_rule(self.slopes, other.slopes))
        return Envelope(scalars.add.interval(self.value, (other, other)), self.slopes)

    def __neg__(self) -> Envelope:
        return Envelope(scalars.negative.interval(self.value), self.slopes)

    def __mul__(self, other: Any) -> Envelope:
        if isinstance(other, Envelope):
            slopes = _product_rule(self._magnitudes(), other._magnitudes())
            return Envelope(intervals.product(self.value, *other.value), slopes)
        return Envelope(intervals.product(self.value, other), _scaled(self.slopes, np.abs(other)))

    def through(self, function: Smooth) -> Envelope:
        value, outer = function.ranges(self.value, len(self.slopes))
        return Envelope(value, _chain_rule(tuple(outer), self.slopes))
