"""Gaussian processes, against scikit-learn's closed form and against quadrature."""

import numpy as np
import pytest
from scipy import special, stats
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

from minibatch_mcmc.zoo.covariance import Covariance
from minibatch_mcmc.zoo.units import some_rows
from testbed.targets import wave_with_a_gap
from tests.truth import MOST_ERRORS, Quadrature

KERNELS = {
    "rbf": kernels.RBF([0.7, 1.3]),
    "matern12": kernels.Matern([0.7, 1.3], nu=0.5),
    "matern32": kernels.Matern([0.7, 1.3], nu=1.5),
    "matern52": kernels.Matern([0.7, 1.3], nu=2.5),
    "periodic": kernels.ExpSineSquared(0.7, 1.9),
}
FIXED = {"length_scale": 0.5, "amplitude": 1.5, "standardise": False}


def curve(rows, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-3, 3, (rows, 1))
    return X, np.sin(3 * X[:, 0]) + rng.normal(0, 0.5, rows)


def closed_form(X, y, noise=0.5):
    kernel = 1.5**2 * kernels.RBF(0.5)
    return GaussianProcessRegressor(kernel, alpha=noise**2, optimizer=None).fit(X, y)


@pytest.mark.parametrize("name", KERNELS)
def test_kernels_and_their_bases_are_right(host, name):
    inputs, primitives = 1 if name == "periodic" else 2, host.ext.zoo.GP.host
    X = np.random.default_rng(0).uniform(-1, 1, (12, inputs))
    lengths, periods, span = (
        np.array([0.7, 1.3])[:inputs],
        np.array([1.9]),
        np.array([[0.0], [4.0]]),
    )
    covariance = Covariance(primitives, name, *host.place((lengths, periods)))
    np.testing.assert_allclose(covariance(*host.place((X, X))), KERNELS[name](X), atol=1e-5)
    features, scales = map(
        np.asarray, covariance.basis(*host.place((X, span.repeat(inputs, 1))), 90)
    )
    tolerance = {"matern12": 0.06, "matern32": 0.003}.get(name, 0.001)
    np.testing.assert_allclose(features * scales**2 @ features.T, KERNELS[name](X), atol=tolerance)


@pytest.mark.long
def test_the_exact_process_matches_the_closed_form_despite_repeated_inputs(host):
    (X, y), new = curve(40), np.linspace(-5, 5, 3000)[:, None]
    X[:10] = X[10:20]
    mcmc = host.fit(host.ext.AMAGOLD(host.ext.zoo.GP(**FIXED)), X, y, warmup=100, draws=1500)
    gram = closed_form(X, y).kernel_(X)

    def log_density(points):
        likelihood = [
            stats.multivariate_normal(cov=gram + np.exp(2 * x) * np.eye(40)).logpdf(y)
            for x in points[0]
        ]
        return likelihood + stats.norm(-1.5, 1.5).logpdf(points[0])

    noises = host.draws(mcmc)["noise"]
    assert Quadrature(log_density, 1).worst_z_score(np.log(noises)[..., None]) < MOST_ERRORS
    means, deviations = np.swapaxes(
        [closed_form(X, y, x).predict(new, True) for x in noises[0]], 0, 1
    )
    prediction = host.ext.predict(mcmc, new)
    np.testing.assert_allclose(prediction.mean, means.mean(0), atol=2e-3)
    np.testing.assert_allclose(
        prediction.model_std**2, means.var(0) + (deviations**2).mean(0), atol=2e-3
    )
    np.testing.assert_allclose(prediction.noise_std**2, np.mean(noises**2), rtol=1e-3)


@pytest.mark.parametrize("form", ["basis", "inducing"])
@pytest.mark.long
def test_sparse_forms_approach_the_closed_form(host, form):
    (X, y), new, errors = curve(2500), np.append(np.linspace(-2.9, 2.9, 30), 20)[:, None], []
    mean, deviation = closed_form(X, y).predict(new, return_std=True)
    for count in (7, 32):
        model = host.ext.zoo.GP(**{form: count}, noise=0.5, **FIXED)
        prediction = host.ext.predict(host.fit(host.ext.TunaMH(model), X, y, draws=2000), new)
        errors.append(np.abs((prediction.mean - mean) / deviation).max())
    assert errors[0] > 3
    assert errors[1] < 0.15  # 2,000 draws have an error of 0.025
    np.testing.assert_allclose(prediction.model_std, deviation, rtol=0.1)


@pytest.mark.parametrize("likelihood", ["bernoulli", "poisson"])
@pytest.mark.long_with("numpyro")
def test_basis_functions_take_the_fast_path_and_find_the_curve(host, likelihood):
    rng, (X, _) = np.random.default_rng(1), curve(40_000)
    link = special.expit if likelihood == "bernoulli" else np.exp
    mean = link(np.sin(2 * X[:, 0]))
    y = rng.binomial(1, mean) if likelihood == "bernoulli" else rng.poisson(mean)
    model = host.ext.zoo.GP("matern52", likelihood, basis=16)
    mcmc = host.fit(host.ext.TunaMH(model), X, y, warmup=50, draws=150)
    assert host.ext.to_arviz(mcmc).sample_stats.rows_read.mean() < 8000
    prediction = host.ext.predict(mcmc, X[:300])
    assert 0.3 < np.std((prediction.mean - mean[:300]) / prediction.model_std) < 2


