"""`predict`, the baselines and the report."""

import re

import arviz
import numpy as np
import pytest
from scipy import special, stats

from minibatch_mcmc.results.prediction import scores
from testbed.targets import wave_with_a_gap
from tests.cases import CONTINUOUS, Regression
from tests.test_zoo_networks import blobs

CASE = CONTINUOUS["TunaMH"]


def test_a_subsampled_model_predicts_every_new_row_as_the_mixture_of_its_draws(host):
    mcmc = host.fit(host.ext.TunaMH(Regression(host.name, 100)), *CASE.data(), draws=1101)
    X, y = (x[:5001] for x in CASE.data(seed=1))
    X = X * 100  # far out, where the model's spread matters
    draws, prediction = host.draws(mcmc), host.ext.predict(mcmc, X, y)
    parts = stats.norm(draws["beta"][0].astype(float) @ X.T, draws["scale"].T)
    np.testing.assert_allclose(prediction.mean, parts.mean().mean(0), atol=1e-3)
    np.testing.assert_allclose(prediction.model_std, parts.mean().std(0), rtol=1e-3)
    np.testing.assert_allclose(prediction.noise_std**2, parts.var().mean(0), rtol=1e-4)
    y = prediction.mean + 1
    expected = special.logsumexp(parts.logpdf(y), 0) - np.log(1101)
    np.testing.assert_allclose(prediction.log_prob(y), expected, atol=1e-3)
    for end, level in zip(prediction.interval(0.8), (0.1, 0.9), strict=True):
        np.testing.assert_allclose(parts.cdf(end).mean(0), level, atol=0.025)
    with pytest.raises(ValueError, match="shape"):
        prediction.log_prob(y[:, None])
    with pytest.raises(ValueError, match="no class probabilities"):
        _ = prediction.probabilities


def test_a_model_whose_rows_mix_is_not_split_and_counts_get_intervals(host):
    def model(x, counts=None):
        rate = host.xp.exp(host.normal("level") + host.normal("slope") * (x - x.mean()))
        host.sample("seen", host.dist.Poisson(rate), obs=counts)

    x = np.linspace(0, 3, 5000)
    counts = np.random.default_rng(0).poisson(np.exp(1 + x - 1.5)) * 1.0
    mcmc = host.fit(host.ext.TunaMH(model), x, counts, draws=100)
    prediction = host.ext.predict(mcmc, x)
    np.testing.assert_allclose(prediction.mean, np.exp(1 + x - 1.5), rtol=0.08)
    assert np.abs(prediction.interval(0.9)[1] - stats.poisson(prediction.mean).ppf(0.95)).max() <= 1


def test_a_model_may_read_its_groups_in_python_and_an_unseen_group_is_an_error(host):
    def model(group, y=None):
        host.sample(
            "y", host.dist.Normal(host.normal("mean", 9.0, int(group.max()) + 1)[group], 1), obs=y
        )

    group = np.arange(6000) % 3
    mcmc, data = host.mcmc(host.ext.TunaMH(model), draws=50), (group, 2.0 * group)
    host.run(mcmc, 0, *host.place(data) if host.name == "pyro" else data)
    np.testing.assert_allclose(host.ext.predict(mcmc, group).mean, 2 * group, atol=0.05)
    with pytest.raises(
        (IndexError, ValueError), match=r"(index|entry) 3 (is out of bounds|of an array)"
    ):
        host.ext.predict(mcmc, group[:5] + 1)


def test_calibration_error_weighs_each_bin_by_its_rows():
    probabilities = np.array([[0.9, 0.1]] * 10 + [[0.38, 0.62]] * 30 + [[1.0, 0.0]] * 10)
    y = np.array([0] * 7 + [1] * 3 + [1] * 30 + [0] * 10)
    found = scores.of_classes(probabilities, y)
    assert found == pytest.approx({"accuracy": 0.94, "calibration_error": (2 + 11.4) / 50})


