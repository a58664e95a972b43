"""Schedules, recovery, networks, and models that cannot be split into rows."""

from unittest import mock

import numpy as np
import pytest

from minibatch_mcmc.errors import FullDataWarning
from minibatch_mcmc.kernels.sgmcmc import dynamics
from minibatch_mcmc.kernels.sgmcmc.pace import EXCESS
from minibatch_mcmc.kernels.sgmcmc.schedule import Cyclical
from minibatch_mcmc.kernels.sgmcmc.warp import Warp
from testbed.hosts import get_host
from tests.cases import assert_standard
from tests.test_sg_accuracy import fit
from tests.truth import MOST_ERRORS, standard_error


def runtime_of(host):
    if host.name == "numpyro":
        return host.ext.runtime.RUNTIME
    return host.ext.runtime.runtime_of(
        host.ext.tracing.engine.TorchEngine(host.xp.float32, host.xp.device("cpu"))
    )


def test_updates_agree_with_numpy_given_the_same_noise(host):
    runtime, controls = runtime_of(host), dynamics.Controls(0.01, 2.0)
    x, v, scale, gradient, noise = values = np.random.default_rng(0).uniform(0.5, 1, (5, 7))
    cooled = 0.7 * v + np.sqrt(0.51 * 0.02) * noise
    for rule, position, velocity in [
        (dynamics.Langevin(), x + scale * v, np.sqrt(0.04) * noise),
        (dynamics.Underdamped(0.3), x + scale * (v + cooled) / 2, cooled),
    ]:
        placed = [host.array(value) for value in values]
        phase = rule.drift(
            runtime, dynamics.Phase(*placed[:2]), placed[2], dynamics.Noise(placed[4]), controls
        )
        phase = dynamics.kick(runtime, phase, placed[2], placed[3], 0.01)
        np.testing.assert_allclose(phase, [position, velocity - 0.01 * scale * gradient], rtol=1e-5)


def test_random_numbers_have_their_moments_and_no_correlation(host):
    runtime, count = runtime_of(host), 400_000
    keys = [runtime.cheap_random.fold(runtime.random.key(0), at) for at in range(6)]
    normals = [np.asarray(runtime.cheap_random.normal(key, count)) for key in keys[:2]]
    cheap = [
        np.asarray(x) * factor
        for x, factor in (runtime.cheap_random.three_point(key, count) for key in keys[2:4])
    ]
    for values in normals + cheap:
        for power, moment, spread in [(1, 0, 1), (2, 1, 1.5), (3, 0, 4), (4, 3, 13)]:
            assert abs(np.mean(values.astype(float) ** power) - moment) < 4.5 * spread / count**0.5
    rows = [np.asarray(runtime.cheap_random.integers(key, count, 1000)) for key in keys[4:]]
    assert np.bincount(rows[0]).var() == pytest.approx(400, rel=0.2)
    every = [*normals, *cheap, *rows, np.roll(normals[0], 1), np.roll(rows[0], 1)]
    assert np.abs(np.corrcoef(every) - np.eye(8)).max() < 4.5 / count**0.5


def test_a_cycle_takes_each_step_once_and_keeps_nothing_from_exploration():
    schedule = Cyclical(0.1, 1.0, 7, 100, 5, 0.6)
    spans = [schedule.steps(np, draw, 0) for draw in range(5)]
    assert [step for span in spans for step in range(*span)] == list(range(100))
    assert [schedule.controls(np, step).temperature for step in (0, 59, 60)] == [0, 0, 1]
    assert min(stop for _, stop in spans) > 60
    assert schedule.controls(np, 25).step_size == pytest.approx(0.1 * (np.cos(np.pi / 4) + 1) / 2)


@pytest.mark.long_with("pyro")
def test_the_last_draw_of_a_short_cycle_is_not_too_hot(host):
    """Its variance is 1.15 if the velocity does not slow with the step."""
    mcmc = fit(host, "CyclicalSGHMC", lambda: host.normal("x", 1.0, 10), draws=4000)
    squares = (host.draws(mcmc)["x"][:, 3::4] ** 2).mean(-1)
    assert abs(squares.mean() - 1) < EXCESS + MOST_ERRORS * standard_error(squares) < 0.125


@pytest.mark.long_with("numpyro")
def test_cycles_explore_only_where_no_search_has(host):
    def explored(**options):
        mcmc = fit(host, "CyclicalSGLD", lambda: host.normal("x"), draws=4, **options)
        return host.ext.to_arviz(mcmc).posterior.attrs["exploration"]

    assert [explored(), explored(step_size=0.1), explored(exploration=0.3)] == [0, 0.1, 0.3]


