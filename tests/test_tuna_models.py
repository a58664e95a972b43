"""TunaMH on models as people write them: which path it takes, and that the posterior is right."""

import functools

import numpy as np
import pytest
from scipy import special

from minibatch_mcmc.errors import FullDataWarning
from testbed import datasets, models
from testbed.families import FAMILIES
from testbed.hosts import get_host
from tests.cases import assert_standard
from tests.truth import MOST_ERRORS, Quadrature, assert_same_posterior, stacked

ROWS = 12_000


def fit(host, model, *data, draws=600, **options):
    """The tests' settings turn a `FullDataWarning` into an error."""
    return host.draws(host.fit(host.ext.TunaMH(model, **options), *data, warmup=50, draws=draws))


def long_nuts(build, *data, draws=1000):
    pytest.importorskip("numpyro")
    host = get_host("numpyro")
    return host.draws(host.fit(host.nuts(build(host), dense=True), *data, warmup=400, draws=draws))


def kitchen_sink(h):
    """Two sites, a mask over NaN, weights, an offset, exposure, lookups, slopes and constraints."""

    def model(x, group, exposure, counts, height, seen, weight):
        slope = h.sample("slope", h.dist.HalfNormal(2.0))
        shares = h.sample("shares", h.dist.Dirichlet(h.xp.ones(3)))
        table = h.normal("table", 1.0, 3, 2)
        rate = exposure * h.xp.exp(table[group, 0] + (slope + table[group, 1]) * x)
        noise = h.softplus(h.normal("noise") + 0.2 * x)
        with h.plate("data", len(x)):
            h.sample("counts", h.dist.Poisson(rate), obs=counts)
            with h.mask(mask=seen), h.scale(scale=weight):
                mean = h.xp.where(x > 0, slope, shares[0]) * x + 3 * shares[group] - exposure
                h.sample("height", h.dist.Normal(mean, noise), obs=height)

    return model


@pytest.mark.long
def test_many_features_at_once(host):
    rng = np.random.default_rng(0)
    x, group, exposure = rng.normal(size=ROWS), rng.integers(3, size=ROWS), rng.uniform(1, 2, ROWS)
    counts = rng.poisson(exposure * np.exp(0.3 * x)).astype(float)
    height = np.where(x > 0, 0.5, 0.33) * x + 1 - exposure + rng.normal(size=ROWS)
    seen, weight = rng.random(ROWS) < 0.8, rng.uniform(0.5, 1.5, ROWS)
    reference = long_nuts(kitchen_sink, x, group, exposure, counts, height, seen, weight, draws=600)
    height[~seen] = np.nan
    draws = fit(host, kitchen_sink(host), x, group, exposure, counts, height, seen, weight)
    assert_same_posterior(draws, reference)


def hierarchies():
    rng = np.random.default_rng(0)
    X, _ = FAMILIES["logistic"].data(ROWS, 3)
    group = rng.choice(6, ROWS, p=[0.5, 0.3, 0.15, 0.04, 0.009, 0.001])
    grouped = (rng.logistic(size=ROWS) < X[:, 1] + np.linspace(-1, 1, 6)[group]) * 1.0
    labels = np.argmax(X @ rng.normal(size=(3, 3)) / 2 + rng.gumbel(size=(ROWS, 3)), 1)
    return {
        "pooled": (lambda h: models.pooled_logistic(h, {"group": 6}, True), X, grouped, group),
        "horseshoe": (
            models.horseshoe_logistic,
            X,
            FAMILIES["logistic"].simulate(X, [1, 0, 0], rng),
        ),
        "softmax": (lambda h: models.softmax_regression(h, 3), X, labels),
    }


@functools.cache
def reference_for(name):
    return long_nuts(*hierarchies()[name], draws=600)


@pytest.mark.parametrize("name", ["pooled", "horseshoe", "softmax"])
@pytest.mark.long
def test_against_long_nuts(host, name):
    build, *data = hierarchies()[name]
    pair = (
        fit(host, build(host), *data, draws=300 if name == "horseshoe" else 1000),
        reference_for(name),
    )
    if name == "horseshoe":
        pair = [{"beta": x["overall"][..., None] * x["local"] * x["z"]} for x in pair]
    assert_same_posterior(*pair)


@pytest.mark.long
def test_flights_against_long_nuts():
    """NUTS gets the rows merged by their distinct values, which makes a long run affordable."""
    pytest.importorskip("numpyro")
    flights = datasets.flights()
    X, y = flights["X"], flights["late"]
    keys = X.astype(float) @ np.random.default_rng(0).normal(size=X.shape[1])
    _, first, inverse = np.unique(keys.round(9), return_index=True, return_inverse=True)

    def merged(h):
        def model(X, trials, late):
            logits = X @ h.normal("beta", 2.5, X.shape[1])
            h.factor("y", (late * logits - trials * h.softplus(logits)).sum())

        return model

    host = get_host("numpyro")
    with host.float64():
        reference = long_nuts(
            merged, X[first], np.bincount(inverse), np.bincount(inverse, y), draws=2000
        )
    assert_same_posterior(fit(host, FAMILIES["logistic"].model(host), X, y, draws=4000), reference)


