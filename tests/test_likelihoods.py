"""TunaMH on likelihoods that it has no family for: each is read, minibatched and right."""

import functools

import numpy as np
import pytest
from scipy import special, stats

from minibatch_mcmc.approximation.whitening import Whitening
from minibatch_mcmc.errors import CannotMinibatch
from minibatch_mcmc.kernels.tunamh.crosscheck import crosscheck
from minibatch_mcmc.targets.predictors.linear import LinearLikelihood
from minibatch_mcmc.targets.predictors.splitting import split
from testbed import likelihoods, spellings
from testbed.hosts import get_host
from tests.readings import traced
from tests.test_tuna_exactness import fit_minibatched, unmerged, without_correction  # noqa: F401
from tests.truth import MOST_ERRORS, Quadrature, assert_same_posterior, stacked


def assert_read(host, model, data, sizes):
    graph = traced(host, model, host.place(data), decompose=True)[0]
    parts, size = split(graph), graph.layout.size
    crosscheck(
        graph, parts, Whitening(np.full(size, 0.1), np.eye(size) / 30), np.random.default_rng(0)
    )
    assert not graph.untraceable
    assert sum(x.rows for x in parts.sources) >= sizes
    return parts


@pytest.mark.parametrize("name", likelihoods.MODELS)
@pytest.mark.long_with("numpyro")
def test_a_practitioners_model_is_read_as_the_host_computes_it(host, name):
    assert_read(host, likelihoods.MODELS[name](host), likelihoods.simulated(name, 3000), 3000)


@pytest.mark.parametrize("name", spellings.SPELLINGS)
@pytest.mark.long_with("numpyro")
def test_a_spelling_is_read_as_the_host_computes_it(host, name):
    if host.name not in spellings.SPELLINGS[name][1]:
        pytest.skip("this host has no such spelling")
    parts = assert_read(host, *spellings.model_and_data(host, name, 12_000), 12_000)
    assert len(parts.prior.at(np.zeros(parts.prior.size)).coefficients) < 12


def test_a_formula_that_is_too_deep_is_declined():
    pytest.importorskip("pyro")
    host = get_host("pyro")

    def model(x):
        state = x * host.normal("b")
        for _ in range(500):
            state = host.xp.tanh(state)
        host.factor("y", state)

    with pytest.raises(CannotMinibatch, match="deep"):
        split(traced(host, model, host.place((np.linspace(-1, 1, 2000),)), decompose=True)[0])


def _tobit(eta, s, y):
    return np.where(y == 0, stats.norm.logcdf(-eta / s), stats.norm.logpdf(y, eta, s))


def _inflated(eta, s, y):
    counts = np.log1p(-s / (1 + s)) + stats.poisson.logpmf(y, np.exp(eta))
    return np.where(y == 0, np.logaddexp(np.log(s / (1 + s)), counts), counts)


def _weibull(eta, s, y):
    law = stats.weibull_min(s, scale=np.exp(eta))
    return np.where(y == 3, law.logsf(y), law.logpdf(y))


def _observed(law):
    return lambda h, eta, s, y: h.sample("y", law(h, eta, s), obs=y)


# The host's model; SciPy's log density; and outcomes from a uniform.
SKEWED = {
    "tobit": (
        lambda h, eta, s, y: h.censored("y", h.dist.Normal(eta, s), y, y == 0, "left"),
        _tobit,
        lambda u: np.maximum(stats.norm.ppf(u) + 0.3, 0),
    ),
    "zero-inflated": (
        _observed(
            lambda h, eta, s: h.dist.ZeroInflatedPoisson(gate=s / (1 + s), rate=h.xp.exp(eta))
        ),
        _inflated,
        lambda u: stats.poisson.ppf(np.maximum(u - 0.4, 1e-9) / 0.6, 3),
    ),
    "weibull": (
        lambda h, eta, s, y: h.censored("y", h.dist.Weibull(h.xp.exp(eta), s), y, y == 3, "right"),
        _weibull,
        lambda u: np.minimum(-2 * np.log(u), 3),
    ),
    "beta": (
        _observed(lambda h, eta, s: h.dist.Beta(s * h.sigmoid(eta), s * (1 - h.sigmoid(eta)))),
        lambda eta, s, y: stats.beta.logpdf(y, s * special.expit(eta), s * special.expit(-eta)),
        lambda u: stats.beta.ppf(u, 3, 1),
    ),
    "laplace": (
        _observed(lambda h, eta, s: h.dist.Laplace(eta, s)),
        lambda eta, s, y: stats.laplace.logpdf(y, eta, s),
        lambda u: stats.laplace.ppf(u) + 1,
    ),
}
DISTINCT = {"tobit": 80, "zero-inflated": 120, "weibull": 150, "beta": 200, "laplace": 2000}