def test_a_warp_gives_a_hierarchys_effects_one_spread_at_every_scale():
    host, groups, rows = get_host("numpyro"), 40, 25
    rng, group = np.random.default_rng(0), np.arange(groups * rows) % groups
    y = rng.normal(0, 0.2, groups)[group] + rng.standard_normal(len(group))

    def model(group, y):
        effects = host.sample("scale", host.dist.HalfNormal(1.0)) * host.normal("z", 1.0, groups)
        host.sample("y", host.dist.Normal(effects[group], 1.0), obs=y)

    with mock.patch.object(Warp, "placed", autospec=True, side_effect=Warp.placed) as placed:
        fit(host, "SGHMC", model, group, y, draws=4)
    warp, points = placed.call_args.args[0], np.ones((9, 1 + groups))
    points[:, 0] = np.linspace(-7, 1, len(points))
    spreads = (1 + rows * np.exp(2 * points[:, :1])) ** -0.5
    warped = spreads / warp.theta(np, points)[:, 1:]
    assert warped.max() < 1.1 * warped.min()


def test_cycles_are_numbered_and_zero_temperature_gives_snapshots(host):
    def model():
        host.sample("x", host.dist.Normal(3.0, 1.0))

    options = {"step_size": 0.3, "steps_per_cycle": 200, "draws_per_cycle": 3, "temperature": 0}
    mcmc = fit(host, "CyclicalSGHMC", model, warmup=4, draws=8, friction=0.5, **options)
    assert host.ext.to_arviz(mcmc).sample_stats.cycle.values.tolist() == [[0, 0, 0, 1, 1, 1, 2, 2]]
    np.testing.assert_allclose(host.draws(mcmc)["x"], 3, atol=1e-4)
    with pytest.raises(ValueError, match="after exploration"):
        host.ext.CyclicalSGLD(model, steps_per_cycle=10, draws_per_cycle=8, exploration=0.5)


def test_a_bare_potential_and_a_step_size_schedule(host):
    kernel = host.ext.SGLD(
        potential_fn=lambda z: (z["x"] ** 2).sum() / 2, step_size=lambda t: 0.05 + 1 / (10 + t)
    )
    start = host.place({"x": np.zeros(2)})
    mcmc = host.mcmc(kernel, 0, 800, **({"initial_params": start} if host.name == "pyro" else {}))
    host.run(mcmc, 0, **({"init_params": start} if host.name == "numpyro" else {}))
    assert_standard(host.draws(mcmc)["x"], bias=0.015)  # the known bias of this step
    assert host.ext.to_arviz(mcmc).sample_stats.step_size[0, 1] == pytest.approx(0.05 + 1 / 29)


@pytest.mark.parametrize("kernel", ["SGLD", "CyclicalSGHMC", "AMAGOLD"])
@pytest.mark.long_with("SGLD")
def test_an_exploding_step_is_flagged_and_returns_no_nan(host, kernel):
    def model():
        host.factor("wall", -host.xp.exp(host.normal("x") ** 2))

    mcmc = fit(host, kernel, model, step_size=5.0, warmup=0, draws=60)
    assert np.isfinite(host.draws(mcmc)["x"]).all()
    assert host.ext.to_arviz(mcmc).sample_stats.diverging.any()
    assert not host.ext.diagnose(mcmc).checks["divergences"].ok


def test_a_random_likelihood_gets_fresh_noise_or_is_refused(host):
    def model(y):
        mean = host.normal("mean", 1.0, 4) + 0.1 * host.noise(4)
        host.sample("y", host.dist.Normal(mean, 1.0), obs=y)

    y = np.random.default_rng(0).normal(2, 1, (1000, 4))
    mcmc = fit(host, "SGLD", model, y, step_size=4e-4, batch_size=500, draws=400)
    for draws, total in zip(np.moveaxis(host.draws(mcmc)["mean"], -1, 0), y.sum(0), strict=True):
        # Frozen noise would shift each mean by about 0.1.
        assert abs(draws.mean() - total / 1001) < MOST_ERRORS * standard_error(draws) < 0.03
    with pytest.raises(ValueError, match="draws random numbers"):
        fit(host, "AMAGOLD", model, y)


@pytest.mark.parametrize("mix", [lambda h, x: x - x.mean(), lambda h, x: h.xp.cumsum(x, 0) / 30])
def test_rows_that_depend_on_each_other_are_never_minibatched(host, mix):
    def model(x, y):
        host.sample("y", host.dist.Normal(mix(host, x * host.normal("b")), 1.0), obs=y)

    x, y = np.random.default_rng(0).normal(1, 1, (2, 600))
    with pytest.warns(FullDataWarning, match="site 'y'"):
        mcmc = fit(host, "SGHMC", model, x, y, batch_size=20, draws=900)
    column = np.asarray(mix(host, host.array(x)), float)
    precision = 1 + column @ column
    assert_standard((host.draws(mcmc)["b"] - column @ y / precision) * np.sqrt(precision), 0.03)


