"""Networks from the zoo, and users' own."""

import numpy as np
import pytest
from scipy import stats

from testbed.targets import wave_with_a_gap
from tests.cases import assert_standard
from tests.truth import stacked

QUICK = {"warmup": 10, "draws": 10}


def blobs(rows, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.integers(3, size=rows)
    return (3 * np.eye(4)[y] + rng.standard_normal((rows, 4))).astype(np.float32), y


@pytest.mark.long
def test_raw_data_give_intervals_that_cover_and_widen_away_from_the_data(host):
    model, (X, y) = host.ext.zoo.BNN(), wave_with_a_gap(1500, seed=1)
    mcmc = host.fit(host.ext.CyclicalSGHMC(model), *wave_with_a_gap(600), warmup=100, draws=60)
    scores = host.ext.predict(mcmc, X).scores(y)
    assert 0.85 < scores["coverage"] < 0.95
    assert scores["rmse"] < 6
    near, far = host.ext.predict(mcmc, np.float32([106, 125])).model_std
    assert far > 5 * near

    # The draws carry the units, so a model that never saw the data predicts the same.
    simulated = host.predictive(host.ext.zoo.BNN(), mcmc.get_samples(), host.place(X[:200]))
    assert np.std(np.asarray(simulated).mean(0).ravel() - y[:200]) < 6
    assert "X_units" in host.ext.to_arviz(mcmc).constant_data

    diagnosis = host.ext.diagnose(mcmc)
    assert "prediction for row" in diagnosis.checks["R-hat"].finding


@pytest.mark.long_with("numpyro")
def test_noise_can_depend_on_the_input(host):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 1, 2000)
    model = host.ext.zoo.BNN((16,), "heteroscedastic", activation="tanh")
    mcmc = host.fit(host.ext.SGHMC(model), x, rng.normal(x, 0.1 + x), warmup=50, draws=30)
    noise = host.ext.predict(mcmc, np.array([0.1, 0.9])).noise_std
    np.testing.assert_allclose(noise, [0.2, 1.0], rtol=0.2)


def test_with_no_hidden_layer_it_is_the_conjugate_regression(host):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((3000, 8))
    y = X.sum(1) + rng.normal(0, 30, 3000)
    model = host.ext.zoo.BNN((), prior="normal", noise=30.0, standardise=False)
    draws = host.draws(host.fit(host.ext.TunaMH(model), X, y))
    design = np.column_stack([X, np.ones(len(X))])
    covariance = np.linalg.inv(design.T @ design / 900 + np.diag([8 / 2] * 8 + [1]))
    mean = covariance @ design.T @ y / 900
    weights = stacked([draws["layer0.weight"], draws["layer0.bias"]])
    assert_standard((weights - mean) @ np.linalg.cholesky(np.linalg.inv(covariance)))


@pytest.mark.parametrize("prior", ["normal", "laplace", "student-t"])
@pytest.mark.long_with("numpyro")
def test_priors_are_scaled_by_fan_in(host, prior):
    model, X = host.ext.zoo.BNN((400,), prior=prior, prior_scale=3.0), np.ones((5, 200))
    predictive = host.ppl.infer.Predictive(model, num_samples=1)
    draws = predictive(*[host.key(0)] if host.name == "numpyro" else [], host.place(X))
    family = {"normal": stats.norm(), "laplace": stats.laplace(), "student-t": stats.t(4)}[prior]
    weights = np.asarray(draws["layer0.weight"]).ravel() / (3 * (2 / 200) ** 0.5) * family.std()
    assert stats.kstest(weights, family.cdf).pvalue > 1e-5


@pytest.mark.long
def test_the_hosts_nuts_and_svi_take_it(host):
    model, data = host.ext.zoo.BNN((3,), "categorical"), blobs(60)
    mcmc = host.fit(host.nuts(model, max_tree_depth=4), *data, warmup=40, draws=20)
    assert host.ext.predict(mcmc, data[0]).scores(data[1])["accuracy"] > 0.85

    infer, data = host.ppl.infer, host.place(data)
    guide = infer.autoguide.AutoNormal(model)
    if host.name == "numpyro":
        svi = infer.SVI(model, guide, host.ppl.optim.Adam(0.05), infer.Trace_ELBO())
        losses = svi.run(host.key(0), 150, *data, progress_bar=False).losses
    else:
        svi = infer.SVI(model, guide, host.ppl.optim.Adam({"lr": 0.05}), infer.Trace_ELBO())
        with host.ppl.get_param_store().scope():
            losses = [svi.step(*data) for _ in range(150)]
    assert np.mean(losses[-20:]) < 0.7 * np.mean(losses[:5])