@pytest.mark.long
def test_a_basis_function_gp():
    approximation = pytest.importorskip("numpyro.contrib.hsgp.approximation")

    def build(h):
        def model(x, y):
            amplitude = h.sample("amplitude", h.dist.LogNormal(0.0, 0.5))
            length = h.sample("length", h.dist.LogNormal(-1.0, 0.3))
            f = approximation.hsgp_squared_exponential(x, amplitude, length, ell=1.5, m=6)
            h.sample("y", h.dist.Bernoulli(logits=f), obs=y)

        return model

    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, ROWS)
    y = (rng.logistic(size=ROWS) < np.sin(3 * x)).astype(float)
    host = get_host("numpyro")
    assert_same_posterior(fit(host, build(host), x, y), long_nuts(build, x, y, draws=2000))


AWKWARD = {
    "scaled": lambda X: X * [1, 1e-3, 1e3, 1],
    "collinear": lambda X: np.column_stack([X[:, :3], X[:, 2] + 1e-3 * X[:, 3]]),
    "uncentred": lambda X: X + np.array([0, 2000, 50, 0]),
}


@pytest.mark.parametrize("columns", AWKWARD)
@pytest.mark.long_with("numpyro")
def test_awkward_columns_flat_priors_and_large_responses_in_float32(host, columns):
    X, y = FAMILIES["normal"].data(50_000, 4)
    X, y = AWKWARD[columns](X).astype(np.float32), 100 * y + np.float32(1e5)

    def model(X, y):
        beta, log_scale = host.sample("beta", host.flat(4)), host.sample("log_scale", host.flat())
        host.sample("y", host.dist.Normal(X @ beta, host.xp.exp(log_scale)), obs=y)

    draws = fit(host, model, X, y)
    q, r = np.linalg.qr(X.astype(float))
    scale = np.std(y - q @ (q.T @ y))
    log_scales = (draws["log_scale"] - np.log(scale)) * np.sqrt(2 * len(y))
    assert_standard(stacked([(draws["beta"] @ r.T - q.T @ y) / scale, log_scales]))


@pytest.mark.parametrize("family", ["logistic", "poisson"])
def test_a_million_rows_in_float32_agree_with_float64(family):
    pytest.importorskip("numpyro")
    host = get_host("numpyro")
    X, y = FAMILIES[family].data(1_000_000, 4)
    X, model = (X * [1, 1e-1, 1e3, 1]).astype(np.float32), FAMILIES[family].model(host)
    with host.float64():
        reference = fit(host, model, X.astype(float), y.astype(float), draws=3000)
    assert_same_posterior(fit(host, model, X, y, draws=3000), reference)


@pytest.mark.parametrize(
    ("bend", "route"),
    [
        (lambda h, eta: h.relu(eta + 0.5) - 0.5, "minibatch"),
        (lambda h, eta: h.xp.where(eta > 0.5, 0.5, eta), "minibatch"),
        (lambda h, eta: eta - eta.mean() + 0.1, "whole-pass"),
    ],
    ids=["relu", "clip", "rows mixed"],
)
@pytest.mark.long
def test_a_predictor_that_is_not_linear_is_sampled_exactly(host, bend, route):
    X, y = FAMILIES["logistic"].data(2000, 2)
    x = X[:, 1]

    def model(x, y):
        host.sample("y", host.dist.Bernoulli(logits=bend(host, x * host.normal("b"))), obs=y)

    mcmc = host.fit(host.ext.TunaMH(model), x, y, warmup=60, draws=2000, chains=2)
    assert host.ext.to_arviz(mcmc).posterior.attrs["route"] == route

    def log_density(b):
        etas = (np.asarray(bend(host, host.array(x * value))) for value in b[0])
        return np.array([special.log_expit((2.0 * y - 1) * e).sum() for e in etas]) - b[0] ** 2 / 2

    truth = Quadrature(log_density, 1, step=1e-2)
    assert truth.worst_z_score(host.draws(mcmc)["b"][..., None]) < MOST_ERRORS


@pytest.mark.long_with("numpyro")
def test_a_latent_per_row_and_separable_classes_take_full_data_steps(host):
    def per_row(y):
        with host.plate("data", len(y), subsample_size=10) as rows:
            host.sample("y", host.dist.Normal(host.normal("z"), 1.0), obs=y[rows])

    y = np.linspace(-2, 2, 2500)
    with pytest.warns(FullDataWarning, match="largest site is 'z'"):
        z = fit(host, per_row, y, draws=50)["z"][0]
    assert np.std(z - y / 2) == pytest.approx(0.5**0.5, rel=0.05)

    X = np.random.default_rng(0).normal(size=(2500, 20))
    found = host.ext.explain(
        FAMILIES["logistic"].model(host), *host.place((X, (X[:, 0] > 0) * 1.0))
    )
    assert found.route != "minibatch" and "separable" in found.reason


def test_a_random_likelihood_is_refused_by_name(host):
    def model(y):
        host.sample("y", host.dist.Normal(host.normal("m") + host.noise(len(y)), 1.0), obs=y)

    with pytest.raises(ValueError, match="'y' draws random numbers"):
        fit(host, model, np.zeros(3000))


def test_a_group_number_out_of_range(host):
    def model(group, y):
        host.sample("y", host.dist.Normal(host.normal("a", 1.0, 3)[group], 1.0), obs=y)

    with pytest.raises((ValueError, IndexError), match=r"entry 3|index 3"):
        fit(host, model, np.arange(3000) % 4, np.zeros(3000))
