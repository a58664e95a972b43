"""`baselines.laplace` against least squares, where the data fix only a product of latents."""

import numpy as np
import pytest

from testbed.hosts import get_host

ROWS, DRAWS = 3000, 1000
# The draws' own error in a standard deviation is 2.2% at most, and the approximation may add 5%.
TOLERANCE = 0.15


def data(columns=4):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((ROWS, columns), np.float32)
    return X, (X[:, :4] @ [1, -0.5, 0.3, 0] + rng.normal(0.5, 0.1, ROWS)).astype(np.float32)


def assert_least_squares(host, model, X, y, features, steps=600, prior=0.0):
    """`features(mode)` gives the last layer's inputs. `prior` is its weights' precision."""
    fit = host.ext.baselines.laplace(model, *host.place((X, y)), steps=steps, draws=DRAWS)
    prediction = host.ext.predict(fit, X[:100])
    design = features({name: values[0] for name, values in fit.draws.items()}).astype(float)
    precision = design.T @ design / prediction.noise_std[0] ** 2 + prior * np.eye(design.shape[1])
    expected = np.sqrt(np.vecdot(np.linalg.solve(precision, design[:100].T).T, design[:100]))
    np.testing.assert_allclose(prediction.model_std, expected, rtol=TOLERANCE)
    return fit.draws


def with_ones(columns):
    return np.column_stack([columns, np.ones(len(columns))])


def test_the_last_layer_of_a_users_network_under_the_default_prior(host):
    X, y = data()
    if host.name == "pyro":
        host.ppl.set_rng_seed(0)
        first, last, activation = (
            host.xp.nn.Linear(4, 5),
            host.xp.nn.Linear(5, 1),
            host.xp.nn.Tanh(),
        )
        network = host.xp.nn.Sequential(first, activation, last)
        first.requires_grad_(False)
    else:
        nnx = pytest.importorskip("flax.nnx")
        rngs, activation = nnx.Rngs(0), nnx.tanh
        first = nnx.Linear(4, 5, rngs=rngs)
        network = nnx.Sequential(first, activation, nnx.Linear(5, 1, rngs=rngs))
    features = with_ones(np.asarray(activation(first(host.place(X)))))
    model = host.ext.zoo.BNN(network=network, last_layer=True)
    draws = assert_least_squares(host, model, X, y, lambda _: features)
    assert np.log(draws["noise"]).std() == pytest.approx((2 * ROWS) ** -0.5, rel=TOLERANCE)


def test_group_effects_that_are_a_scale_times_standard_normals(host):
    def model(group, y=None):
        scale = host.sample("scale", host.dist.HalfNormal(2.0))
        mean = host.normal("level", 5.0) + scale * host.normal("z", 1.0, 6)[group]
        host.sample("y", host.dist.Normal(mean, 0.1), obs=y)

    group = np.arange(ROWS) % 6
    y = np.random.default_rng(0).normal(group - 2.0, 0.1)
    draws = assert_least_squares(host, model, group, y, lambda _: np.eye(6)[group])
    assert draws["level"].std() > 0.3, "only a factor of the product is held"


def test_a_last_layer_that_is_a_vector_and_is_drawn_first(host):
    def model(X, y=None):
        bias, last = host.normal("bias", 3.0), host.normal("last", 1.0, 6)
        hidden = host.xp.tanh(
            host.xp.tanh(X @ host.normal("a", 1.0, 4, 6)) @ host.normal("b", 1.0, 6, 6)
        )
        host.sample("y", host.dist.Normal(hidden @ last + bias, 0.1), obs=y)

    def features(mode):
        return with_ones(np.tanh(np.tanh(X @ mode["a"]) @ mode["b"]))

    X, y = data()
    assert_least_squares(host, model, X, y, features, steps=300, prior=1.0)


def test_a_wide_layer_under_the_default_prior():
    pytest.importorskip("numpyro")
    host, (X, y) = get_host("numpyro"), data(300)
    assert_least_squares(host, host.ext.zoo.BNN(()), X, y, lambda _: with_ones(X), steps=2000)


@pytest.mark.parametrize("seed", range(3))
def test_a_process_predicts_as_it_does_with_its_hyperparameters_fixed(seed):
    pytest.importorskip("pyro")
    host, x = get_host("pyro"), data()[0][:, 0]
    y = np.random.default_rng(0).normal(np.sin(2 * x), 0.1)

    def fitted(**fixed):
        model = host.ext.zoo.GP(basis=20, **fixed)
        fit = host.ext.baselines.laplace(
            model, *host.place((x, y)), steps=200, draws=DRAWS, seed=seed
        )
        return fit.draws, host.ext.predict(fit, x[:100]).model_std

    draws, found = fitted()
    _, expected = fitted(**{k: float(np.median(draws[k])) for k in ("length_scale", "amplitude")})
    np.testing.assert_allclose(found, expected, rtol=TOLERANCE)


def test_a_skewed_site_is_not_held(host):
    """The rare category is separated, which no normal fits. It keeps the spread of its curvature."""

    def model(rare, y=None):
        logits = host.normal("level", 2.0) + host.normal("effect", 10.0) * rare
        host.sample("y", host.dist.Bernoulli(logits=logits), obs=y)

    rare = 1.0 * (np.arange(1000) < 5)
    y = np.maximum(rare, np.arange(1000) % 2)
    draws = host.ext.baselines.laplace(model, *host.place((rare, y)), steps=300, draws=DRAWS).draws
    assert draws["effect"].std() > 2
    assert draws["level"].std() == pytest.approx(2 / 995**0.5, rel=TOLERANCE)
