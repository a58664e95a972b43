"""The one-variable functions that log densities are written in."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from minibatch_mcmc.arrays import Array

Derivatives = Callable[[Array], Iterator[Array]]


@dataclass(frozen=True)
class Smooth:
    """A function that applies to arrays, to jets and to envelopes.

    `derivatives` yields the value, then the first three derivatives. Above `lowest`, all four
    are monotone between `turning_points`, so their extremes over an interval are known exactly.
    """

    derivatives: Derivatives
    turning_points: tuple[float, ...] = ()
    lowest: float = -math.inf

    def __call__(self, x: Any) -> Any:
        return x.through(self) if hasattr(x, "through") else next(self.derivatives(x))


def _smooth(*turning_points: float, lowest: float = -math.inf) -> Callable[[Derivatives], Smooth]:
    return lambda derivatives: Smooth(derivatives, turning_points, lowest)


@_smooth()
def exp(x: Array) -> Iterator[Array]:
    yield from [np.exp(x)] * 4


@_smooth(lowest=0.0)
def log(x: Array) -> Iterator[Array]:
    yield np.log(x)
    inverse = 1 / x
    yield inverse
    yield -inverse * inverse
    yield 2 * inverse * inverse * inverse


@_smooth(0.0)
def square(x: Array) -> Iterator[Array]:
    yield x * x
    yield 2 * x
    yield np.array(2.0)
    yield np.array(0.0)


@_smooth(0.0, math.log(2 + math.sqrt(3)), -math.log(2 + math.sqrt(3)))
def softplus(x: Array) -> Iterator[Array]:
    """log(1 + exp(x))"""
    tail = np.exp(-np.abs(x))
    yield np.maximum(x, 0) + np.log1p(tail)
    larger = 1 / (1 + tail)
    smaller = tail * larger
    chance = np.where(x > 0, larger, smaller)
    yield chance
    variance = smaller * larger
    yield variance
    yield variance * (1 - 2 * chance)


@_smooth(0.0, *(sign * x for sign in (1, -1) for x in (1, 3**0.5, 2**0.5 - 1, 2**0.5 + 1)))
def log1p_square(x: Array) -> Iterator[Array]:
    """log(1 + x²)"""
    squared = x * x
    yield np.log1p(squared)
    inverse = 1 / (1 + squared)
    slope = 2 * x * inverse
    yield slope
    yield 2 * (1 - squared) * inverse * inverse
    yield 2 * slope * (squared - 3) * inverse * inverse


@_smooth(lowest=0.0)
def log1m_exp_neg(x: Array) -> Iterator[Array]:
    """log(1 - exp(-x))"""
    yield np.log(-np.expm1(-x))
    odds = 1 / np.expm1(x)
    yield odds
    yield -odds * (1 + odds)
    yield odds * (1 + odds) * (1 + 2 * odds)


@_smooth(1.00236934226837)
def log_ndtr(x: Array) -> Iterator[Array]:
    """The log of the standard normal distribution function."""
    yield special.log_ndtr(x)
    hazard = math.sqrt(2 / math.pi) / special.erfcx(-x / math.sqrt(2))
    yield hazard
    yield -hazard * (x + hazard)
    yield hazard * ((x + hazard) * (x + 2 * hazard) - 1)


@_smooth(1.4616321449683623, lowest=0.0)
def lgamma(x: Array) -> Iterator[Array]:
    yield special.gammaln(x)
    yield special.digamma(x)
    yield _polygamma(1, x)
    yield -_polygamma(2, x)


_SHIFT = 10
_BERNOULLI = special.bernoulli(14)[2::2]


def _polygamma(order: int, x: Array) -> Array:
    """The magnitude, for order 1 or 2, by recurrence and Stirling's series: SciPy's is far slower."""
    near = 1 / np.add.outer(np.arange(_SHIFT), x)
    powers = near * near if order == 1 else 2 * near * near * near
    far = 1 / (x + _SHIFT)
    series = _BERNOULLI * (2 * np.arange(1, len(_BERNOULLI) + 1) + 1) ** (order - 1)
    tail = 1 + far * (order / 2 + far * np.polyval(series[::-1], far * far))
    return np.asarray(powers.sum(0) + tail * (far if order == 1 else far * far))
