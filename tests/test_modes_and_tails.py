"""Every mode and tail gets its mass in the raw draws, and `diagnose` sees when one does not."""

import functools
import warnings
from unittest import mock

import numpy as np
import pytest
from scipy import special

from minibatch_mcmc.approximation.jumps import Jumps
from minibatch_mcmc.approximation.mixture import Component, Mixture
from minibatch_mcmc.approximation.whitening import Whitening
from testbed import landscapes
from testbed.hosts import get_host
from testbed.landscapes import LANDSCAPES
from tests.truth import MOST_ERRORS, z_score

pytestmark = pytest.mark.filterwarnings("ignore::minibatch_mcmc.errors.FullDataWarning")


def fit(host, kernel, landscape, draws=1000, chains=1, **options):
    kernel = getattr(host.ext, kernel)(landscape.model, **options)
    return host.fit(kernel, *landscape.data, warmup=100, draws=draws, chains=chains)


def assert_masses(host, mcmc, landscape):
    regions = landscape.regions(host.draws(mcmc))
    for region, mass in enumerate(landscape.masses):
        visits = 1.0 * (regions == region)
        if min(mass, 1 - mass) * visits.size < 5:
            assert abs(visits.mean() - mass) * visits.size < 15, (region, visits.mean(), mass)
        else:
            assert np.ptp(visits), (region, visits.mean(), mass)
            score = z_score(visits, np.array([0, 1]), np.array([1 - mass, mass]))
            assert score < MOST_ERRORS, (region, visits.mean(), mass)


def failed(host, mcmc):
    return {name for name, check in host.ext.diagnose(mcmc).checks.items() if not check.ok}


def on(host_name):
    pytest.importorskip(host_name)
    return get_host(host_name)


# The search is the same code for every kernel and host. tests/long/ runs all their combinations.
@pytest.mark.parametrize(
    ("name", "kernel", "host_name"),
    [
        *((name, "TunaMH", "pyro") for name in ("slab", "unequal clusters")),
        *((name, "TunaMH", "pyro") for name in ("squared", "separated baseline")),
        ("spike and slab", "TunaMH", "numpyro"),
        ("sinusoid", "SGLD", "pyro"),
        ("spike and slab", "AMAGOLD", "pyro"),
        ("two modes", "CyclicalSGHMC", "pyro"),
        ("walled", "SGHMC", "pyro"),
        ("signed scale", "SGHMC", "pyro"),
    ],
)
def test_each_region_gets_its_mass(name, kernel, host_name):
    host = on(host_name)
    mcmc = fit(host, kernel, landscape := LANDSCAPES[name](host))
    assert_masses(host, mcmc, landscape)
    assert not failed(host, mcmc)


@pytest.mark.parametrize("name", ["spike and slab", "squared", "separated", "monotonic"])
def test_tunamh_still_minibatches(name):
    host = on("pyro")
    mcmc = fit(host, "TunaMH", LANDSCAPES[name](host))
    assert host.ext.to_arviz(mcmc).sample_stats.rows_read.mean() < 400


@pytest.mark.parametrize("kernel", ["TunaMH", "CyclicalSGLD"])
@pytest.mark.long_with("TunaMH")
def test_25_gaussians_with_unequal_weights(kernel):
    host = on("numpyro")
    landscape = LANDSCAPES["25 Gaussians"](host)
    regions = landscape.regions(host.draws(fit(host, kernel, landscape, draws=4000)))
    assert np.abs(np.bincount(regions.ravel()) / regions.size - landscape.masses).sum() / 2 < 0.05


@pytest.mark.parametrize("kernel", ["TunaMH", "SGHMC"])
def test_pyro_takes_a_mixture_as_the_prior_of_a_positive_vector(kernel):
    host = on("pyro")

    def model(parts):
        mixture = host.dist.MixtureSameFamily(host.dist.Categorical(host.array([0.7, 0.3])), parts)
        host.sample("x", mixture.expand([2]).to_event(1))

    ends = host.array([1.0, 3.0])
    apart = functools.partial(model, host.dist.LogNormal(ends, 0.1))
    x = host.draws(host.fit(getattr(host.ext, kernel)(apart), warmup=50, draws=500))["x"]
    assert z_score(1.0 * (x[..., 1] > 7), np.array([0, 1]), np.array([0.7, 0.3])) < MOST_ERRORS
    with pytest.raises(ValueError, match="bounds of their own"):
        host.fit(getattr(host.ext, kernel)(lambda: model(host.dist.Uniform(0 * ends, ends))))


def skewed_pair(host):
    """Two log-gamma modes, whose Laplace approximations have the wrong masses."""

    def log_density(xp, x):
        return xp.logaddexp(0.6 * (x + 6) - xp.exp(x + 6), 8 * (x - 2) - xp.exp(x - 2) - 8.5)

    def model():
        host.factor("density", log_density(host.xp, host.sample("x", host.flat())))

    grid = np.linspace(-45, 8, 20_001)
    return landscapes.Landscape(model, (), None, None), grid, special.softmax(log_density(np, grid))