def test_leave_one_out_agrees_with_its_closed_form(host):
    X, y = CASE.data()
    mcmc = host.fit(host.ext.TunaMH(Regression(host.name)), X[:2000], y[:2000], draws=500)
    loo = arviz.loo(host.ext.to_arviz(mcmc, log_likelihood=True))
    X, y = X[:2000].astype(float), y[:2000]
    leverage = np.vecdot(X @ np.linalg.inv(X.T @ X), X)
    residuals = (y - X @ np.linalg.lstsq(X, y)[0]) / (1 - leverage)
    expected = stats.norm(0, residuals.std()).logpdf(residuals).sum() - 1  # less 1 for the scale
    assert (loo.elpd if hasattr(loo, "elpd") else loo.elpd_loo) == pytest.approx(expected, abs=1)


@pytest.mark.long_with("numpyro")
def test_gaussian_baselines_find_a_gaussian_posterior_far_from_zero(host):
    X, y = CASE.data()
    data, model, baselines = (
        host.place((X, y + 30 * X[:, 0])),
        Regression(host.name),
        host.ext.baselines,
    )
    for method, case in [(baselines.laplace, CASE), (baselines.mean_field, CONTINUOUS["SGLD"])]:
        fit = method(model, *data, steps=600, draws=600)
        case.check({name: x[None] for name, x in fit.draws.items()}, data, least=500)
    mode = baselines.map_estimate(model, *data, steps=300).draws["beta"][0]
    np.testing.assert_allclose(mode, np.linalg.lstsq(*map(np.asarray, data))[0], atol=0.003)
    with pytest.raises(ValueError, match="hidden layer"):
        baselines.mc_dropout(model, *data)


@pytest.mark.parametrize("method", ["deep_ensemble", "snapshot_ensemble", "mc_dropout", "laplace"])
@pytest.mark.long
def test_network_baselines_learn_and_their_draws_differ(host, method):
    model, (X, y) = host.ext.zoo.BNN((16,), "categorical"), blobs(500, seed=1)
    fit = getattr(host.ext.baselines, method)(model, *host.place(blobs(1000)), steps=500)
    prediction = host.ext.predict(fit, X)
    assert prediction.scores(y)["accuracy"] > 0.92
    np.testing.assert_allclose(prediction.probabilities.sum(1), 1, atol=1e-5)
    assert 1e-4 < prediction.model_std.mean() < 0.2


def test_the_report_is_one_page_and_names_stay_text(host, tmp_path):
    name = "<script>alert(1)</script> $a_{"

    def model(X, y=None):
        mean = 500 + X[:, 0] * 0
        host.sample("y", host.dist.Normal(mean + host.normal(name, 50.0), 30.0), obs=y)

    mcmc = host.fit(host.ext.CyclicalSGLD(model), *wave_with_a_gap(2000), warmup=20, draws=100)
    diagnosis = host.ext.diagnose(mcmc, *wave_with_a_gap(300, seed=1))
    diagnosis.save(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "<script" not in page
    assert "&lt;script&gt;" in page
    titles = ["Calibration", "Traces", "Ranks", "Rows read", "Step-size cycle"]
    assert re.findall(r'<img alt="(.*?)" src="data:image/png', page) == titles
    assert page.count("src=") == len(titles)
    assert diagnosis.scores["coverage"] > 0.85
    with pytest.raises(ValueError, match="observed values"):
        host.ext.diagnose(mcmc, wave_with_a_gap(300)[0])


def test_an_unseen_group_in_a_column_of_floats_is_refused(host):
    def model(X, y=None):
        group = X[:, 0].astype(int) if host.name == "numpyro" else X[:, 0].long()
        host.sample("y", host.dist.Normal(host.normal("a", 1.0, 3)[group], 1.0), obs=y)

    X = np.arange(3000.0)[:, None] % 3
    mcmc = host.fit(host.ext.TunaMH(model), X, X[:, 0], warmup=0, draws=10)
    with pytest.raises((ValueError, IndexError), match="3"):
        host.ext.predict(mcmc, host.place(np.array([[0.0], [1.0], [3.0]]))).mean.sum()
