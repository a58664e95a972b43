"""The table of scalar operations, under NumPy's names. Each host maps its own names to these rows."""

import math
from collections.abc import Callable, Iterator

import numpy as np
from scipy import special

from minibatch_mcmc.arrays import Array
from minibatch_mcmc.graph import intervals
from minibatch_mcmc.graph.intervals import rising
from minibatch_mcmc.graph.scalar_op import Derivatives, ScalarOp, Smooth, Wave, WithPole
from minibatch_mcmc.numerics.special import erfcx, log_gamma


def _smooth(
    source: str, *turning_points: float, lowest: float = -math.inf, kind: type[Smooth] = Smooth
) -> Callable[[Derivatives], Smooth]:
    return lambda derivatives: kind(source, derivatives, turning_points, lowest)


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


@_smooth("1 / {0}", kind=WithPole)
def reciprocal(x: Array) -> Iterator[Array]:
    inverse = 1 / x
    yield inverse
    yield -inverse * inverse
    yield 2 * inverse * inverse * inverse
    yield -6 * inverse * inverse * inverse * inverse


@_smooth("np.cos({0})", kind=Wave)
def cos(x: Array) -> Iterator[Array]:
    yield np.cos(x)
    yield from (-np.sin(x), -np.cos(x), np.sin(x))


@_smooth("np.arctan({0})", 0.0, 1.0, -1.0, 3**-0.5, -(3**-0.5))
def arctan(x: Array) -> Iterator[Array]:
    yield np.arctan(x)
    inverse = 1 / (1 + x * x)
    yield inverse
    yield -2 * x * inverse * inverse
    yield (6 * x * x - 2) * inverse * inverse * inverse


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
    scaled, bell = erfcx(np.abs(x) / math.sqrt(2)) / 2, np.exp(-x * x / 2)
    yield np.where(x < 0, np.log(scaled) - x * x / 2, np.log1p(-scaled * bell))
    hazard = np.where(x < 0, 1 / scaled, bell / (1 - scaled * bell)) / math.sqrt(2 * math.pi)
    yield hazard
    yield -hazard * (x + hazard)
    yield hazard * ((x + hazard) * (x + 2 * hazard) - 1)


@_smooth("", 1.4616321449683623, lowest=0.0)
def lgamma(x: Array) -> Iterator[Array]:
    yield from log_gamma(x)


add = ScalarOp("{0} + {1}", rising(np.add))
subtract = ScalarOp("{0} - {1}", lambda a, b: (a[0] - b[1], a[1] - b[0]))
multiply = ScalarOp("{0} * {1}", lambda a, b: intervals.product(a, *b))
divide = ScalarOp("{0} / {1}", intervals.quotient)
negative = ScalarOp("-{0}", lambda a: (-a[1], -a[0]))
absolute = ScalarOp("np.abs({0})", intervals.magnitude)
power = ScalarOp("{0} ** {1}", intervals.power)
sqrt = ScalarOp("np.sqrt({0})", rising(np.sqrt), lambda x: x**0.5)
expm1 = ScalarOp("np.expm1({0})", rising(np.expm1), lambda x: exp(x) - 1)
log1p = ScalarOp("np.log1p({0})", rising(np.log1p), lambda x: log(1 + x))
maximum = ScalarOp("np.maximum({0}, {1})", rising(np.maximum))
logaddexp = ScalarOp(
    "np.logaddexp({0}, {1})",
    rising(np.logaddexp),
    lambda a, b: maximum(a, b) + softplus(-abs(a - b)),
)
expit = ScalarOp("1 / (1 + np.exp(-{0}))", rising(special.expit), lambda x: exp(-softplus(-x)))
tanh = ScalarOp("np.tanh({0})", rising(np.tanh), lambda x: 2 * expit(2 * x) - 1)
sin = ScalarOp(
    "np.sin({0})", lambda a: intervals.cosine(a, np.pi / 2), lambda x: cos(x - np.pi / 2)
)
minimum = ScalarOp("np.minimum({0}, {1})", rising(np.minimum), lambda a, b: -maximum(-a, -b))
relu = ScalarOp(
    "np.maximum({0}, 0.0)", rising(lambda x: np.maximum(x, 0)), lambda x: maximum(x, 0.0)
)

