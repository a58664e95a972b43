"""The stochastic-gradient kernels against independent truths, with real minibatch noise."""

import functools
from unittest import mock

import numpy as np
import pytest
from scipy import special, stats

from minibatch_mcmc.kernels.sgmcmc import pace, pilot, sampler
from minibatch_mcmc.targets.rows.target import Target
from testbed import datasets, models, targets
from testbed.families import FAMILIES
from testbed.hosts import get_host
from tests.cases import CASES, UNADJUSTED_BIAS, Regression, assert_standard
from tests.truth import MOST_ERRORS, Quadrature, assert_same_posterior, stacked, z_score

UNADJUSTED = ["SGLD", "SGHMC", "CyclicalSGLD", "CyclicalSGHMC"]
numpyro_host = functools.partial(get_host, "numpyro")


def fit(host, kernel, model, *data, draws=1000, warmup=100, chains=1, **options):
    kernel = getattr(host.ext, kernel)(model, **options)
    return host.fit(kernel, *data, warmup=warmup, draws=draws, chains=chains)


def conjugate(h):
    def model(y):
        mean = h.normal("mean", 1.0)
        with h.plate("data", len(y)):
            h.sample("y", h.dist.Normal(mean, 1.0), obs=y)

    return model


def standardised(host, mcmc, y, temperature=1.0):
    precision = len(y) + 1
    return (host.draws(mcmc)["mean"] - y.sum() / precision) * np.sqrt(precision / temperature)


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
@pytest.mark.long
def test_each_case_of_the_contract_on_a_run_long_enough_to_show_a_wrong_spread(case):
    pytest.importorskip("numpyro")
    host, data = numpyro_host(), case.data()
    case.check(host.draws(host.fit(case.make(host), *data, draws=4000)), data, least=1000)


@functools.cache
def regression(name):
    """A model, its data, and draws from TunaMH, which its own tests prove exact."""
    host, rng = numpyro_host(), np.random.default_rng(0)
    X, y = FAMILIES["normal"].data(50_000, 4)
    group = rng.choice(12, len(y), p=np.arange(1, 13) ** 2 / 650)
    grouped = X, (rng.logistic(size=len(y)) < X[:, 1] + rng.normal(0, 0.5, 12)[group]) * 1.0, group
    build, *data = {
        "badly scaled": lambda: (FAMILIES["normal"].model, X * [1, 1e-3, 1e3, 1], y),
        "flights": lambda: (
            FAMILIES["logistic"].model,
            *map(datasets.flights().get, ("X", "late")),
        ),
        "centred": lambda: (lambda h: models.pooled_logistic(h, {"group": 12}, True), *grouped),
        "non-centred": lambda: (lambda h: models.pooled_logistic(h, {"group": 12}), *grouped),
    }[name]()
    return build, data, host.draws(host.fit(host.ext.TunaMH(build(host)), *data, draws=3000))


@pytest.mark.parametrize(
    ("name", "host_name", "kernel"),
    [
        *(("badly scaled", "numpyro", kernel) for kernel in UNADJUSTED),
        ("badly scaled", "pyro", "SGLD"),
        ("flights", "numpyro", "SGLD"),
        ("flights", "pyro", "SGHMC"),
        ("centred", "numpyro", "CyclicalSGHMC"),
        ("non-centred", "numpyro", "SGLD"),
        ("non-centred", "numpyro", "AMAGOLD"),
        ("non-centred", "pyro", "SGHMC"),
    ],
)
@pytest.mark.long
def test_defaults_give_the_posterior(name, host_name, kernel):
    for package in ("numpyro", host_name):
        pytest.importorskip(package)
    host, (build, data, reference) = get_host(host_name), regression(name)
    mcmc = fit(host, kernel, build(host), *data, draws=3000 if host_name == "numpyro" else 1000)
    assert host.ext.to_arviz(mcmc).posterior.attrs["batch_size"] <= len(data[0]) / 20
    assert_same_posterior(host.draws(mcmc), reference, UNADJUSTED_BIAS * (kernel != "AMAGOLD"))
    assert (diagnosis := host.ext.diagnose(mcmc)).ok, diagnosis