@pytest.mark.parametrize("kernel", ["TunaMH", "AMAGOLD"])
@pytest.mark.long_with("AMAGOLD")
def test_jumps_are_exact_and_need_their_correction(kernel):
    host = on("numpyro")
    landscape, grid, chances = skewed_pair(host)

    def worst():
        x = host.draws(fit(host, kernel, landscape, draws=10_000))["x"]
        return max(z_score(1.0 * (x > cut), grid > cut, chances) for cut in (-10, -7, -5.5, 0, 4))

    assert worst() < MOST_ERRORS
    with mock.patch.object(Mixture, "log_density", lambda _, xp, thetas: 0 * thetas[:, 0]):
        assert worst() > MOST_ERRORS


def test_a_jump_between_unlike_modes_is_exact_and_needs_its_jacobian():
    rng, means, widths = np.random.default_rng(0), np.array([-20.0, 40.0]), np.array([0.5, 1.5])
    frames = [Whitening(means[[k]], widths[[k], None]) for k in range(2)]
    mixture = Mixture.of([Component(frame, 0.0) for frame in frames])

    def log_density(theta):
        return special.logsumexp(np.log([0.7, 0.3] / widths) - np.abs(theta - means) / widths)

    modes = rng.choice(2, 4000, p=[0.7, 0.3])
    draws, with_it, without = rng.laplace(means[modes], widths[modes]), [], []
    for theta, mode in zip(draws[:, None], modes, strict=True):
        moved, log_ratio = mixture.carried(np, theta, np.asarray(rng.random()))
        other, surprise = int(moved[0] > 0), rng.exponential()
        gain = log_density(moved) - log_density(theta)
        with_it.append(other if gain + log_ratio > -surprise else mode)
        without.append(other if gain > -surprise else mode)
    error = np.sqrt(0.7 * 0.3 / len(modes))
    assert abs(np.mean(with_it) - 0.3) < MOST_ERRORS * error < abs(np.mean(without) - 0.3)


@pytest.mark.parametrize(
    ("name", "check"), [("two modes", "modes"), ("separated, few rows", "tails")]
)
def test_diagnose_sees_what_is_missed_without_jumps(name, check):
    host = on("pyro")
    landscape = LANDSCAPES[name](host)
    if check == "modes":
        with mock.patch.object(Jumps, "taken", lambda _, runtime, theta, *__: theta):
            assert check in failed(host, fit(host, "SGHMC", landscape, draws=300))
    else:  # the draws of a right run, less its tail
        mcmc = fit(host, "SGHMC", landscape)
        beta = mcmc.get_samples(group_by_chain=True)["beta"][0]
        core = beta[beta[:, 1] < 10]
        beta[:] = core[np.arange(len(beta)) % len(core)]
        assert check in failed(host, mcmc)


@pytest.mark.parametrize("kernel", ["TunaMH", "SGHMC"])
@pytest.mark.long_with("SGHMC")
def test_a_tail_goes_on_where_the_hosts_gradient_is_not_a_number(host, kernel):
    """All counts of one group are zero. Below -88 their rate underflows, and its slope is 0/0."""
    group = np.arange(3000) >= 15
    y = np.random.default_rng(0).poisson(2.0 * group) * 1.0

    def model(group, y):
        b = host.sample("b", host.dist.Cauchy(0.0, 10.0).expand([2]).to_event(1))
        host.sample("y", host.dist.Poisson(host.xp.exp(b[group])), obs=y)

    mcmc = host.fit(getattr(host.ext, kernel)(model), group * 1, y, warmup=100, draws=1500)
    grid = np.sinh(np.linspace(-18, 3, 50_001))
    mass = np.gradient(grid) * np.exp(-15 * np.exp(grid)) / (100 + grid**2)
    visits = 1.0 * (host.draws(mcmc)["b"][..., 0] < -110)
    chance = mass[grid < -110].sum() / mass.sum()
    assert z_score(visits, np.array([0, 1]), np.array([1 - chance, chance])) < MOST_ERRORS
    assert not failed(host, mcmc) & {"gradients", "divergences"}


def test_diagnose_sees_a_gradient_that_is_not_a_number():
    host = on("pyro")

    def model():
        x = host.normal("x")
        host.factor("root", host.xp.where(x > -6, -(x + 6).sqrt(), 0.0))

    mcmc = host.fit(host.ext.SGHMC(model), draws=100)
    mcmc.get_samples(group_by_chain=True)["x"][0, ::10] = -7.0
    assert "although the density is" in host.ext.diagnose(mcmc).checks["gradients"].finding


