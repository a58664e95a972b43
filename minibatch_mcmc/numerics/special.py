"""Special functions in plain arithmetic with no branch, so that they can be traced and vectorised."""

import functools
import math
import operator
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from scipy import special

_SHIFT = 8  # steps of the recurrence, after which Stirling's series is good to float64
_EVEN = np.arange(2, 16, 2)
_BERNOULLI = special.bernoulli(14)[_EVEN]
_PIVOT, _DEGREE = 4.0, 23  # of the polynomial for erfcx, which is then good to 14 digits


def log_gamma(x: Any) -> Iterator[Any]:
    """For x >= 0, and then its first three derivatives."""
    far = x + _SHIFT
    u, log_far, factors = 1 / far, np.log(far), [x + step for step in range(_SHIFT)]
    share = np.where(x < 0, np.nan, functools.reduce(operator.mul, (f * u for f in factors)))
    series = u * _horner(_BERNOULLI / (_EVEN * (_EVEN - 1)), squared := u * u)
    yield (x - 0.5) * log_far - far + math.log(2 * math.pi) / 2 + series - np.log(share)
    near = [1 / factor for factor in factors]
    yield log_far - u / 2 - squared * _horner(_BERNOULLI / _EVEN, squared) - sum(near)
    yield u + squared * (0.5 + u * _horner(_BERNOULLI, squared)) + sum(v * v for v in near)
    tail = squared * (1 + u + squared * _horner(_BERNOULLI * (_EVEN + 1), squared))
    yield -tail - 2 * sum(v * v * v for v in near)


def erfcx(x: Any) -> Any:
    """exp(x²) erfc(x), for x >= 0."""
    return _horner(_erfcx_polynomial(), 1 - 2 * _PIVOT / (x + _PIVOT)) / (1 + 2 * x)


@functools.cache
def _erfcx_polynomial() -> list[float]:
    """With the half line mapped to (-1, 1), and the decay divided out, little is left to fit."""

    def flattened(s: Any) -> Any:
        x = _PIVOT * (1 + s) / (1 - s)
        return (1 + 2 * x) * special.erfcx(x)

    chebyshev = np.polynomial.chebyshev
    return list(chebyshev.cheb2poly(chebyshev.chebinterpolate(flattened, _DEGREE)))


def _horner(coefficients: Iterable[float], x: Any) -> Any:
    """The constant comes first."""
    return functools.reduce(lambda total, c: total * x + c, reversed(list(coefficients)))