@pytest.mark.parametrize("kernel", ["SGLD", "SGHMC"])
def test_a_large_model_learns_its_preconditioner_in_warm_up(kernel):
    """1,200 group means, whose rows and noise levels differ a hundredfold."""
    pytest.importorskip("numpyro")
    host, rng = numpyro_host(), np.random.default_rng(0)
    group = np.repeat(np.arange(1200), np.tile([2, 5, 23], 400))
    noise = np.geomspace(0.05, 5, 1200)[group]
    y = rng.normal(size=1200)[group] + noise * rng.normal(size=len(group))

    def model(group, noise, y):
        host.sample("y", host.dist.Normal(host.normal("a", 1.0, 1200)[group], noise), obs=y)

    draws = host.draws(fit(host, kernel, model, group, noise, y, warmup=500, draws=1500))["a"][0]
    precision = 1 + np.bincount(group, noise**-2)
    squares = ((draws - np.bincount(group, y / noise**2) / precision) ** 2 * precision).mean(0)
    for third in np.split(squares, 3):
        assert np.sqrt(third.mean()) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(
    ("temperature", "rows", "batch"), [(0.1, 1000, 100), (1, 20_000, 32), (4, 300, 50)]
)
@pytest.mark.long_with("numpyro")
def test_temperature_scales_the_variance(host, temperature, rows, batch):
    y = np.random.default_rng(0).normal(2, 1, rows)
    mcmc = fit(host, "SGHMC", conjugate(host), y, temperature=temperature, batch_size=batch)
    assert_standard(standardised(host, mcmc, y, temperature), bias=0.03)


def test_a_given_step_size_has_the_papers_meaning_and_bias(host):
    """For a Gaussian, SGLD's variance is known exactly, gradient noise included."""
    y, size, batch = np.random.default_rng(0).normal(2, 1, 1000), 2e-4, 100
    mcmc = fit(host, "SGLD", conjugate(host), y, step_size=size, batch_size=batch, draws=1500)
    hot = (1 + size * len(y) ** 2 * y.var() / batch / 2) / (1 - size * (len(y) + 1) / 2)
    assert hot > 2
    assert_standard(standardised(host, mcmc, y, hot))
    diagnosis = host.ext.diagnose(mcmc)
    assert diagnosis.checks["R-hat"].ok
    assert not diagnosis.checks["configurational temperature"].ok


@pytest.mark.long_with("numpyro")
def test_diagnose_flags_a_step_ten_times_the_default(host):
    data, model = FAMILIES["logistic"].data(20_000, 5), FAMILIES["logistic"].model(host)
    size = host.ext.to_arviz(fit(host, "SGLD", model, *data, draws=1)).posterior.attrs["step_size"]
    options = {"step_size": 10 * size, "preconditioner": "dense", "control_variates": True}
    diagnosis = host.ext.diagnose(
        fit(host, "SGLD", model, *data, draws=300, chains=2, steps_per_draw=3, **options)
    )
    assert diagnosis.checks["R-hat"].ok
    assert not diagnosis.ok
    assert "Lower `step_size`" in str(diagnosis)


def test_three_point_noise_is_as_accurate_as_gaussian(host):
    """1,500 independent skewed latents. Their moments are compared at a step with a small bias."""

    def model():
        host.sample("x", host.dist.Gamma(3.0, 1.0).expand([1500]).to_event(1))

    def errors():
        x = np.log(host.draws(fit(host, "SGLD", model, step_size=0.03, draws=200, warmup=30))["x"])
        offsets = (x - special.digamma(3)) / np.sqrt(special.polygamma(1, 3))
        skew = special.polygamma(2, 3) / special.polygamma(1, 3) ** 1.5
        by_latent = [(offsets**k).mean((0, 1)) - moment for k, moment in enumerate((0, 1, skew), 1)]
        return np.abs(np.mean(by_latent, 1)), np.std(by_latent, 1) / np.sqrt(1500)

    cheap, spread = errors()
    with mock.patch("minibatch_mcmc.kernels.sgmcmc.sampler._CHEAP_NOISE_ABOVE", np.inf):
        gaussian, other_spread = errors()
    assert (cheap != gaussian).all(), "both runs had the same kind of noise"
    assert (cheap < gaussian + MOST_ERRORS * np.hypot(spread, other_spread)).all()
    assert (cheap < 0.12).all()