@functools.cache
def diluted(name):
    """A few rows, repeated with the matching weight: tall, and far from Gaussian."""
    rng, (_, reference, outcome) = np.random.default_rng(1), SKEWED[name]
    x, u = rng.uniform([[0.5], [0.001]], [[1.5], [0.999]], (2, DISTINCT[name]))
    x, y = x.astype(np.float32), outcome(u).astype(np.float32)

    def log_density(theta):
        likelihood = reference(x[:, None] * theta[0], np.exp(theta[1]), y[:, None]).sum(0)
        return likelihood + stats.norm.logpdf(theta, 0, [[2.5], [1.0]]).sum(0)

    step = 0.03 if name == "laplace" else 1e-4
    return np.resize(x, 120_000), np.resize(y, 120_000), Quadrature(log_density, 2, 101, step=step)


def diluted_z_score(host, name):
    x, y, truth = diluted(name)

    def model(x, y):
        eta, s = x * host.normal("b", 2.5), host.sample("s", host.dist.LogNormal(0.0, 1.0))
        with host.plate("data", len(y)), host.scale(scale=DISTINCT[name] / len(y)):
            SKEWED[name][0](host, eta, s, y)

    if name == "laplace":  # the rows near its kink are all read
        draws = host.draws(host.fit(host.ext.TunaMH(model, route="minibatch"), x, y, draws=4000))
    else:
        draws, _ = fit_minibatched(host, model, x, y, draws=20_000)
    return truth.worst_z_score(stacked([draws["b"], np.log(draws["s"])]))


@pytest.mark.parametrize("name", SKEWED)
@pytest.mark.long_with("numpyro")
def test_against_quadrature(host, name):
    assert diluted_z_score(host, name) < MOST_ERRORS


@pytest.mark.parametrize("name", ["tobit", "weibull"])
@pytest.mark.long_with("numpyro")
def test_it_comes_out_wrong_without_the_correction(host, name):
    with without_correction():
        assert diluted_z_score(host, name) > MOST_ERRORS


def tall(name):
    """The sparse design has 132 columns, so it needs more rows before a minibatch pays."""
    return likelihoods.simulated(name, 50_000 if name == "sparse" else 12_000)


@functools.cache
def long_nuts(name):
    pytest.importorskip("numpyro")
    host = get_host("numpyro")
    kernel = host.nuts(likelihoods.MODELS[name](host), dense=True)
    return host.draws(host.fit(kernel, *tall(name), warmup=500, draws=1500))


@pytest.mark.parametrize("name", likelihoods.MODELS)
@pytest.mark.long
def test_against_long_nuts(host, name):
    kernel = host.ext.TunaMH(likelihoods.MODELS[name](host))
    draws = host.draws(host.fit(kernel, *tall(name), warmup=100, draws=2000))
    reference = {k: x for k, x in long_nuts(name).items() if k != "L"}  # which has fixed entries
    if name == "multivariate":
        draws["L"], reference["L"] = (x["L"][..., 1:, :2] for x in (draws, long_nuts(name)))
    assert_same_posterior(draws, reference)


def test_equal_rows_are_merged_and_keep_their_likelihood(host, monkeypatch):
    monkeypatch.undo()
    rng = np.random.default_rng(0)
    group, y, weight = rng.integers(30, size=9000), rng.poisson(2, 9000) * 1.0, rng.random(9000)

    def model(group, y, weight):
        rate = host.xp.exp(host.normal("a", 1.0, 30)[group])
        with host.scale(scale=weight):
            host.sample("y", host.dist.Poisson(rate), obs=y)

    tables = split(traced(host, model, host.place((group, y, weight)), decompose=True)[0]).tables
    likelihood, a = LinearLikelihood.of(tables), rng.normal(size=30)
    assert len(likelihood.tables[0]) == len({*zip(group, y, strict=True)})
    assert likelihood.total(a) == pytest.approx(weight @ (y * a[group] - np.exp(a[group])), 1e-6)
