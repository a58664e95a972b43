"""Two kinds of number that differentiate a formula as it is evaluated.

A `Jet` carries derivatives at a point. An `Envelope` carries bounds on them that hold over a whole
region and for every direction. So one `Expression` gives a log density, its expansion and its bound.
"""

import itertools
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from minibatch_mcmc.graph import intervals, scalars
from minibatch_mcmc.graph.number import Number
from minibatch_mcmc.graph.scalar_op import ScalarOp, Smooth

type Slopes = tuple[Any, ...]  # first derivative, second, ...; None where one is zero everywhere
STEPS = scalars.less, scalars.floor
KINKS = *STEPS, scalars.maximum, scalars.absolute
# The bound on a derivative that does not exist. It is finite so that a factor of zero removes it.
_UNBOUNDED = 1e60


class _Differentiated(Number):
    level = 2

    def through(self, op: ScalarOp, *operands: Any) -> Any:
        x, *others = (x if isinstance(x, type(self)) else self._fixed(x) for x in operands)
        match op, others:
            case scalars.add, [y]:
                return x._plus(y)
            case scalars.subtract, [y]:
                return x._plus(-y)
            case scalars.multiply, [y]:
                return x._times(y)
            case scalars.divide, _:
                return x * scalars.reciprocal(operands[1])
            case scalars.negative, _:
                return x._negated()
            case scalars.absolute, _:
                return x._larger(-x)
            case scalars.maximum, [y]:
                return x._larger(y)
            case scalars.where, [first, second]:
                return x._choice(first, second)
            case scalars.logaddexp, [y]:
                # Either order gives the same function. This one keeps its digits, and tight bounds.
                leads = y._top < x._top
                larger, smaller = x._or_else(leads, y), y._or_else(leads, x)
                return larger + scalars.softplus(smaller - larger)
            case Smooth(), _:
                return x._smooth(op)
            case _ if op in STEPS:
                return x._step(op, *others)
        assert op.spelling, f"`{op}` has no derivative"
        return op.spelling(*operands)

    @property
    @abstractmethod
    def _top(self) -> Any: ...

    @abstractmethod
    def _fixed(self, value: Any) -> Self: ...

    @abstractmethod
    def _or_else(self, condition: Any, other: Self) -> Self:
        """For a condition that the variables do not change."""

    @abstractmethod
    def _plus(self, other: Self) -> Self: ...

    @abstractmethod
    def _times(self, other: Self) -> Self: ...

    @abstractmethod
    def _negated(self) -> Self: ...

    @abstractmethod
    def _larger(self, other: Self) -> Self: ...

    @abstractmethod
    def _choice(self, first: Self, second: Self) -> Self: ...

    @abstractmethod
    def _smooth(self, function: Smooth) -> Self: ...

    @abstractmethod
    def _step(self, op: ScalarOp, *others: Self) -> Self: ...


@dataclass(eq=False)
class Jet(_Differentiated):
    """A Taylor polynomial up to some `order`. The term in x₀x₂ has the key (0, 2)."""

    terms: dict[tuple[int, ...], Any]
    order: int

    @staticmethod
    def along(axis: int, value: Any, slope: Any, order: int) -> Jet:
        return Jet({(): value, (axis,): slope}, order)

    @property
    def _top(self) -> Any:
        return self.terms[()]

    def _fixed(self, value: Any) -> Jet:
        return Jet({(): value}, self.order)

    def _or_else(self, condition: Any, other: Jet) -> Jet:
        mine, theirs = self.terms, other.terms
        terms = {
            k: np.where(condition, mine.get(k, 0.0), theirs.get(k, 0.0)) for k in mine | theirs
        }
        return Jet(terms, self.order)

    def _plus(self, other: Jet) -> Jet:
        mine, theirs = self.terms, other.terms
        return Jet({k: mine.get(k, 0.0) + theirs.get(k, 0.0) for k in mine | theirs}, self.order)

    def _times(self, other: Jet) -> Jet:
        terms: dict[tuple[int, ...], Any] = {}
        for (mine, a), (theirs, b) in itertools.product(self.terms.items(), other.terms.items()):
            if len(key := tuple(sorted(mine + theirs))) <= self.order:
                terms[key] = terms.get(key, 0.0) + a * b
        return Jet(terms, self.order)

    def _negated(self) -> Jet:
        return Jet({key: -x for key, x in self.terms.items()}, self.order)

    def _larger(self, other: Jet) -> Jet:
        return other._or_else(self._top < other._top, self)

    def _choice(self, first: Jet, second: Jet) -> Jet:
        return first._or_else(self._top, second)

    def _smooth(self, function: Smooth) -> Jet:
        change = Jet({key: x for key, x in self.terms.items() if key}, self.order)
        value, *slopes = function.up_to(self.order, self._top)
        total, power, factorial = self._fixed(value), change, 1
        for degree, slope in enumerate(slopes, 1):
            factorial *= degree
            total, power = total + power * (slope * (1 / factorial)), power * change
        return total

    def _step(self, op: ScalarOp, *others: Jet) -> Jet:
        return self._fixed(op(self._top, *(x._top for x in others)))