floor = ScalarOp("np.floor({0})", rising(np.floor))
ceil = ScalarOp("np.ceil({0})", rising(np.ceil), lambda x: -floor(-x))
trunc = ScalarOp("np.trunc({0})", rising(np.trunc))
sign = ScalarOp("np.sign({0})", rising(np.sign), lambda x: 1.0 * (x > 0) - (x < 0))
fmod = ScalarOp("np.fmod({0}, {1})")
remainder = ScalarOp("{0} % {1}")
floor_divide = ScalarOp("np.floor_divide({0}, {1})")
trunc_divide = ScalarOp("np.trunc({0} / {1})")
bitwise_and = ScalarOp("1.0 * (np.int64({0}) & np.int64({1}))")
bitwise_or = ScalarOp("1.0 * (np.int64({0}) | np.int64({1}))")
bitwise_xor = ScalarOp("1.0 * (np.int64({0}) ^ np.int64({1}))")
bitwise_not = ScalarOp("-1.0 - {0}")

less = ScalarOp("1.0 * ({0} < {1})", intervals.less)
less_equal = ScalarOp("1.0 * ({0} <= {1})", intervals.less_equal, lambda a, b: 1.0 - less(b, a))
greater = ScalarOp("1.0 * ({0} > {1})", lambda a, b: intervals.less(b, a), lambda a, b: less(b, a))
greater_equal = ScalarOp(
    "1.0 * ({0} >= {1})", lambda a, b: intervals.less_equal(b, a), lambda a, b: less_equal(b, a)
)
equal = ScalarOp(
    "1.0 * ({0} == {1})", intervals.truth, lambda a, b: less_equal(a, b) * less_equal(b, a)
)
not_equal = ScalarOp("1.0 * ({0} != {1})", intervals.truth, lambda a, b: 1.0 - (a == b))
isfinite = ScalarOp("1.0 * np.isfinite({0})", lambda a: (1.0 * np.isfinite(a[0] + a[1]), 1.0))
where = ScalarOp("pick({0} != 0, {1}, {2})", intervals.choice)

# These take truths. A reader compares any other operand with zero first.
logical_and = ScalarOp("np.minimum({0}, {1})", rising(np.minimum), lambda a, b: a * b)
logical_or = ScalarOp("np.maximum({0}, {1})", rising(np.maximum), lambda a, b: a + b - a * b)
logical_xor = ScalarOp("1.0 * ({0} != {1})", intervals.truth, lambda a, b: a + b - 2 * a * b)
logical_not = ScalarOp("1.0 - {0}", lambda a: (1 - a[1], 1 - a[0]), lambda x: 1 - x)
LOGICAL = (logical_and, logical_or, logical_xor, logical_not)
ON_TRUTHS = dict(zip((bitwise_and, bitwise_or, bitwise_xor, bitwise_not), LOGICAL, strict=True))

# These are no more than their spellings.
ndtr = ScalarOp("", spelling=lambda x: exp(log_ndtr(x)))
erf = ScalarOp("", spelling=lambda x: 2 * ndtr(math.sqrt(2) * x) - 1)
erfc = ScalarOp("", spelling=lambda x: 2 * ndtr(-math.sqrt(2) * x))
log_expit = ScalarOp("", spelling=lambda x: -softplus(-x))
logit = ScalarOp("", spelling=lambda x: log(x) - log(1 - x))
xlogy = ScalarOp("", spelling=lambda x, y: where(x == 0, 0.0, x * log(y)))
xlog1py = ScalarOp("", spelling=lambda x, y: xlogy(x, 1 + y))
betaln = ScalarOp("", spelling=lambda a, b: lgamma(a) + lgamma(b) - lgamma(a + b))
rsqrt = ScalarOp("", spelling=lambda x: x**-0.5)
exp2 = ScalarOp("", spelling=lambda x: exp(math.log(2) * x))
log2 = ScalarOp("", spelling=lambda x: log(x) / math.log(2))
log10 = ScalarOp("", spelling=lambda x: log(x) / math.log(10))
sinh = ScalarOp("", spelling=lambda x: (exp(x) - exp(-x)) / 2)
cosh = ScalarOp("", spelling=lambda x: (exp(x) + exp(-x)) / 2)
tan = ScalarOp("", spelling=lambda x: sin(x) / cos(x))
arcsinh = ScalarOp("", spelling=lambda x: log(x + sqrt(1 + x * x)))
arctanh = ScalarOp("", spelling=lambda x: (log(1 + x) - log(1 - x)) / 2)

# No host has these. They give a result its host's type, or read a table.
to_float32 = ScalarOp("np.float64(np.float32({0}))", rising(lambda x: np.float64(np.float32(x))))
wrap = ScalarOp("({0} - {1}) % {2} + {1}")  # into an integer type: its least value, and its span
take = ScalarOp("{0}[within({1}, len({0}))]")
