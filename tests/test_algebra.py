"""On random formulas: simplifying changes no value, and every derived bound holds."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy import special

from minibatch_mcmc.graph import scalars as s
from minibatch_mcmc.graph.algebra.evaluation import evaluated
from minibatch_mcmc.graph.algebra.rules import Algebra
from minibatch_mcmc.graph.expression import Expression
from minibatch_mcmc.kernels.tunamh.region import Region
from minibatch_mcmc.targets.predictors.formula import RowFormula

pytestmark = pytest.mark.quick
ROWS, NAMES = 200, ("v0", "v1", "c0", "c1")  # the first column is positive, or zero


def clip(x, low, high):
    return s.minimum(s.maximum(x, low), high)


def with_clamp(p, y):
    """As torch writes a Bernoulli of `probs`."""
    p = clip(p, 0.02, 0.99)
    return -s.softplus(s.log1p(-p) - s.log(p)) - (1 - y) * (s.log(p) - s.log1p(-p))


def shifted_log_sum(a, b):
    top = s.maximum(a, b)
    return s.log(s.exp(a - top) + s.exp(b - top)) + top


STEPS = [
    *(lambda a, _, op=op: op(a) for op in (s.exp, s.softplus, s.expit, s.tanh, s.ndtr, s.erf)),
    *(lambda a, _, op=op: op(a) for op in (s.square, s.sin, s.arctan, s.absolute, s.relu, s.sign)),
    *(lambda a, _, op=op: op(a) for op in (s.log, s.log1p, s.expm1, s.arcsinh)),
    lambda a, _: s.sqrt(a + 0.3),
    lambda a, _: s.floor(a + 0.3),
    *(s.add, s.subtract, s.multiply, s.divide, s.maximum, s.minimum, s.logaddexp),
    *(s.add, s.subtract, s.multiply, shifted_log_sum),
    lambda a, _: 1 - a,
    lambda a, _: a**3,
    lambda a, _: s.lgamma(s.exp(a)),
    lambda a, _: s.log(1 - s.expit(a)),
    lambda a, _: s.log(1 - s.ndtr(a)),
    lambda a, _: s.log(clip(a, 0.1, 0.9)),
    lambda a, _: s.log1p(a * a / 3),
    lambda a, _: s.relu(a) + s.log1p(s.exp(-abs(a))),
    lambda a, b: s.exp(a) ** b,
    lambda a, b: s.exp(a) / (s.exp(a) + s.exp(b)),
    lambda a, b: s.log(s.expit(a) + (1 - s.expit(a)) * s.exp(b)),
    lambda a, b: s.log(s.ndtr(a + 1) - s.ndtr(a)) + b,
    lambda a, b: s.where(s.less(a, b), a * b, -a),
    lambda a, b: with_clamp(1 - s.exp(-s.exp(a)), s.less(b, 0.0)),
]


def random_formula(seed, *inputs):
    rng, known = np.random.default_rng(seed), [*inputs, inputs[0] - 0.7 * inputs[1]]
    for _ in range(rng.integers(1, 6)):
        operands = known[-1], known[rng.integers(len(known))]
        known.append(STEPS[rng.integers(len(STEPS))](*operands[:: rng.choice([1, 1, -1])]))
    if isinstance(known[0], np.ndarray):  # as it is written, a formula saturates far out
        return np.where((np.abs(known[4:]) < 12).all(0), known[-1] + known[-2] / 2, np.nan)
    return known[-1] + known[-2] / 2


def simplified(formula):
    algebra = Algebra()
    inputs = [
        algebra.input(True),
        algebra.input(True),
        algebra.input(False, 1),
        algebra.input(False),
    ]
    form, atoms = formula(*inputs), [x.atoms[0] for x in inputs]
    expression = Expression.of(lambda *x: evaluated(form, dict(zip(atoms, x, strict=True))), NAMES)
    return form, RowFormula(expression, 2, 2)


def points(seed):
    rng = np.random.default_rng(seed)
    positive = rng.exponential(size=ROWS) * (rng.random(ROWS) < 0.9)
    return rng, rng.normal(size=(2, ROWS)), np.array([positive, rng.normal(size=ROWS)])


@settings(max_examples=600)
@given(seed=st.integers(0, 2**32 - 1))
def test_simplifying_changes_no_value(seed):
    _, etas, columns = points(seed)
    with np.errstate(all="ignore"):
        found = simplified(lambda *x: random_formula(seed, *x))[1].value(etas, columns)[0]
        # As it is written, a formula may lose its digits. Two precisions show where.
        inputs = np.vstack([etas, columns])
        nearby, expected = (random_formula(seed, *x) for x in (inputs, np.longdouble(inputs)))
        is_stable = np.abs(nearby - expected) < 1e-7 * np.minimum(1 + np.abs(expected), 10)
    assume(is_stable.any())
    assert np.isclose(found, expected, 1e-6, 1e-6)[is_stable].all()


@settings(max_examples=600)
@given(seed=st.integers(0, 2**32 - 1), order=st.sampled_from([1, 3]))
def test_no_row_of_a_random_formula_changes_by_more_than_its_bound(seed, order):
    rng, centres, columns = points(seed)
    formula = simplified(lambda *x: random_formula(seed, *x))[1]
    assume(any(name.startswith("v") for _, names in formula.expression.lines for name in names))
    slopes = rng.normal(size=(2, ROWS, 3)) * 10 ** rng.uniform(-2.5, -0.3, (2, ROWS, 1))
    ends = rng.normal(size=(2, 40, 3))
    ends *= rng.choice([1, 1, 0.3], (2, 40, 1)) / np.linalg.norm(ends, axis=-1, keepdims=True)
    ends[1, 20:] = 0.98 * ends[0, 20:]  # short moves near the edge, where bounds are tightest
    shifts, deviations = np.einsum("krd,emd->kemr", slopes, ends), np.linalg.norm(slopes, axis=-1)
    at = np.broadcast_to(centres[:, None, None], shifts.shape)
    with np.errstate(all="ignore"):
        bounds = formula.bound(order)(np.vstack([centres, deviations, deviations]), columns)[0]
        if order == 1:
            terms = formula.value(at + shifts, columns)[0]
        else:
            terms = formula.remainder(np.concatenate([shifts, at]), columns)[0]
        spans = Region(np.zeros(3), np.eye(3), np.eye(3), 1.0, order).spans(*ends)
        limits = bounds * spans[:, None] * (1 + 1e-6) + 1e-8 * (1 + np.abs(terms).max(0))
        assert (np.abs(terms[1] - terms[0]) <= limits)[:, bounds < 1e6].all()


@pytest.mark.parametrize(
    ("spelled", "reference"),
    [
        (lambda a, b, *_: shifted_log_sum(a, b), np.logaddexp),
        (lambda a, b, *_: s.relu(a) + s.log1p(s.exp(-abs(a))), lambda a, b: np.logaddexp(a, 0)),
        (lambda a, b, *_: s.log(1 - s.expit(a)), lambda a, b: special.log_expit(-a)),
        (
            lambda a, b, *_: s.log(1 - (1 + s.erf(a / 2**0.5)) / 2),
            lambda a, b: special.log_ndtr(-a),
        ),
        (
            lambda a, b, *_: s.log(s.exp(a) / (s.exp(a) + s.exp(b))),
            lambda a, b: -np.logaddexp(b - a, 0),
        ),
    ],
)
def test_a_stable_spelling_becomes_smooth_and_keeps_its_digits_far_out(spelled, reference):
    form, formula = simplified(spelled)
    etas = np.random.default_rng(0).normal(0, 500, (2, ROWS))
    assert all(atom.is_smooth for atom in form.atoms) and not formula.has_kinks
    np.testing.assert_allclose(
        formula.value(etas, np.ones((2, ROWS)))[0], reference(*etas), 1e-9, 1e-9
    )