def own_networks(host, middle):
    """Layers are named against their order of use."""
    if host.name == "pyro":
        nn = host.xp.nn

        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.a_last, self.z_first = nn.Linear(16, 3), nn.Sequential(nn.Linear(4, 16))
                self.middle = {"batch": nn.BatchNorm1d(16), "layer": nn.LayerNorm(16)}[middle]
                self.drop = nn.Dropout(0.5)

            def forward(self, x):
                return self.a_last(self.drop(self.middle(self.z_first(x)).relu()))

        host.ppl.set_rng_seed(0)
        return [Net()]
    from flax import linen, nnx

    class NNX(nnx.Module):
        def __init__(self, rngs):
            self.a_last, self.z_first = nnx.Linear(16, 3, rngs=rngs), nnx.Linear(4, 16, rngs=rngs)
            self.middle = {"batch": nnx.BatchNorm, "layer": nnx.LayerNorm}[middle](16, rngs=rngs)
            self.drop = nnx.Dropout(0.5, rngs=rngs)

        def __call__(self, x):
            return self.a_last(self.drop(nnx.relu(self.middle(self.z_first(x)))))

    class Linen(linen.Module):
        @linen.compact
        def __call__(self, x):
            norm = linen.BatchNorm(True, name="middle") if middle == "batch" else linen.LayerNorm()
            x = linen.relu(norm(linen.Dense(16, name="z_first")(x)))
            return linen.Dense(3, name="a_last")(linen.Dropout(0.5, deterministic=False)(x))

    return [NNX(nnx.Rngs(0)), Linen().bind(Linen().init(host.key(0), np.ones((1, 4))))]


@pytest.mark.long
def test_every_weight_of_a_users_network_moves(host):
    for network in own_networks(host, "layer"):
        model = host.ext.zoo.BNN(network=network, likelihood="categorical", prior="normal")
        mcmc = host.fit(host.ext.SGHMC(model), *blobs(1000), **QUICK)
        assert sum((x.std(1) > 0).sum() for x in host.draws(mcmc).values()) == 16 * (5 + 2 + 3) + 3
        X, y = blobs(500, seed=1)
        assert host.ext.predict(mcmc, X).scores(y)["accuracy"] > 0.9


@pytest.mark.long_with("numpyro")
def test_batch_norm_is_refused_by_name_unless_only_the_last_layer_is_sampled(host):
    BNN, data = host.ext.zoo.BNN, blobs(1000)
    for network in own_networks(host, "batch"):
        with pytest.raises(ValueError, match="'middle' is a batch norm"):
            host.fit(host.ext.SGHMC(BNN(network=network, likelihood="categorical")), *data)
        model = BNN(network=network, likelihood="categorical", last_layer=True, prior="normal")
        mcmc = host.fit(host.ext.SGHMC(model, step_size=1e-4), *data, warmup=50, draws=10)
        assert {name.split(".")[0] for name in host.draws(mcmc)} == {"a_last"}
        prediction = host.ext.predict(mcmc, data[0])
        assert prediction.scores(data[1])["accuracy"] > 0.85
        np.testing.assert_allclose(
            host.ext.predict(mcmc, data[0][:1]).mean, prediction.mean[:1], atol=1e-5
        )


def test_bad_input_is_named(host):
    zoo, (X, y) = host.ext.zoo, wave_with_a_gap(600)
    for options, cause in [
        ({"hidden": 50}, "hidden"),
        ({"likelihood": "gaussian"}, "likelihood"),
        ({"last_layer": True}, "trained"),
        ({"network": print}, "network"),
        ({"noise": -1}, "noise"),
    ]:
        with pytest.raises((TypeError, ValueError), match=cause):
            zoo.BNN(**options)
    with pytest.raises(ValueError, match="one value for each of the 600 rows"):
        host.fit(host.ext.SGLD(zoo.BNN()), X, y[:, None])
    X[0] = np.nan
    with pytest.raises(ValueError, match="`X` has the value nan at row 0"):
        host.fit(host.ext.SGLD(zoo.BNN()), X, y)
