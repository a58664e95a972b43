"""The table of scalar operations, under NumPy's names. Each host maps its own names to these rows."""

import math
from collections.abc import Callable, Iterator

import numpy as np
from scipy import special

from minibatch_mcmc.arrays import Array
from minibatch_mcmc.graph import intervals
from minibatch_mcmc.graph.intervals import rising
from minibatch_mcmc.graph.scalar_op import Derivatives, ScalarOp, Smooth
from minibatch_mcmc.numerics.special import polygamma

add = ScalarOp("{0} + {1}", rising(np.add))
subtract = ScalarOp("{0} - {1}", lambda a, b: (a[0] - b[1], a[1] - b[0]))
multiply = ScalarOp("{0} * {1}", lambda a, b: intervals.product(a, *b))
divide = ScalarOp("{0} / {1}", intervals.quotient)
negative = ScalarOp("-{0}", lambda a: (-a[1], -a[0]))
absolute = ScalarOp("np.abs({0})", intervals.magnitude)
power = ScalarOp("{0} ** {1}", intervals.power)
sqrt = ScalarOp("np.sqrt({0})", rising(np.sqrt))
expm1 = ScalarOp("np.expm1({0})", rising(np.expm1))
log1p = ScalarOp("np.log1p({0})", rising(np.log1p))
logaddexp = ScalarOp("np.logaddexp({0}, {1})", rising(np.logaddexp))
expit = ScalarOp("1 / (1 + np.exp(-{0}))", rising(special.expit))
tanh = ScalarOp("np.tanh({0})", rising(np.tanh))
cos = ScalarOp("np.cos({0})", intervals.cosine)
sin = ScalarOp("np.sin({0})", lambda a: intervals.cosine(a, np.pi / 2))
maximum = ScalarOp("np.maximum({0}, {1})", rising(np.maximum))
minimum = ScalarOp("np.minimum({0}, {1})", rising(np.minimum))
relu = ScalarOp("np.maximum({0}, 0.0)", rising(lambda x: np.maximum(x, 0)))

floor = ScalarOp("np.floor({0})", rising(np.floor))
ceil = ScalarOp("np.ceil({0})", rising(np.ceil))
trunc = ScalarOp("np.trunc({0})", rising(np.trunc))
sign = ScalarOp("np.sign({0})", rising(np.sign))
fmod = ScalarOp("np.fmod({0}, {1})")
remainder = ScalarOp("{0} % {1}")
floor_divide = ScalarOp("np.floor_divide({0}, {1})")
trunc_divide = ScalarOp("np.trunc({0} / {1})")
bitwise_and = ScalarOp("1.0 * (np.int64({0}) & np.int64({1}))")
bitwise_or = ScalarOp("1.0 * (np.int64({0}) | np.int64({1}))")
bitwise_xor = ScalarOp("1.0 * (np.int64({0}) ^ np.int64({1}))")
bitwise_not = ScalarOp("-1.0 - {0}")

equal = ScalarOp("1.0 * ({0} == {1})", intervals.truth)
not_equal = ScalarOp("1.0 * ({0} != {1})", intervals.truth)
less = ScalarOp("1.0 * ({0} < {1})", intervals.less)
less_equal = ScalarOp("1.0 * ({0} <= {1})", intervals.less)
greater = ScalarOp("1.0 * ({0} > {1})", lambda a, b: intervals.less(b, a))
greater_equal = ScalarOp("1.0 * ({0} >= {1})", lambda a, b: intervals.less(b, a))
isfinite = ScalarOp("1.0 * np.isfinite({0})", lambda a: (1.0 * np.isfinite(a[0] + a[1]), 1.0))
where = ScalarOp("pick({0} != 0, {1}, {2})", intervals.choice)

# These take truths. A reader compares any other operand with zero first.
logical_and = ScalarOp("np.minimum({0}, {1})", rising(np.minimum))
logical_or = ScalarOp("np.maximum({0}, {1})", rising(np.maximum))
logical_xor = ScalarOp("1.0 * ({0} != {1})", intervals.truth)
logical_not = ScalarOp("1.0 - {0}", lambda a: (1 - a[1], 1 - a[0]))
LOGICAL = (logical_and, logical_or, logical_xor, logical_not)
ON_TRUTHS = dict(zip((bitwise_and, bitwise_or, bitwise_xor, bitwise_not), LOGICAL, strict=True))

# No host has these. They give a result its host's type, or read a table.
to_float32 = ScalarOp("np.float64(np.float32({0}))", rising(lambda x: np.float64(np.float32(x))))
wrap = ScalarOp("({0} - {1}) % {2} + {1}")  # into an integer type: its least value, and its span
take = ScalarOp("{0}[within({1}, len({0}))]")


def _smooth(
    source: str, *turning_points: float, lowest: float = -math.inf
) -> Callable[[Derivatives], Smooth]:
    return lambda derivatives: Smooth(source, derivatives, turning_points, lowest)


@_smooth("np.exp({0})")
def exp(x: Array) -> Iterator[Array]:
    yield from [np.exp(x)] * 4


@_smooth("np.log({0})", lowest=0.0)
def log(x: Array) -> Iterator[Array]:
    yield np.log(x)
    inverse = 1 / x
    yield inverse
    yield -inverse * inverse
    yield 2 * inverse * inverse * inverse


@_smooth("{0} * {0}", 0.0)
def square(x: Array) -> Iterator[Array]:
    yield x * x
    yield 2 * x
    yield np.array(2.0)
    yield np.array(0.0)


@_smooth("np.logaddexp({0}, 0.0)", 0.0, math.log(2 + math.sqrt(3)), -math.log(2 + math.sqrt(3)))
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


@_smooth(
    "np.log1p({0} * {0})",
    0.0,
    *(side * x for side in (1, -1) for x in (1, 3**0.5, 2**0.5 - 1, 2**0.5 + 1)),
)
def log1p_square(x: Array) -> Iterator[Array]:
    """log(1 + x²)"""
    squared = x * x
    yield np.log1p(squared)
    inverse = 1 / (1 + squared)
    slope = 2 * x * inverse
    yield slope
    yield 2 * (1 - squared) * inverse * inverse
    yield 2 * slope * (squared - 3) * inverse * inverse


@_smooth("np.log(-np.expm1(-{0}))", lowest=0.0)
def log1m_exp_neg(x: Array) -> Iterator[Array]:
    """log(1 - exp(-x))"""
    yield np.log(-np.expm1(-x))
    odds = 1 / np.expm1(x)
    yield odds
    yield -odds * (1 + odds)
    yield odds * (1 + odds) * (1 + 2 * odds)


@_smooth("", 1.00236934226837)
def log_ndtr(x: Array) -> Iterator[Array]:
    """The log of the standard normal distribution function."""
    yield special.log_ndtr(x)
    hazard = math.sqrt(2 / math.pi) / special.erfcx(-x / math.sqrt(2))
    yield hazard
    yield -hazard * (x + hazard)
    yield hazard * ((x + hazard) * (x + 2 * hazard) - 1)


@_smooth("", 1.4616321449683623, lowest=0.0)
def lgamma(x: Array) -> Iterator[Array]:
    yield special.gammaln(x)
    yield special.digamma(x)
    yield polygamma(1, x)
    yield -polygamma(2, x)
