"""Exponentials and logarithms that Numba can vectorise, as it cannot the C library's.

Each is good to a few units in the last place.
"""

import math
from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic

_inlined = numba.njit(error_model="numpy", forceinline=True, fastmath={"contract"})
_HIGH_LOG_2 = float(np.float32(math.log(2)))  # so short that its multiples are exact
_LOW_LOG_2 = -1.9046542999577679e-09
_ROUNDER = 1.5 * 2**52  # a sum with this holds the nearest integer in its last bits
_BIAS, _MANTISSA = 1023, 52
_EXP_SERIES = tuple(1 / math.factorial(n) for n in range(12, 0, -1))
_LOG_SERIES = tuple(2 / n for n in range(19, 0, -2))
_LEAST_NORMAL, _LIFT = float(np.finfo(float).tiny), 54
_ROOT_HALF = int(np.float64(0.5**0.5).view(np.int64))


def _bitcast(_: Any, number: Any) -> Any:
    """A float's bits as an integer, or the reverse."""
    other = numba.int64 if number == numba.float64 else numba.float64

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.bitcast(values[0], context.get_value_type(other))

    return other(number), emit


_reinterpreted: Any = intrinsic(_bitcast)


@_inlined
def _power_of_two(rounded: float) -> float:
    return _reinterpreted((_reinterpreted(rounded) + _BIAS) << _MANTISSA)


@_inlined
def _polynomial(coefficients: tuple[float, ...], x: float) -> float:
    """An even number of them, the constant last. Odd and even powers need not wait for each other."""
    odd, even = coefficients[0], coefficients[1]
    for at in range(2, len(coefficients), 2):
        odd, even = odd * (x * x) + coefficients[at], even * (x * x) + coefficients[at + 1]
    return odd * x + even


@_inlined
def _expm1_near_zero(x: float) -> float:
    return x * _polynomial(_EXP_SERIES, x)


@_inlined
def exp(x: float) -> float:
    x = -750.0 if x < -750 else 710.0 if x > 710 else x
    doublings = (x * (1 / math.log(2)) + _ROUNDER) - _ROUNDER
    rest = _expm1_near_zero(x - doublings * _HIGH_LOG_2 - doublings * _LOW_LOG_2)
    half = doublings / 2 + _ROUNDER  # in two factors, since one could not hold the extremes
    return (
        (1 + rest) * _power_of_two(half) * _power_of_two(doublings - (half - _ROUNDER) + _ROUNDER)
    )


@_inlined
def expm1(x: float) -> float:
    near, far = _expm1_near_zero(x), exp(x) - 1
    return near if abs(x) < math.log(2) / 2 else far


@_inlined
def log(x: float) -> float:
    is_tiny = x < _LEAST_NORMAL
    bits = _reinterpreted(x * 2.0**_LIFT if is_tiny else x)
    doublings = (bits - _ROOT_HALF) >> _MANTISSA
    rest = _reinterpreted(bits - (doublings << _MANTISSA))
    ratio = (rest - 1) / (rest + 1)
    series = _polynomial(_LOG_SERIES, ratio * ratio)
    count = _reinterpreted(doublings + _reinterpreted(_ROUNDER)) - _ROUNDER - _LIFT * is_tiny
    result = count * _HIGH_LOG_2 + (series * ratio + count * _LOW_LOG_2)
    result = result if x < math.inf else x
    return -math.inf if x == 0 else math.nan if x < 0 else result


@_inlined
def log1p(x: float) -> float:
    total = 1 + x
    lost = (x - (total - 1)) / total
    return log(total) + (lost if abs(lost) < 1 else 0.0)
