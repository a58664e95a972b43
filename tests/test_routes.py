"""Which route TunaMH takes, what it says about that, and that the whole-pass route is exact."""

import functools
from unittest import mock

import numpy as np
import pytest
from scipy import stats

from minibatch_mcmc.errors import FullDataWarning
from minibatch_mcmc.kernels.tunamh.acceptance import Decisions
from minibatch_mcmc.kernels.tunamh.whole_pass import WholeTest
from testbed.families import FAMILIES
from tests.truth import MOST_ERRORS, Quadrature, stacked

only_numpyro = pytest.mark.parametrize("host", ["numpyro"], indirect=True)
RNG = np.random.default_rng(0)
X, NOISE = RNG.normal(size=(2, 9000))


def running_sum(host):
    """Each row depends on all before it. The weight leaves about 25 rows' worth of data."""

    def model(x, y):
        b, s = host.normal("b", 2.0), host.sample("s", host.dist.LogNormal(0.0, 1.0))
        mean = host.xp.cumsum(host.xp.tanh(b * x), 0) / len(x)
        with host.scale(scale=25 / len(y)):
            host.sample("y", host.dist.Normal(mean + b, s), obs=y)

    return model


def regression(host):
    def model(x, y):
        b, s = host.normal("b", 2.0), host.sample("s", host.dist.LogNormal(0.0, 1.0))
        with host.scale(scale=25 / len(y)):
            host.sample("y", host.dist.Normal(b * x, s), obs=y)

    return model


def rounded(host):
    """Its rows are apart, but no bound is known for them."""

    def model(x, y):
        b, s = host.normal("b", 2.0), host.sample("s", host.dist.LogNormal(0.0, 1.0))
        with host.scale(scale=25 / len(y)):
            host.sample("y", host.dist.Normal(host.xp.arctan2(b * x, 1 + 0 * x) + b * x, s), obs=y)

    return model


MEANS = {
    running_sum: lambda b, x: np.cumsum(np.tanh(b * x), 0) / len(x) + b,
    regression: lambda b, x: b * x,
    rounded: lambda b, x: np.arctan(b * x) + b * x,
}
CASES = {
    "few rows": (regression, 25),
    "tables": (regression, 2500),
    "rows in chunks": (rounded, 4500),
    "rows that mix": (running_sum, 2500),
}


@functools.cache
def truth_of(name):
    build, rows = CASES[name]

    def log_density(theta):
        means = MEANS[build](theta[0], X[:rows, None])
        terms = stats.norm.logpdf(NOISE[:rows, None], means, np.exp(theta[1]))
        return 25 * terms.mean(0) + stats.norm.logpdf(theta, 0, [[2.0], [1.0]]).sum(0)

    return Quadrature(log_density, 2, 41)


def whole_pass_z_score(host, name):
    build, rows = CASES[name]
    kernel = host.ext.TunaMH(build(host), route="whole-pass" if name == "tables" else None)
    mcmc = host.fit(kernel, X[:rows], NOISE[:rows], draws=6000)
    assert host.ext.to_arviz(mcmc).posterior.attrs["route"] == "whole-pass"
    draws = host.draws(mcmc)
    return truth_of(name).worst_z_score(stacked([draws["b"], np.log(draws["s"])]))


@pytest.mark.parametrize("name", CASES)
@pytest.mark.long_with("numpyro")
def test_the_whole_pass_route_against_quadrature(host, name):
    assert whole_pass_z_score(host, name) < MOST_ERRORS


@pytest.mark.long_with("numpyro")
def test_it_comes_out_wrong_without_its_test(host):
    def always(test, rng, points, origin, destination, _):
        is_near = np.abs(points.theta[destination]).max(1) < 1
        return Decisions(1.0 * is_near, is_near, 0 * origin)

    with mock.patch.object(WholeTest, "decide", always):
        assert whole_pass_z_score(host, "few rows") > MOST_ERRORS


def funnel(host):
    def model(y):
        spread = host.sample("spread", host.dist.HalfCauchy(5.0))
        host.sample("y", host.dist.Normal(host.normal("a", spread, 8), 10.0), obs=y)

    return model


def test_explain_names_the_route_and_the_users_line(host):
    found = host.ext.explain(running_sum(host), *host.place((X, NOISE)))
    assert (found.route, found.rows) == ("whole-pass", 9000)
    assert found.line.startswith("test_routes.py, line") and "cumsum(host.xp.tanh" in found.line
    assert "site 'y'" in found.reason and found.line in str(found)
    family = FAMILIES["logistic"]
    found = host.ext.explain(family.model(host), *host.place(family.data(20_000, 3)))
    assert found.route == "minibatch" and found.rows_per_draw < 100


@pytest.mark.long_with("numpyro")
def test_the_last_route_warns_once_unless_it_is_asked_for_and_takes_nuts_keywords(host):
    with pytest.warns(FullDataWarning, match='hierarchy.*route="nuts"') as caught:
        host.fit(
            host.ext.TunaMH(funnel(host), max_tree_depth=2), NOISE[:8], warmup=2, draws=4, chains=2
        )
    assert sum(x.category is FullDataWarning for x in caught) == 1
    options = {"route": "nuts", "dense_mass": True, "target_accept_prob": 0.99, "max_tree_depth": 2}
    result = host.ext.to_arviz(
        host.fit(host.ext.TunaMH(funnel(host), **options), NOISE[:8], draws=50)
    )
    assert result.posterior.attrs["route"] == "nuts"
    assert result.sample_stats.rows_read.max() <= 4 * 9
    assert result.sample_stats.acceptance_rate.mean() > 0.93


def test_a_route_that_cannot_be_taken_is_refused_with_its_cause(host):
    with pytest.raises(ValueError, match=r"cannot take the minibatch route.*`cumsum`"):
        host.fit(host.ext.TunaMH(running_sum(host), route="minibatch"), X, NOISE)
    with pytest.raises(ValueError, match="`route` must be one of"):
        host.ext.TunaMH(running_sum(host), route="fast")


@only_numpyro
def test_a_field_of_nuts_is_given_or_refused_clearly(host):
    model, fields = regression(host), ("potential_energy", "num_steps")
    mcmc, data = host.mcmc(host.ext.TunaMH(model), draws=20), host.place((X[:25], NOISE[:25]))
    host.run(mcmc, 0, *data, extra_fields=fields)
    energy = host.ppl.infer.util.potential_energy(model, data, {}, mcmc.last_state.z)
    assert mcmc.get_extra_fields()["potential_energy"][-1] == pytest.approx(float(energy), 1e-4)
    assert mcmc.get_extra_fields()["num_steps"].min() >= 1
    with pytest.raises(AttributeError, match=r"no `potential_energy`.*route=\"nuts\""):
        host.run(mcmc, 0, *host.place((X, NOISE)), extra_fields=fields)