@dataclass(eq=False)
class Envelope(_Differentiated):
    """An interval that holds the value, and upper bounds on the magnitudes of its derivatives."""

    value: intervals.Interval
    slopes: Slopes

    @property
    def _top(self) -> Any:
        return self.value[1]

    def _fixed(self, value: Any) -> Envelope:
        return Envelope((value, value), (None,) * len(self.slopes))

    def _or_else(self, condition: Any, other: Envelope) -> Envelope:
        def chosen(a: Any, b: Any) -> Any:
            return None if a is b is None else np.where(condition, _or_zero(a), _or_zero(b))

        low, high = map(chosen, self.value, other.value, strict=True)
        return Envelope((low, high), tuple(map(chosen, self.slopes, other.slopes, strict=True)))

    def _plus(self, other: Envelope) -> Envelope:
        slopes = (_total((a,), (b,)) for a, b in zip(self.slopes, other.slopes, strict=True))
        return Envelope(scalars.add.interval(self.value, other.value), tuple(slopes))

    def _times(self, other: Envelope) -> Envelope:
        a, b = ((np.maximum(-x.value[0], x.value[1]), *x.slopes) for x in (self, other))
        return Envelope(intervals.product(self.value, *other.value), _product_rule(a, b))

    def _negated(self) -> Envelope:
        return Envelope(scalars.negative.interval(self.value), self.slopes)

    def _larger(self, other: Envelope) -> Envelope:
        """Where the two may cross, it is still as steep as the steeper at most."""
        steepest = np.maximum(_or_zero(self.slopes[0]), _or_zero(other.slopes[0]))
        value = scalars.maximum.interval(self.value, other.value)
        crossing = Envelope(value, (steepest, _UNBOUNDED, _UNBOUNDED)[: len(self.slopes)])
        otherwise = other._or_else(self.value[1] <= other.value[0], crossing)
        return self._or_else(other.value[1] <= self.value[0], otherwise)

    def _choice(self, first: Envelope, second: Envelope) -> Envelope:
        if self.slopes[0] is None:
            return first._or_else(self._top, second)
        either = intervals.hull(*first.value, *second.value)
        crossing = Envelope(either, (_UNBOUNDED,) * len(self.slopes))
        return first._or_else(self.value[0] > 0.5, second._or_else(self.value[1] < 0.5, crossing))

    def _smooth(self, function: Smooth) -> Envelope:
        value, outer = function.ranges(self.value, len(self.slopes))
        return Envelope(value, _chain_rule(tuple(outer), self.slopes))

    def _step(self, op: ScalarOp, *others: Envelope) -> Envelope:
        low, high = op.interval(self.value, *(x.value for x in others))
        return Envelope((low, high), (np.where(high <= low, 0.0, _UNBOUNDED),) * len(self.slopes))


def _or_zero(slope: Any) -> Any:
    return 0.0 if slope is None else slope


def _total(*products: tuple[Any, ...]) -> Any:
    """A sum of products that spends nothing on those with a factor of None."""
    total = None
    for first, *rest in products:
        if first is not None and all(factor is not None for factor in rest):
            for factor in rest:
                first = first * factor
            total = first if total is None else total + first
    return total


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
