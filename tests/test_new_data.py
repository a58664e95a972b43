"""What `predict` and `to_arviz` make of names, and of arguments that cannot be meant."""

import numpy as np
import pandas as pd
import pytest

from minibatch_mcmc.results.fit import Fit
from tests.cases import Regression

SLOPES = np.array([3.0, -2.0, 0.0])


def table(rows):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.standard_normal((rows, 3), np.float32), columns=["a", "b", "c"])
    return X, (X.to_numpy() @ SLOPES + rng.normal(0, 0.1, rows)).astype(np.float32)


def at_draws(host, model, *data, **draws):
    """A fit whose draws are given, so that its predictions are known exactly."""
    bound = host.ext.tracing.bound_model.BoundModel(model, (data, {}))
    return Fit(bound, {name: np.float32(values) for name, values in draws.items()})


@pytest.mark.long_with("numpyro")
def test_a_zoo_model_matches_columns_by_name(host):
    (X, y), zoo = table(3000), host.ext.zoo
    mcmc = host.fit(host.ext.TunaMH(zoo.BNN((), prior="normal")), X, y, warmup=20, draws=50)
    expected = host.ext.predict(mcmc, X.to_numpy()).mean
    assert np.std(expected - y) < 0.11
    for new in (X[["c", "a", "b"]], X.assign(name="x").iloc[:, ::-1], X[["b", "a", "c"]][:9]):
        np.testing.assert_allclose(
            host.ext.predict(mcmc, new).mean, expected[: len(new)], atol=1e-5
        )
    assert host.ext.diagnose(mcmc, X[["c", "a", "b"]], y).scores["rmse"] < 0.11
    with pytest.raises(ValueError, match=r"`X` lacks the training data's columns \['b'\]"):
        host.ext.predict(mcmc, X.rename(columns={"b": "B"}))
    with pytest.raises(ValueError, match="'a' is repeated"):
        host.ext.predict(mcmc, X[["a", "b", "c", "a"]])
    with pytest.raises(ValueError, match=r"`standardise` have \['c', 'b', 'a'\]"):
        host.fit(host.ext.SGLD(zoo.BNN(standardise=(X[["c", "b", "a"]], y))), X, y)


@pytest.mark.parametrize("rows", [20, 3000])
def test_a_users_model_gets_its_frame_with_the_trained_columns_and_categories(host, rows):
    def model(data):
        frame = data["frame"]
        X, group = frame.iloc[:, :3].to_numpy(copy=True), frame["group"].cat.codes.to_numpy(int)
        mean = host.array(X) @ host.normal("beta", 5.0, 3) + host.normal("level", 5.0, 3)[group]
        y = host.array(frame["y"].to_numpy(copy=True)) if "y" in frame else None
        host.sample("y", host.dist.Normal(mean, 1.0), obs=y)

    (X, y), names = table(rows + 3), np.resize(["u", "v", "w"], rows + 3)
    frame = X.assign(group=pd.Categorical(names), y=y)
    fit = at_draws(host, model, {"frame": frame}, beta=[SLOPES] * 2, level=[[10, 20, 30]] * 2)
    names = np.resize(["w", "v"], rows)
    new = X[:rows].assign(group=pd.Categorical(names)).iloc[:, ::-1]
    expected = X[:rows] @ SLOPES + np.resize([30, 20], rows)
    np.testing.assert_allclose(host.ext.predict(fit, {"frame": new}).mean, expected, atol=1e-4)
    assert list(new["group"].cat.categories) == ["v", "w"], "the user's frame is left as it was"
    with pytest.raises(ValueError, match=r"'group' of .* has the categories \['z'\]"):
        host.ext.predict(fit, {"frame": new.assign(group=pd.Categorical(["z"] * rows))})


def test_observed_columns_are_matched_too(host):
    def model(x, Y=None):
        mean = host.array(x)[:, None] * host.normal("beta", 5.0, 3)
        obs = None if Y is None else host.array(Y.to_numpy(copy=True))
        host.sample("Y", host.dist.Normal(mean, 1.0), obs=obs)

    x = np.linspace(-1, 1, 20, dtype=np.float32)
    Y = pd.DataFrame(np.float32(x[:, None] * SLOPES), columns=["a", "b", "c"])
    prediction = host.ext.predict(at_draws(host, model, x, Y, beta=[SLOPES] * 2), x)
    assert prediction.scores(Y[["b", "c", "a"]])["rmse"] < 1e-5
    assert prediction.quantiles(0.5).shape == (20, 3)


def test_levels_masses_and_counts_that_cannot_be_are_refused(host):
    def model(x, y=None):
        host.sample("y", host.dist.Poisson(host.xp.exp(host.normal("b") * x)), obs=y)

    x = np.ones(4)
    prediction = host.ext.predict(at_draws(host, model, *host.place((x, x)), b=[0.0, 1.0]), x)
    for levels in ([-0.1, 5, 95], [0.5, 1.01], [np.nan], [[0.5]], ["0.5"], [None]):
        with pytest.raises(ValueError, match="`levels` must list numbers from 0 to 1"):
            prediction.quantiles(levels)
    for mass in (90, 0, -0.5, np.nan, None):
        with pytest.raises(ValueError, match="`mass` must"):
            prediction.interval(mass)
    for count in (0.5, -1.0):
        with pytest.raises(ValueError, match=f"impossible value {count} at row 2"):
            prediction.log_prob([1, 1, count, 1])


@pytest.mark.parametrize("label", [0.5, -0.5, np.nan, np.inf])
def test_labels_that_are_not_whole_are_refused(host, label):
    model, (X, _) = host.ext.zoo.BNN((), "categorical", classes=3), table(60)
    y = np.where(np.arange(60) == 7, label, np.arange(60) % 3)
    with pytest.raises(ValueError, match=f"value {label} at row 7"):
        host.fit(host.ext.SGLD(model), X.to_numpy(copy=True), y)


@pytest.mark.long_with("numpyro")
def test_no_site_is_lost_to_the_name_of_an_axis(host):
    def model(X, y):
        Regression(host.name)(X, y)
        for name in ("chain", "chain_", "beta_dim_0", "kind"):
            host.normal(name)
        with host.plate("draw", 3):
            host.normal("rows_read"), host.normal("effect")
        host.normal("weights", 1.0, 2)

    X, y = table(2500)
    mcmc = host.fit(host.ext.TunaMH(model), X.to_numpy()[:, :2].copy(), y, warmup=5, draws=20)
    naming = {"dims": {"weights": ["kind"]}, "coords": {"kind": ["p", "q"]}}
    idata = host.ext.to_arviz(mcmc, log_likelihood=True, **naming)
    for name, values in host.draws(mcmc).items():
        np.testing.assert_array_equal(
            idata.posterior["chain__" if name == "chain" else name], values
        )
    assert idata.posterior["effect"].dims == ("chain", "draw", "draw_")
    assert idata.posterior["weights"].sel(kind_="q").shape == (1, 20)
    assert idata.sample_stats["rows_read"].shape == (1, 20)