def test_a_latent_per_row_is_right(host):
    def model(y):
        with host.plate("data", len(y), subsample_size=10) as rows:
            host.sample("y", host.dist.Normal(host.normal("z"), 1.0), obs=y[rows])

    y = np.linspace(-2, 2, 400)
    with pytest.warns(FullDataWarning, match="a latent for each row"):
        z = host.draws(fit(host, "SGLD", model, y, draws=100))["z"]
    assert np.std(z - y / 2) == pytest.approx(0.5**0.5, rel=0.1)


def flax_linen(host):
    nn = pytest.importorskip("flax.linen")
    from numpyro.contrib.module import random_flax_module

    net = nn.Sequential([nn.Dense(60), nn.relu, nn.Dense(1)])
    return lambda X: random_flax_module("net", net, host.dist.Normal(0, 0.5), input_shape=(1, 20))(
        X
    )


def flax_nnx(host):
    nnx = pytest.importorskip("flax.nnx")
    from numpyro.contrib.module import random_nnx_module

    rngs = nnx.Rngs(0)
    net = nnx.Sequential(nnx.Linear(20, 60, rngs=rngs), nnx.gelu, nnx.Linear(60, 1, rngs=rngs))
    return lambda X: random_nnx_module("net", net, host.dist.Normal(0, 0.5))(X)


def equinox(host):
    eqx, jax = pytest.importorskip("equinox"), pytest.importorskip("jax")
    from numpyro.contrib.module import random_eqx_module

    net = eqx.nn.MLP(20, 1, 60, 1, key=host.key(0))
    return lambda X: jax.vmap(random_eqx_module("net", net, host.dist.Normal(0, 0.5)))(X)


def recurrent(host):
    jax = pytest.importorskip("jax")

    def net(X):
        inner, outer = host.normal("inner", 0.5, 10, 30), host.normal("outer", 0.5, 30, 1)
        steps = X.reshape(len(X), 2, 10)[:, ::-1].swapaxes(0, 1)
        start = host.xp.zeros((len(X), 30))
        return (
            jax.lax.scan(lambda h, x: (host.relu(0.1 * h + x @ inner), None), start, steps)[0]
            @ outer
        )

    return net


def nested_pyro_modules(host):
    nn, module = host.xp.nn, host.ppl.nn.module
    net = nn.Sequential(nn.Sequential(nn.Linear(20, 60), nn.ReLU(inplace=True)), nn.Linear(60, 1))
    module.to_pyro_module_(net)
    for layer in (net[0][0], net[1]):
        for name, value in list(layer.named_parameters()):
            setattr(
                layer,
                name,
                module.PyroSample(host.dist.Normal(0, 0.5).expand(value.shape).to_event()),
            )
    return net


@pytest.mark.parametrize("build", [flax_linen, flax_nnx, equinox, recurrent, nested_pyro_modules])
@pytest.mark.long
def test_the_hosts_network_priors_learn_with_defaults(build):
    name = "pyro" if build is nested_pyro_modules else "numpyro"
    pytest.importorskip(name)
    host, rng = get_host(name), np.random.default_rng(0)
    net, X = build(host), rng.standard_normal((60_000, 20), np.float32)
    y = np.abs(X[:, 0]) + X[:, 1] + 0.3 * rng.standard_normal(len(X), np.float32)

    def model(X, y):
        mean, scale = net(X)[:, 0], host.sample("scale", host.dist.HalfNormal(1.0))
        with host.plate("data", len(y)):
            host.sample("y", host.dist.Normal(mean, scale), obs=y)

    draws = host.draws(fit(host, "SGHMC", model, X, y, warmup=60, draws=20))
    assert draws["scale"].mean() == pytest.approx(0.3, rel=0.1)
    assert all(np.ptp(values, axis=1).all() for values in draws.values()), "every weight moves"


@pytest.mark.long_with("numpyro")
def test_amagold_tunes_itself_on_a_large_model(host):
    group = np.arange(3000) % 300
    y = np.random.default_rng(0).normal(np.linspace(-2, 2, 300)[group])

    def model(group, y):
        host.sample("y", host.dist.Normal(host.normal("a", 1.0, 300)[group], 1.0), obs=y)

    mcmc = fit(host, "AMAGOLD", model, group, y, warmup=150, draws=60)
    assert 0.4 < host.ext.to_arviz(mcmc).sample_stats.acceptance_rate.mean() < 0.95
    offsets = (host.draws(mcmc)["a"] - np.bincount(group, y) / 11) * np.sqrt(11)
    assert offsets.std() == pytest.approx(1, abs=MOST_ERRORS / np.sqrt(2 * 300))