@pytest.mark.long
def test_a_wall_does_not_throw_the_chain_off():
    """In unconstrained space, the density of `gap` falls as exp(-exp(2u)) on one side."""
    pytest.importorskip("numpyro")
    host = numpyro_host()

    def model(*data):
        if data:
            Regression("numpyro")(*data)
        top = host.sample("top", host.dist.Normal(-5.0, 0.5))
        below = host.sample("below", host.dist.TruncatedNormal(-5.0, 1.0, high=top))
        host.ppl.deterministic("gap", top - below)

    def score(*data):
        kernel = host.ext.SGHMC(model, init_strategy=host.ppl.infer.init_to_median)
        with host.float64():
            mcmc = host.fit(kernel, *(x.astype(float) for x in data), draws=30_000)
        is_tiny = 1.0 * (host.draws(mcmc)["gap"] < 0.01)
        return abs(is_tiny.mean() - chance) / np.sqrt(chance / is_tiny.size)

    tops = stats.norm.ppf(np.arange(0.0005, 1, 0.001), scale=0.5)
    chance = np.mean(1 - special.ndtr(tops - 0.01) / special.ndtr(tops))
    limit = 1.5 * MOST_ERRORS  # the error of independent draws, and these nearly are
    assert score(*CASES["SGHMC"].data()) < limit
    # The worst case: the pilot misses the wall, steps are long, and no jump brings the chain back.
    with (
        mock.patch.multiple(pilot, stiffness=lambda *_: 1.0, searched=lambda _, x, *__: (x, None)),
        mock.patch.multiple(pace, _SGHMC_STEP=1.1, STIFF_STEP=1.1),
    ):
        assert score() < limit
        with mock.patch.object(sampler, "tamed", lambda gradient, *_: gradient):
            assert score() > 3 * MOST_ERRORS


@pytest.mark.long
def test_amagold_on_the_double_well_where_sghmc_is_biased(host):
    model, noise = targets.with_noise(host, targets.double_well, 1), targets.noise_rows(1)
    truth = Quadrature(lambda x: -targets.double_well(x[0]), 1, 801)
    common = {
        "batch_size": 10,
        "steps_per_draw": 10,
        "draws": 20_000,
    }

    def score(kernel, **options):
        x = host.draws(fit(host, kernel, model, noise, **common, **options))["x"][..., 0]
        energies = targets.double_well(x), targets.double_well(truth.grid[0])
        return max(z_score(*energies, truth.weights), truth.worst_z_score(x[..., None]))

    assert score("AMAGOLD", step_size=0.25, friction=0.25) < MOST_ERRORS
    assert score("SGHMC", step_size=0.25**2, friction=0.125) > MOST_ERRORS


@pytest.mark.long_with("numpyro")
def test_amagold_on_a_conjugate_model_needs_its_test(host):
    y = np.random.default_rng(0).normal(2, 1, 1000)

    def values(kernel, draws, **options):
        common = {"batch_size": 100, "steps_per_draw": 8, "draws": draws}
        return standardised(host, fit(host, kernel, conjugate(host), y, **common, **options), y)

    assert_standard(values("AMAGOLD", 3000, step_size=0.005, friction=2.0))
    assert values("SGHMC", 400, step_size=0.005**2, friction=0.02).var() > 3
    with mock.patch.object(
        Target, "log_density_change", lambda _, before, *__: 0 * before[0] + 1e3
    ):
        untested = values("AMAGOLD", 600, step_size=0.005, friction=2.0)
    with pytest.raises(AssertionError, match="the spread is"):
        assert_standard(untested, least=30)


@pytest.mark.parametrize("is_even", [True, False])
@pytest.mark.long
def test_cycles_find_25_gaussians_and_reweighting_gives_their_masses(is_even):
    pytest.importorskip("numpyro")
    host, rng = numpyro_host(), np.random.default_rng(0)
    masses = np.ones(25) if is_even else rng.uniform(1, 4, 25)
    variances = np.full(25, 0.03) if is_even else rng.uniform(0.02, 0.04, 25)
    model = targets.with_noise(host, targets.gaussian_grid(host, masses, variances), 2)
    options = {
        "step_size": 0.09,
        "steps_per_cycle": 1666,
        "draws_per_cycle": 50,
        "exploration": 0.25,
    }
    mcmc = fit(
        host,
        "CyclicalSGLD",
        model,
        targets.noise_rows(2),
        batch_size=10,
        warmup=0,
        draws=1500,
        chains=4,
        **options,
    )
    nearest = np.linalg.norm(
        stacked([host.draws(mcmc)["x"]])[..., None, :] - targets.CENTRES, axis=-1
    ).argmin(-1)
    result = host.ext.reweight(mcmc)
    assert result.ok, result.message
    assert len(result.masses) == len(np.unique(nearest)) == 25
    found = np.bincount(nearest.ravel(), result.weights.ravel())
    assert np.abs(found - masses / masses.sum()).sum() / 2 < 0.05


def test_reweighting_says_when_it_cannot(host):
    def model():
        host.sample("x", host.dist.StudentT(0.5, 0.0, 1.0).expand([3]).to_event(1))

    result = host.ext.reweight(fit(host, "CyclicalSGLD", model, step_size=0.05, draws=40))
    assert not result.ok
    assert "too high" in result.message
