"""The operations that a factor's formula may use, under both hosts' names.

Each has source code that is valid for NumPy arrays and for Numba's scalars. All values are floats.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

Interval = tuple[Any, Any]


class Operation(NamedTuple):
    source: str
    interval: Callable[..., Interval] | None  # None if no bound is known

    @property
    def arity(self) -> int:
        return sum(f"{{{at}}}" in self.source for at in range(3))


def _rising(function: Callable[..., Any]) -> Callable[..., Interval]:
    return lambda *x: (function(*(low for low, _ in x)), function(*(high for _, high in x)))


def _hull(*values: Any) -> Interval:
    stacked = np.broadcast_arrays(*values)
    return np.min(stacked, 0), np.max(stacked, 0)


def _product(a: Interval, b: Interval) -> Interval:
    return _hull(*(x * y for x in a for y in b))


def _quotient(a: Interval, b: Interval) -> Interval:
    has_pole = (b[0] <= 0) & (b[1] >= 0)
    return _product(a, (np.where(has_pole, np.nan, 1 / b[1]), 1 / b[0]))


def _magnitude(a: Interval) -> Interval:
    return np.maximum(np.maximum(a[0], -a[1]), 0), np.maximum(-a[0], a[1])


def _power(a: Interval, b: Interval) -> Interval:
    is_even = (b[0] == b[1]) & (b[0] % 2 == 0)
    is_odd = (b[0] == b[1]) & (b[0] % 2 == 1) & (b[0] > 0)
    low, high = (np.where(is_even, x, y) for x, y in zip(_magnitude(a), a, strict=True))
    return _hull(*(np.where((low >= 0) | is_odd, x, np.nan) ** y for x in (low, high) for y in b))


def _cosine(a: Interval) -> Interval:
    low, high = _hull(np.cos(a[0]), np.cos(a[1]))
    peak, trough = (
        np.floor((a[1] - at) / (2 * np.pi)) >= (a[0] - at) / (2 * np.pi) for at in (0, np.pi)
    )
    return np.where(trough, -1.0, low), np.where(peak, 1.0, high)


def _less(a: Interval, b: Interval) -> Interval:
    return (a[1] < b[0]) * 1.0, (a[0] <= b[1]) * 1.0


def _choice(condition: Interval, a: Interval, b: Interval) -> Interval:
    either = np.minimum(a[0], b[0]), np.maximum(a[1], b[1])
    ends = zip(a, b, either, strict=True)
    low, high = (
        np.where(condition[0] > 0, x, np.where(condition[1] == 0, y, z)) for x, y, z in ends
    )
    return low, high


def _truth(*_: Interval) -> Interval:
    return 0.0, 1.0


_TABLE: dict[str, tuple[str, Callable[..., Interval] | None]] = {
    "add": ("{0} + {1}", _rising(np.add)),
    "sub": ("{0} - {1}", lambda a, b: (a[0] - b[1], a[1] - b[0])),
    "mul": ("{0} * {1}", _product),
    "div": ("{0} / {1}", _quotient),
    "neg": ("-{0}", lambda a: (-a[1], -a[0])),
    "abs": ("np.abs({0})", _magnitude),
    "pow": ("{0} ** {1}", _power),
    "square": ("{0} * {0}", lambda a: _power(a, (2.0, 2.0))),
    "cos": ("np.cos({0})", _cosine),
    "sin": ("np.sin({0})", lambda a: _cosine((a[0] - np.pi / 2, a[1] - np.pi / 2))),
    "max maximum clamp_min or bitwise_or logical_or": ("np.maximum({0}, {1})", _rising(np.maximum)),
    "min minimum clamp_max and bitwise_and logical_and": (
        "np.minimum({0}, {1})",
        _rising(np.minimum),
    ),
    "relu": ("np.maximum({0}, 0.0)", _rising(lambda x: np.maximum(x, 0))),
    "logaddexp": ("np.logaddexp({0}, {1})", _rising(np.logaddexp)),
    "softplus": ("np.logaddexp({0}, 0.0)", _rising(lambda x: np.logaddexp(x, 0))),
    "logistic sigmoid": ("1 / (1 + np.exp(-{0}))", _rising(lambda x: 1 / (1 + np.exp(-x)))),
    "rem fmod": ("np.fmod({0}, {1})", None),
    "remainder": ("{0} % {1}", None),
    "floor_divide": ("np.floor_divide({0}, {1})", None),
    "trunc_divide": ("np.trunc({0} / {1})", None),
    "round_to_float32": (
        "np.float64(np.float32({0}))",
        _rising(lambda x: np.float64(np.float32(x))),
    ),
    "wrap": (
        "({0} - {1}) % {2} + {1}",
        None,
    ),  # into an integer type: its least value, and its span
    **{
        f"integer_{name}": (f"1.0 * (np.int64({{0}}) {sign} np.int64({{1}}))", None)
        for name, sign in (("and", "&"), ("or", "|"), ("xor", "^"))
    },
    "integer_not": ("-1.0 - {0}", None),
    "eq": ("1.0 * ({0} == {1})", _truth),
    "ne xor bitwise_xor logical_xor": ("1.0 * ({0} != {1})", _truth),
    "lt": ("1.0 * ({0} < {1})", _less),
    "le": ("1.0 * ({0} <= {1})", _less),
    "gt": ("1.0 * ({0} > {1})", lambda a, b: _less(b, a)),
    "ge": ("1.0 * ({0} >= {1})", lambda a, b: _less(b, a)),
    "not bitwise_not logical_not": ("1.0 - {0}", lambda a: (1 - a[1], 1 - a[0])),
    "is_finite": ("1.0 * np.isfinite({0})", lambda a: (1.0 * np.isfinite(a[0] + a[1]), 1.0)),
    "where": ("pick({0} != 0, {1}, {2})", _choice),
    "lookup": ("tables[within({0}, len(tables))]", None),
    **{
        name: (f"np.{name}({{0}})", _rising(getattr(np, name)))
        for name in (
            "exp",
            "expm1",
            "log",
            "log1p",
            "sqrt",
            "tanh",
            "floor",
            "ceil",
            "trunc",
            "sign",
        )
    },
}
OPERATIONS = {name: Operation(*entry) for names, entry in _TABLE.items() for name in names.split()}
# On integers, these act on each bit. Every other logical operation asks whether they are not 0.
BITWISE = {
    f"{prefix}{name}": f"integer_{name}"
    for prefix in ("", "bitwise_")
    for name in ("and", "or", "xor", "not")
}
