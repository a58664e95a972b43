"""Every way to write a model or to hold its data gives one posterior; bad ones get a clear error."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from tests.cases import READERS, Regression

pytestmark = pytest.mark.parametrize("case", READERS.values(), ids=READERS)
SHORT = {"warmup": 100, "draws": 200}


def _latents(h):
    return h.normal("beta", 10.0, 2), h.sample("scale", h.dist.LogNormal(0.0, 2.0))


@pytest.mark.long_with("TunaMH on few rows", "TunaMH by NUTS")
def test_a_subsampled_plate_and_the_pointwise_log_likelihood(host, case):
    def model(X, y):
        beta, scale = _latents(host)
        with host.plate("data", len(y), subsample_size=32):
            X, y = host.ppl.subsample(X, event_dim=1), host.ppl.subsample(y, event_dim=0)
            host.sample("y", host.dist.Normal(X @ beta, scale), obs=y)

    X, y = case.data()
    mcmc = host.fit(case.make(host, model), X, y, **SHORT)
    draws, idata = host.draws(mcmc), host.ext.to_arviz(mcmc, log_likelihood=True)
    case.check(draws, (X, y))
    expected = stats.norm.logpdf(y, X @ draws["beta"][0, 7], draws["scale"][0, 7])
    np.testing.assert_allclose(idata.log_likelihood.y[0, 7], expected, rtol=1e-4)
    assert idata.observed_data.y.dims == ("data",)


@pytest.mark.long_with("TunaMH on few rows", "TunaMH by NUTS")
def test_no_plate_with_data_centred_in_the_model_closed_over_or_in_a_dict(host, case):
    X, y = case.data()
    shifted = host.place(X + 3)

    def model(*, table):
        beta, scale = _latents(host)
        law = host.dist.Normal((shifted - shifted.mean(0)) @ beta, scale)
        host.sample("y", law.to_event(1), obs=table["y"])

    mcmc = host.mcmc(case.make(host, model), **SHORT)
    column = pd.Series(y.astype(float)).to_numpy() if host.name == "numpyro" else host.place(y)
    host.run(mcmc, 0, table={"y": column})
    case.check(host.draws(mcmc), (X - X.mean(0), y))


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        (0, np.nan, "`X` has the value nan at row 17"),
        (1, np.inf, "`y` has the value inf at row 17"),
    ],
)
def test_data_that_are_not_finite(host, case, column, value, message):
    data = case.data()
    data[column][[17, 40]] = value
    with pytest.raises(ValueError, match=message):
        host.fit(case.make(host), *data)


def test_mismatched_and_empty_data(host, case):
    X, y = case.data()
    with pytest.raises(ValueError, match="lengths do not match"):
        host.fit(case.make(host, Regression(host.name)), X[:-1], y)
    with pytest.raises(ValueError, match="empty"):
        host.fit(case.make(host), X[:0], y[:0])


@pytest.mark.parametrize("family", ["Bernoulli", "Categorical"])
def test_a_label_outside_the_support(host, case, family):
    def model(X, y):
        logits = X * host.normal("beta", 1.0, 2)
        logits = logits.sum(-1) if family == "Bernoulli" else logits
        host.sample("y", getattr(host.dist, family)(logits=logits), obs=y)

    y = np.zeros(case.rows, float if family == "Bernoulli" else int)
    y[23] = 2
    with pytest.raises(ValueError, match=r"site 'y', row 23 is 2"):
        host.fit(case.make(host, model), case.data()[0], y)


def test_a_column_of_outputs_against_a_vector_of_targets(host, case):
    def model(X, y):
        host.sample("y", host.dist.Normal(X @ host.normal("beta", 1.0, 2, 1), 1.0), obs=y)

    with pytest.raises(ValueError, match="pairs every row with every other"):
        host.fit(case.make(host, model), np.ones((300_000, 2)), np.ones(300_000))


def test_a_discrete_latent_is_refused_by_name(host, case):
    def model(y):
        host.sample("y", host.dist.Normal(host.sample("z", host.dist.Bernoulli(0.5)), 1.0), obs=y)

    with pytest.raises(ValueError, match="'z' is discrete"):
        host.fit(case.make(host, model), case.data()[1])


def test_a_bad_option_is_refused_at_construction(host, case):
    for option in ({"step_size": -1.0}, {"steps_per_draw": 0.5}):
        with pytest.raises(ValueError, match=next(iter(option))):
            case.make(host, **option)


@pytest.mark.long_with("TunaMH on few rows", "TunaMH by NUTS")
def test_a_models_annotations_are_never_evaluated(host, case):
    def model(X: OnlyForTypeChecking, y: OnlyForTypeChecking = None):  # noqa: F821
        host.sample("y", host.dist.Normal(X @ host.normal("beta", 5.0, 2), 1.5), obs=y)

    X, y = case.data()
    mcmc = host.fit(case.make(host, model), X, y, warmup=5, draws=10)
    assert host.ext.predict(mcmc, host.place(X[:3])).mean.shape == (3,)
