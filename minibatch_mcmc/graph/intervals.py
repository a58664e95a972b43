"""Interval arithmetic, on arrays of ends. An end of NaN means that nothing is known."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

type Interval = tuple[Any, Any]
type Rule = Callable[..., Interval]


def unknown(*_: Interval) -> Interval:
    return np.nan, np.nan


def truth(*_: Interval) -> Interval:
    return 0.0, 1.0


def rising(function: Callable[..., Any]) -> Rule:
    """For a function that never falls as an operand grows."""
    return lambda *x: (function(*(low for low, _ in x)), function(*(high for _, high in x)))


def hull(*values: Any) -> Interval:
    return functools.reduce(np.minimum, values), functools.reduce(np.maximum, values)


def product(a: Interval, *factors: Any) -> Interval:
    """Times any number between the least and the largest of `factors`."""
    return hull(*(x * y for x in a for y in factors))


def quotient(a: Interval, b: Interval) -> Interval:
    has_pole = (b[0] <= 0) & (b[1] >= 0)
    return product(a, np.where(has_pole, np.nan, 1 / b[1]), 1 / b[0])


def magnitude(a: Interval) -> Interval:
    return np.maximum(np.maximum(a[0], -a[1]), 0), np.maximum(-a[0], a[1])


def power(a: Interval, b: Interval) -> Interval:
    is_even = (b[0] == b[1]) & (b[0] % 2 == 0)
    is_odd = (b[0] == b[1]) & (b[0] % 2 == 1) & (b[0] > 0)
    low, high = (np.where(is_even, x, y) for x, y in zip(magnitude(a), a, strict=True))
    return hull(*(np.where((low >= 0) | is_odd, x, np.nan) ** y for x in (low, high) for y in b))


def cosine(a: Interval, shift: float = 0.0) -> Interval:
    start, end = a[0] - shift, a[1] - shift
    low, high = hull(np.cos(start), np.cos(end))
    peak, trough = (
        np.floor((end - at) / (2 * np.pi)) >= (start - at) / (2 * np.pi) for at in (0, np.pi)
    )
    return np.where(trough, -1.0, low), np.where(peak, 1.0, high)


def less(a: Interval, b: Interval) -> Interval:
    return 1.0 * (a[1] < b[0]), 1.0 - (a[0] >= b[1])


def less_equal(a: Interval, b: Interval) -> Interval:
    return 1.0 * (a[1] <= b[0]), 1.0 - (a[0] > b[1])


def choice(condition: Interval, a: Interval, b: Interval) -> Interval:
    either = np.minimum(a[0], b[0]), np.maximum(a[1], b[1])
    ends = zip(a, b, either, strict=True)
    low, high = (
        np.where(condition[0] > 0, x, np.where(condition[1] == 0, y, z)) for x, y, z in ends
    )
    return low, high
