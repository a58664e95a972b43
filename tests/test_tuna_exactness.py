"""TunaMH against quadrature, on skewed posteriors, with the minibatch path in use."""

import functools
from unittest import mock

import numpy as np
import pytest
from scipy import special, stats

from minibatch_mcmc.kernels.tunamh import minibatch
from testbed.families import FAMILIES
from tests.truth import MOST_ERRORS, Quadrature, stacked

# With fewer, these families' bounds are so wide that the kernel rightly reads all rows.
DISTINCT_ROWS = {
    "gamma": 60,
    "gamma-poisson": 300,
    "negative binomial": 300,
    "ordered logistic": 200,
}


@pytest.fixture(autouse=True)
def unmerged(monkeypatch):
    """These data repeat a few rows. Merged, all would be read, and no minibatch would be tested."""
    monkeypatch.setattr("minibatch_mcmc.targets.predictors.linear.merged", lambda table: table)


def fit_minibatched(host, model, *data, draws=10_000, **options):
    mcmc = host.fit(host.ext.TunaMH(model, **options), *data, draws=draws)
    rows_read = host.ext.to_arviz(mcmc).sample_stats.rows_read
    assert rows_read.median() < len(data[0]) / 10
    return host.draws(mcmc), rows_read


def without_correction():
    def nothing(rng, source, moves, spans, *_, **__):
        return np.zeros(len(spans)), np.zeros(len(spans), int)

    return mock.patch.object(minibatch, "log_ratio", nothing)


@functools.cache
def rare_events():
    """200,000 rows in two groups, with five and two positive labels."""
    X, y = np.ones((200_000, 2), np.float32), np.zeros(200_000, np.float32)
    X[::2, 1], y[:10:2], y[1:4:2] = 0, 1, 1

    def log_density(beta):
        etas = beta[0], beta[0] + beta[1]
        likelihood = sum(
            k * e - 1e5 * np.logaddexp(0, e) for k, e in zip((5, 2), etas, strict=True)
        )
        return likelihood + stats.norm.logpdf(beta, 0, 2.5).sum(0)

    return X, y, Quadrature(log_density, 2, points=151)


@pytest.mark.parametrize("options", [{}, {"chi": 0.01}], ids=str)
@pytest.mark.long_with("numpyro")
def test_rare_events(host, options):
    X, y, truth = rare_events()
    assert np.abs((truth.mean - truth.laplace.mean()) / truth.sd).max() > 0.1, "Laplace must fail"
    draws, rows_read = fit_minibatched(host, FAMILIES["logistic"].model(host), X, y, **options)
    assert rows_read.mean() > 1
    assert truth.worst_z_score(draws["beta"]) < MOST_ERRORS


def test_rare_events_come_out_wrong_without_the_correction(host):
    X, y, truth = rare_events()
    with without_correction():
        draws, _ = fit_minibatched(host, FAMILIES["logistic"].model(host), X, y)
    assert truth.worst_z_score(draws["beta"]) > 2 * MOST_ERRORS


@functools.cache
def diluted(name):
    """A few rows, repeated with the matching weight: tall, and far from Gaussian."""
    family, rng = FAMILIES[name], np.random.default_rng(1)
    x = rng.uniform(0.5, 1.5, (DISTINCT_ROWS.get(name, 30), 1)).astype(np.float32)
    y = family.simulate(x, np.array([1.0]), rng)

    def log_density(theta):
        s = np.exp(theta[-1]) if family.has_scale else None
        likelihood = family.log_likelihood(y[:, None], x * theta[0], s).sum(0)
        return likelihood + stats.norm.logpdf(theta, 0, [[2.5], [1.0]][: len(theta)]).sum(0)

    return (
        np.resize(x, (120_000, 1)),
        np.resize(y, 120_000),
        Quadrature(log_density, 1 + family.has_scale, 101),
    )


def diluted_z_score(host, name, **options):
    X, y, truth = diluted(name)

    def model(X, y):
        beta = host.normal("beta", 2.5, 1)
        s = host.sample("s", host.dist.LogNormal(0.0, 1.0)) if len(truth.mean) > 1 else None
        with host.plate("data", len(y)), host.scale(scale=DISTINCT_ROWS.get(name, 30) / len(y)):
            host.sample("y", FAMILIES[name].likelihood(host, X @ beta, s), obs=y)

    draws, _ = fit_minibatched(host, model, X, y, **{"draws": 12_000, **options})
    scales = [np.log(draws["s"])] if "s" in draws else []
    return truth.worst_z_score(stacked([draws["beta"], *scales]))


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[pytest.mark.long] * (x == "softmax")) for x in FAMILIES]
)
@pytest.mark.long_with("numpyro")
def test_family(host, name):
    assert diluted_z_score(host, name) < MOST_ERRORS


