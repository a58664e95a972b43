"""Each row of the table of scalar operations, and the expressions that are made of them."""

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

from minibatch_mcmc.graph import scalars
from minibatch_mcmc.graph.algebra.evaluation import evaluated
from minibatch_mcmc.graph.algebra.rules import Algebra
from minibatch_mcmc.graph.calculus import Envelope, Jet
from minibatch_mcmc.graph.expression import Expression
from minibatch_mcmc.graph.intervals import unknown
from minibatch_mcmc.graph.program import Program
from minibatch_mcmc.graph.scalar_op import ScalarOp, Smooth

pytestmark = pytest.mark.quick
TABLE = {name: op for name, op in vars(scalars).items() if isinstance(op, ScalarOp)}
SMOOTH = {name: op for name, op in TABLE.items() if isinstance(op, Smooth)}


@pytest.mark.parametrize("name", [name for name, op in TABLE.items() if op.interval is not unknown])
@given(seed=st.integers(0, 2**32 - 1))
def test_an_operations_interval_holds_its_values(name, seed):
    rng, operation = np.random.default_rng(seed), TABLE[name]
    ends = np.sort(rng.normal(0, 3, (3, 2)))[: operation.arity]
    if name == "power":
        ends[1] = rng.choice([-2.0, -1.0, 0.5, 2.0, 3.0])
    points = [rng.uniform(*pair, 200) for pair in ends]
    if name == "where":
        ends[0] = np.sort(rng.integers(2, size=2))
        points[0] = rng.choice(ends[0], 200)
    with np.errstate(all="ignore"):
        values = operation(*points[: operation.arity])
        low, high = operation.interval(*map(tuple, ends))
    # NaN ends mean that nothing is known. That is right only at a pole or outside the domain.
    is_singular = {
        "divide": ends[-1, 0] <= 0 <= ends[-1, 1],
        "power": ends[0, 0] < 0 and ends[-1, 0] in (-1.0, 0.5),
        "reciprocal": ends[0, 0] <= 0 <= ends[0, 1],
        "log1p": ends[0, 0] < -1,
    }.get(name, ends[0, 0] < getattr(operation, "lowest", 0 if name == "sqrt" else -np.inf))
    if is_singular:
        assert np.isnan([low, high]).any()
    else:
        assert ((low - 1e-12 <= values) & (values <= high + 1e-12)).all()


@pytest.mark.parametrize("name", SMOOTH)
@given(low=st.floats(-12, 12), width=st.floats(1e-3, 10))
def test_an_envelope_holds_a_functions_values_and_slopes(name, low, width):
    function = SMOOTH[name]
    low = abs(low) + 0.01 if function.lowest == 0 or name == "reciprocal" else low
    x = np.linspace(low, low + width, 500)
    value, *slopes = function.derivatives(x)
    envelope = function(Envelope((x[:1], x[-1:]), (1.0, None, None)))
    assert envelope.value[0] - 1e-12 <= value.min()
    assert value.max() <= envelope.value[1] + 1e-12
    for slope, bound in zip(slopes, envelope.slopes, strict=True):
        assert np.abs(slope).max() <= bound * (1 + 1e-6) + 1e-12


@pytest.mark.parametrize("name", SMOOTH)
def test_derivatives_match_differences(name):
    x = np.linspace(0.05 if SMOOTH[name].lowest == 0 else -8, 8, 200)
    here, ahead, behind = (list(SMOOTH[name].derivatives(x + h)) for h in (0, 1e-6, -1e-6))
    for order in range(3):
        difference = (ahead[order] - behind[order]) / 2e-6
        np.testing.assert_allclose(here[order + 1], difference, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("name", [name for name, op in SMOOTH.items() if op.source])
def test_a_smooth_rows_source_gives_its_value(name):
    x, op = np.linspace(0.05, 8, 50), SMOOTH[name]
    np.testing.assert_allclose(ScalarOp(op.source)(x), op(x), 1e-12)


def test_one_expression_gives_values_slopes_bounds_and_compiled_code():
    def density(y, eta):
        return (y > 0) * eta - scalars.softplus(eta) - 0.5 * scalars.square(1 - eta)

    expression, eta = Expression.of(density, ["y", "eta"]), np.linspace(-1, 2, 61)
    truth, slope = density(1.0, eta), 2 - eta - 1 / (1 + np.exp(-eta))
    jet = expression.evaluate({"y": 1.0, "eta": Jet.along(0, eta, 1.0, order=1)})
    np.testing.assert_allclose([jet.terms[()], jet.terms[0,]], [truth, slope])
    envelope = expression.evaluate({"y": 1.0, "eta": Envelope((-1.0, 2.0), (1.0,))})
    for low, high in (envelope.value, expression.interval({"y": (1.0, 1.0), "eta": (-1.0, 2.0)})):
        assert low <= truth.min() < truth.max() <= high
    assert np.abs(slope).max() <= envelope.slopes[0]
    scope = {"np": np}
    exec(f"def f(y, eta): {'; '.join(expression.source())}; return {expression.result}", scope)
    assert numba.njit(scope["f"])(1.0, eta[7]) == pytest.approx(truth[7])
    for is_compiled in (True, False):
        program = Program(
            lambda v, c: [expression.evaluate({"y": c[0], "eta": v[0]})], 1, 1, is_compiled
        )
        np.testing.assert_allclose(program(eta[None], np.ones((1, 61)))[0], truth)


def _log_gamma(x):
    return np.where(x < 0, np.nan, special.gammaln(x))


REFERENCES = {
    **{x: getattr(np, x) for x in TABLE if isinstance(getattr(np, x, None), np.ufunc)},
    **{x: getattr(special, x) for x in TABLE if hasattr(special, x) and not hasattr(np, x)},
    "lgamma": _log_gamma,
    "betaln": lambda a, b: _log_gamma(a) + _log_gamma(b) - _log_gamma(a + b),
    "rsqrt": lambda x: x**-0.5,
    "relu": lambda x: np.maximum(x, 0),
}


@pytest.mark.parametrize("name", [name for name in REFERENCES if TABLE[name].spelling])
def test_a_spelling_is_its_function_when_compiled(name):
    op, rng = TABLE[name], np.random.default_rng(0)
    x = rng.normal(size=(op.arity, 1000)) * 10 ** rng.uniform(-2, 0.7, 1000)
    x = 1.0 * (x > 0) if op in scalars.LOGICAL else x
    with np.errstate(all="ignore"):
        algebra = Algebra()
        inputs = [algebra.input(varies=False) for _ in x]
        form, atoms = op(*inputs), [x.atoms[0] for x in inputs]
        program = Program(
            lambda v, _: [evaluated(form, dict(zip(atoms, v, strict=True)))], len(x), 0
        )
        expected = 1.0 * REFERENCES[name](*x)
    np.testing.assert_allclose(program(x, np.zeros((0, 1000)))[0], expected, 1e-9, 1e-13)


@pytest.mark.parametrize("function", [np.exp, np.expm1, np.log, np.log1p])
def test_the_machines_own_functions_are_right_to_the_last_places(function):
    rng, edges = np.random.default_rng(0), [0, -1, 709.7, 710, -746, np.inf, -np.inf, np.nan]
    x = np.concatenate([rng.normal(size=9999) * 10 ** rng.uniform(-18, 3, 9999), edges])
    x = np.concatenate([x, 10 ** rng.uniform(-323, 308, 9999)])
    with np.errstate(all="ignore"):
        found = Program(lambda v, _: [function(v[0])], 1, 0)(x[None], np.zeros((0, len(x))))
        np.testing.assert_allclose(found[0], function(x), 2e-15, 1e-320)