@pytest.mark.long_with("numpyro")
def test_diagnose_and_reweight_see_a_chain_in_a_minor_mode(host):
    landscape = LANDSCAPES["sinusoid"](host)
    start = host.place({"w": np.array(5.06)})
    strategy = (
        host.ppl.infer if host.name == "numpyro" else host.ppl.infer.autoguide
    ).init_to_value
    options = {"step_size": 2e-6, "batch_size": 3000, "init_strategy": strategy(values=start)}
    mcmc = fit(host, "SGLD", landscape, draws=200, **options)
    assert abs(host.draws(mcmc)["w"].mean() - 5.06) < 0.3
    assert "modes" in failed(host, mcmc)
    assert not host.ext.reweight(mcmc).ok


def test_with_too_many_modes_to_list_chains_start_apart():
    """Each of 24 latents has two signs."""
    host = on("pyro")

    def model():
        host.factor("wells", -((host.normal("x", 3.0, 24) ** 2 - 4) ** 2).sum() * 5)

    kernel = host.ext.SGHMC(model)
    runs = [host.fit(kernel, warmup=0, draws=10, seed=seed) for seed in range(4)]
    assert len({(host.draws(mcmc)["x"][0, -1] > 0).tobytes() for mcmc in runs}) > 2
    assert "modes" in failed(host, runs[0])


@pytest.mark.parametrize("kernel", ["SGHMC", "TunaMH"])
def test_set_up_starts_where_the_user_says(host, kernel):
    """Ordered probit with free cutpoints: the density is a number only if all nine are in order."""
    rng, cuts = np.random.default_rng(0), np.linspace(-1.6, 1.6, 9)
    y = np.digitize(rng.standard_normal(1000), cuts)

    def model(y):
        below = host.ndtr(host.normal("cuts", 3.0, 9))
        below = host.xp.concatenate([host.xp.zeros(1), below, host.xp.ones(1)])
        host.factor("y", host.xp.log(below[1:] - below[:-1])[y])

    strategy = (
        host.ppl.infer if host.name == "numpyro" else host.ppl.infer.autoguide
    ).init_to_value
    start = strategy(values=host.place({"cuts": np.linspace(-1.0, 1.0, 9)}))
    mcmc = host.fit(getattr(host.ext, kernel)(model, init_strategy=start), y, warmup=60, draws=100)
    truth = special.ndtri(np.bincount(y).cumsum()[:-1] / len(y))
    assert np.abs(host.draws(mcmc)["cuts"].mean((0, 1)) - truth).max() < 0.06


@pytest.mark.parametrize("kernel", ["CyclicalSGLD", "CyclicalSGHMC"])
def test_an_unstable_step_is_a_divergence(host, kernel):
    mcmc = fit(host, kernel, LANDSCAPES["four modes"](host), draws=100, step_size=0.6)
    assert np.abs(host.draws(mcmc)["x"]).max() < 100
    cycle = host.ext.to_arviz(mcmc).sample_stats.step_size.max()
    assert cycle < 0.6 * np.cos(np.pi / 2 * 0.3) ** 2, "the step must have been halved"
    assert str(host.ext.diagnose(mcmc))


@pytest.mark.parametrize("value", [np.nan, np.inf, 0.0, 1e30])
def test_diagnose_fails_and_does_not_crash_on_broken_draws(value):
    host = on("pyro")
    mcmc = fit(host, "TunaMH", LANDSCAPES["monotonic"](host), draws=100)
    mcmc.get_samples(group_by_chain=True)["delta" if value == 0 else "b"][..., 2] = value
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        assert failed(host, mcmc)


@pytest.mark.long_with("numpyro")
def test_a_log_concave_posterior_is_not_searched(host):
    def regression(prior, link):
        def model(X, y):
            beta = host.sample("beta", prior(0.0, 2.0).expand([2]).to_event(1))
            host.sample("y", host.dist.Bernoulli(logits=link(X @ beta)), obs=y)

        return model

    def counts(exposure):
        def model(X, y):
            rate = host.xp.exp(X @ host.normal("beta", 2.0, 2))
            host.sample("y", host.dist.Poisson(exposure(X) * rate), obs=y)

        return model

    X = np.random.default_rng(0).standard_normal((3000, 2))
    models = [
        (counts(lambda X: 1 + X[:, 0] ** 2), False),
        (counts(lambda _: 1 + host.normal("a") ** 2), True),
        (regression(host.dist.Normal, lambda x: 2 * x - 1), False),
        (regression(host.dist.Cauchy, lambda x: x), True),
        (regression(host.dist.Normal, lambda x: x * x), True),
        (regression(host.dist.Normal, host.xp.sin), True),
    ]
    for model, is_searched in models:
        search = mock.patch("minibatch_mcmc.approximation.search._Search.run", side_effect=EOFError)
        with search, pytest.raises(EOFError) if is_searched else warnings.catch_warnings():
            host.fit(host.ext.TunaMH(model), X, 1.0 * (X[:, 0] > X[::-1, 1]), warmup=0, draws=1)