@pytest.mark.parametrize("name", ["gamma", "normal"])
def test_family_comes_out_wrong_without_the_correction(host, name):
    with without_correction():
        assert diluted_z_score(host, name) > MOST_ERRORS


@pytest.mark.parametrize(
    "options", [{}, {"step_size": 0.5, "chi": 0.05, "steps_per_draw": 4}], ids=str
)
@pytest.mark.long_with("pyro")
def test_the_papers_algorithm(host, options):
    assert (
        diluted_z_score(host, "logistic", control_variates=False, draws=1200, **options)
        < MOST_ERRORS
    )


def laplace_location(host):
    """A likelihood with no derived bound. Each row's slope is its weight."""

    def model(y):
        loc = host.normal("loc", 3.0)
        with host.plate("data", len(y)):
            host.factor("y", -abs(y - loc) / 4000)

    return model, np.tile([-1.0, 0.0, 0.1, 2.0, 5.0], 4000)


@pytest.mark.long_with("numpyro")
def test_bounds_of_the_users_own(host):
    model, y = laplace_location(host)
    truth = Quadrature(
        lambda x: -np.hypot(y[:5, None] - x, 1e-2).sum(0) - x[0] ** 2 / 18, 1, 4001, 100
    )
    options = {"bounds": lambda y: np.full(len(y), 1 / 4000), "steps_per_draw": 4, "draws": 1200}
    draws, _ = fit_minibatched(host, model, y, **options)
    assert truth.worst_z_score(draws["loc"][..., None]) < MOST_ERRORS
    with without_correction():
        draws, _ = fit_minibatched(host, model, y, **options)
    assert truth.worst_z_score(draws["loc"][..., None]) > MOST_ERRORS


@pytest.mark.parametrize("bound", [0.0, 1e-5])
def test_one_violated_bound_stops_the_run(host, bound):
    model, y = laplace_location(host)
    bounds = np.full(len(y), 1 / 4000)
    bounds[1234] = bound
    with pytest.raises(
        Exception, match=r"row 1234 changed by [\d.e-]+, but its bound .* is [\d.e-]+"
    ):
        host.fit(host.ext.TunaMH(model, bounds=bounds), y)


def test_bad_bounds_are_refused(host):
    model, y = laplace_location(host)
    for bounds, message in [(np.ones(3), "shape"), (-np.ones(len(y)), "row 0"), ({"x": y}, "'x'")]:
        with pytest.raises(ValueError, match=message):
            host.fit(host.ext.TunaMH(model, bounds=bounds), y)


@pytest.mark.parametrize("centred", [True, False])
@pytest.mark.long
def test_a_funnel(host, centred):
    """Two weakly measured groups. The effects integrate out row by row on a grid."""
    group, successes = np.arange(20_000) % 2, np.array([3, 8])
    y = (np.arange(20_000) // 2 % 10 < successes[group]).astype(np.float32)
    nodes, weights = np.polynomial.hermite_e.hermegauss(150)

    def log_density(log_scale):
        chance = special.expit(np.exp(log_scale) * nodes[:, None])
        marginals = [weights @ (chance**k * (1 - chance) ** (10 - k)) for k in successes]
        return np.log(marginals).sum(0) + log_scale[0] - np.exp(2 * log_scale[0]) / 2

    def model(group, y):
        scale = host.sample("scale", host.dist.HalfNormal(1.0))
        with host.plate("groups", 2):
            effects = host.normal("a", scale) if centred else scale * host.normal("z")
        with host.plate("data", len(y)), host.scale(scale=1e-3):
            host.sample("y", host.dist.Bernoulli(logits=effects[group]), obs=y)

    draws, _ = fit_minibatched(host, model, group, y, draws=5000)
    truth = Quadrature(log_density, 1, 401)
    assert truth.worst_z_score(np.log(draws["scale"])[..., None]) < MOST_ERRORS