@pytest.mark.long
def test_a_deep_kernel_fits_raw_data(host):
    model, (X, y) = host.ext.zoo.DeepKernelGP((16,), inducing=16), wave_with_a_gap(1000, seed=1)
    mcmc = host.fit(host.ext.SGHMC(model), *wave_with_a_gap(600), warmup=80, draws=30)
    scores = host.ext.predict(mcmc, X).scores(y)
    assert scores["rmse"] < 7
    assert 0.85 < scores["coverage"] < 0.97


def test_too_many_rows_for_an_exact_process_are_refused(host):
    with pytest.raises(ValueError, match="100,000 rows would take too long"):
        host.fit(host.ext.AMAGOLD(host.ext.zoo.GP()), *curve(100_000))


@pytest.mark.parametrize("host", ["pyro"], indirect=True)
@pytest.mark.parametrize("kernel", ["TunaMH", "AMAGOLD"])
@pytest.mark.filterwarnings("ignore::minibatch_mcmc.errors.FullDataWarning")
@pytest.mark.long
def test_pyros_own_process_runs_as_it_is(host, kernel):
    from pyro.contrib import gp

    X, y = curve(30)
    with host.ppl.get_param_store().scope():
        rbf = gp.kernels.RBF(1)
        rbf.lengthscale = host.ppl.nn.PyroSample(host.dist.LogNormal(0.0, 1.0))
        process = gp.models.GPRegression(*host.place((X, y)), rbf, host.xp.tensor(0.25))
        mcmc = host.fit(getattr(host.ext, kernel)(process.model), warmup=100, draws=1000)

    def log_density(points):
        grams = (kernels.RBF(np.exp(x))(X) + 0.25 * np.eye(30) for x in points[0])
        return [stats.multivariate_normal(cov=gram).logpdf(y) for gram in grams] - points[
            0
        ] ** 2 / 2

    draws = np.log(host.draws(mcmc)["kernel.lengthscale"])
    assert Quadrature(log_density, 1).worst_z_score(draws.reshape(1, -1, 1)) < MOST_ERRORS


def with_rare_rows(values, rare):
    """Twenty of them, at places that the sample of rows does not hit."""
    hit = some_rows(np.arange(len(values)))
    values[np.setdiff1d(np.arange(1000), hit)[:20]] = rare
    return values


@pytest.mark.parametrize("form", ["basis", "inducing"])
@pytest.mark.long_with("numpyro")
def test_a_few_rows_far_from_the_others_are_fitted(host, form):
    X, y = curve(20_000)
    X, y = with_rare_rows(X, 8.0), with_rare_rows(y, 3.0)
    model = host.ext.zoo.GP(**{form: 40}, noise=0.5, **FIXED)
    mcmc = host.fit(host.ext.TunaMH(model), X, y, warmup=20, draws=300)
    prediction = host.ext.predict(mcmc, np.array([[8.0], [20.0]]))
    precision = 20 / 0.5**2 + 1 / 1.5**2  # no other row is near enough to matter
    np.testing.assert_allclose(prediction.mean, [3 * 20 / 0.5**2 / precision, 0], atol=0.05)
    np.testing.assert_allclose(prediction.model_std, [precision**-0.5, 1.5], rtol=0.2)


def test_rare_rows_set_units_and_get_an_inducing_point_even_between_the_others(host):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.choice([-5, 5], 20_000) + rng.random(20_000), np.zeros(20_000)])
    y = with_rare_rows(np.zeros(20_000), 1e6)

    def remembered(X):
        model = host.ext.zoo.GP(inducing=8)
        traced = host.ext.tracing.bound_model.BoundModel(model, (host.place((X, y)), {})).traced
        sites = traced.constrained_sites()(host.array(np.zeros(traced.layout.size)))
        return {name: np.asarray(value) for name, value in sites.items()}

    sites = remembered(with_rare_rows(X.copy(), [5, 1e-6]))
    np.testing.assert_allclose([sites["X_units"][1, 1], sites["y_units"][1]], [1e-7, 1e5], 1e-5)
    assert 0 in remembered(with_rare_rows(X, 0))["inducing_points"][:, 0]


@pytest.mark.long_with("numpyro")
def test_rows_beyond_the_box_of_the_reference_data_are_refused(host):
    X, y = curve(2500)
    model, X = host.ext.zoo.GP(basis=8, standardise=(X[:100].copy(), y[:100])), X.copy()
    fit = host.ext.baselines.map_estimate(model, *host.place((X, y)), steps=5)
    X[123] = 8
    assert np.isfinite(host.ext.predict(fit, X).std).all()
    with pytest.raises(ValueError, match="value 8 at row 123, far outside"):
        host.fit(host.ext.TunaMH(model), X, y)
