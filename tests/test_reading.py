"""Models that are easy to misread give the right posterior, and a wrong reading is caught."""

import functools
import math

import numpy as np
import pytest
from scipy import stats

from minibatch_mcmc.approximation.whitening import Whitening
from minibatch_mcmc.errors import CannotMinibatch, FullDataWarning
from minibatch_mcmc.graph import by_rows
from minibatch_mcmc.kernels.tunamh.crosscheck import crosscheck
from minibatch_mcmc.model.validation import InvalidModel, check_data
from minibatch_mcmc.model.verification import Part, Reading, verify
from minibatch_mcmc.targets.predictors.splitting import split
from minibatch_mcmc.targets.rows.passes import Passes
from minibatch_mcmc.targets.rows.target import Target
from tests.cases import assert_standard
from tests.readings import assert_right_or_declined, traced
from tests.truth import MOST_ERRORS, Quadrature

ROWS = 2500
RNG = np.random.default_rng(0)
X, NOISE = RNG.normal(size=(2, ROWS))
TREATED = np.arange(400, ROWS, 90)
only_numpyro = pytest.mark.parametrize("host", ["numpyro"], indirect=True)
only_pyro = pytest.mark.parametrize("host", ["pyro"], indirect=True)


def regression(host, mean):
    def model(x, y):
        host.sample("y", host.dist.Normal(mean(host.normal("b", 10.0, 2), x), 1.0), obs=y)

    return model


def target_of(host, mean, y=NOISE):
    return Target(*traced(host, regression(host, mean), host.place((X, y))))


def assert_gradient(target, mean, design, y=NOISE):
    """At b = (0.7, -0.4), where the mean and its derivatives are as given."""
    b = np.array([0.7, -0.4])
    expected = b / 100 - np.transpose(design) @ (y - mean)
    np.testing.assert_allclose(Passes(target)(b[None])[1][0], expected, rtol=2e-4, atol=0.02)


def assert_linear_posterior(draws, design, y, bias=0.0):
    covariance = np.linalg.inv(design.T @ design + np.eye(2) / 100)
    standard = (draws["b"] - covariance @ design.T @ y) / np.sqrt(np.diag(covariance))
    for values in np.moveaxis(standard, -1, 0):
        assert_standard(values, bias=bias, least=200)


def test_random_models_are_read_right_or_declined(host):
    assert_right_or_declined(host, range(1, 17 if host.name == "numpyro" else 250))


def test_a_lookup_in_each_row_stays_in_its_row_in_every_chunk(host):
    """Nearly all rows are zero, so that a trial on a few of them shows nothing."""
    table, chosen = np.zeros((ROWS, 3)), np.arange(ROWS) % 3
    table[TREATED + 1] = np.arange(1.0, 4.0)
    along = host.xp.take_along_axis if host.name == "numpyro" else host.xp.take_along_dim

    def lookup(x, at):
        return along(x, at[:, None], 1)[:, 0]

    def model(table, chosen):
        host.sample("y", host.dist.Normal(host.normal("mu"), 1.0), obs=lookup(2 * table, chosen))

    data = host.place((table, chosen))
    graph = traced(host, model, data, decompose=True)[0]
    of_rows = by_rows.for_some_rows(graph.engine, graph.sites[-1].value)
    expected = host.numpy(lookup(2 * data[0], data[1]))[1000:2000]
    assert expected.any()
    np.testing.assert_array_equal(of_rows(slice(1000, 2000)), expected)


@functools.cache
def million_rows(host):
    x, y = np.random.default_rng(0).normal(size=(2, 10**6))
    return traced(host, regression(host, lambda b, x: b[0] + b[1] * x), host.place((x, y)))[0], x, y


class TestTheCheck:
    @pytest.mark.parametrize("fault", [None, "term", "NaN", "gradient", "total"])
    def test_one_row_of_a_million(self, host, fault):
        model, x, y = million_rows(host)

        def read(points, weights):
            residuals = y - points[:, :1] - points[:, 1:] * x
            terms, slopes = stats.norm.logpdf(residuals), residuals * weights[0]
            terms[:, 123_456] += {"term": 1e-3, "NaN": np.nan, "total": 1.0}.get(fault, 0)
            slopes[:, ::100] *= fault != "gradient"
            if fault == "total":
                return Reading([terms.sum(1, keepdims=True)])
            return Reading([terms], np.column_stack([slopes.sum(1), slopes @ x]))

        part = Part(model.sites[1:], rows=1 if fault == "total" else None)
        points = np.array([[0.1, 0.2], [-0.3, 0.5]])
        if fault is None:
            return verify(model, [part], read, points)
        cause = {"gradient": "gradient for 'b'", "total": "'y'"}.get(fault, "'y'.* row 123456")
        with pytest.raises(CannotMinibatch, match=cause):
            verify(model, [part], read, points)

    def test_tunamhs_rows_and_prior(self, host):
        call = host.place((X, NOISE))
        model = traced(host, regression(host, lambda b, x: b[0] + b[1] * x), call, True)[0]
        parts = split(model)
        arguments = Whitening(np.zeros(2), np.eye(2) / 50), np.random.default_rng(0)
        crosscheck(model, parts, *arguments)
        other = traced(
            host, host.scale(regression(host, lambda b, x: b[0] + b[1] * x), 9.0), call, True
        )[0]
        with pytest.raises(CannotMinibatch, match="log density of 'b'"):
            crosscheck(model, parts._replace(prior=split(other).prior), *arguments)
        parts.tables[0].design.dense[1234] *= 1.01
        with pytest.raises(CannotMinibatch, match="row 1234"):
            crosscheck(model, parts, *arguments)

    @pytest.mark.parametrize("link", ["sigmoid", "ndtr"])
    def test_probabilities_that_the_host_clamps_are_no_fault(self, host, link):
        def model(x, y):
            probs = getattr(host, link)(x * host.normal("b"))
            host.sample("y", host.dist.Bernoulli(probs=probs), obs=y)

        call = host.place((X * np.where(np.arange(ROWS) % 50, 1, 40), (NOISE > 0) * 1.0))
        model = traced(host, model, call, True)[0]
        parts = split(model)
        arguments = Whitening(np.ones(1), np.eye(1) / 50), np.random.default_rng(0)
        crosscheck(model, parts, *arguments)
        parts.tables[0].design.dense[1] *= 1.1
        with pytest.raises(CannotMinibatch, match="1 of the terms"):
            crosscheck(model, parts, *arguments)


@only_pyro
def test_float32_priors_with_float64_data(host):
    def model(x, y):
        b, scale = host.normal("b", 10.0, 2), host.sample("scale", host.dist.LogNormal(0.0, 1.0))
        host.sample("y", host.dist.Normal(b[0] * x + b[1], scale), obs=y)

    model, runtime = traced(host, model, tuple(map(host.xp.from_numpy, (X, NOISE))))
    assert Target(model, runtime).rows == ROWS
    parts = split(model)
    crosscheck(model, parts, Whitening.identity(3), np.random.default_rng(0))


def add_to_treated(host, values, effect):
    if host.name == "numpyro":
        return values.at[TREATED].add(effect)
    return values.index_add(0, host.array(TREATED), effect.expand(len(TREATED)))


@pytest.mark.parametrize("kernel", ["SGHMC", "AMAGOLD"])
def test_an_effect_added_at_some_rows(host, kernel):
    design = np.column_stack([X, np.isin(np.arange(ROWS), TREATED)])
    y = design @ [1, 3] + NOISE
    model = regression(host, lambda b, x: add_to_treated(host, b[0] * x, b[1]))
    with pytest.warns(FullDataWarning, match="rows' positions"):
        mcmc = host.fit(getattr(host.ext, kernel)(model), X, y, warmup=50, draws=1200)
    assert_linear_posterior(host.draws(mcmc), design, y, bias=0.1 * (kernel == "SGHMC"))


@pytest.mark.parametrize(
    "mix",
    [
        lambda h, b, x: add_to_treated(h, b[0] * x, b[1]),
        lambda h, b, x: (b * x[:, None]).reshape(2, -1).sum(0),
        lambda h, b, x: h.xp.roll(b[0] * x * (x > 3), 1, 0),
    ],
    ids=["indexed write", "reshape", "roll"],
)
def test_rows_that_mix_are_seen_without_a_run_on_all_of_them(host, mix, monkeypatch):
    monkeypatch.setattr("minibatch_mcmc.model.traced._MOST_VARYING", 0)
    target = target_of(host, functools.partial(mix, host))
    assert target.rows == 0
    assert "the operation" in target.reason


def test_rows_of_a_file_that_the_model_overwrites(host, tmp_path, monkeypatch):
    def mean(b, design):
        if host.name == "numpyro":
            return design.at[TREATED].set(0) @ b
        return design.index_fill(0, host.array(TREATED), 0) @ b

    monkeypatch.setattr(by_rows, "_LARGE", 1000)
    monkeypatch.setattr("minibatch_mcmc.numerics.chunks._CHUNK", 600)
    design = np.column_stack([X, np.ones(ROWS)])
    design[TREATED] = 0
    y = design @ [1, 3] + NOISE
    np.save(tmp_path / "design.npy", np.where(design == 0, 30, design))
    mcmc = host.mcmc(host.ext.TunaMH(regression(host, mean)), 50, 1000)
    host.run(mcmc, 0, np.load(tmp_path / "design.npy", mmap_mode="r"), host.place(y))
    assert_linear_posterior(host.draws(mcmc), design, y)


@only_numpyro
@pytest.mark.parametrize("fill", [0.0, -1.5])
def test_a_lookup_that_fills(host, fill):
    group = np.where(np.arange(ROWS) % 50, np.arange(ROWS) % 2, 7)
    model = regression(host, lambda b, group: b.at[group].get(mode="fill", fill_value=fill))
    design = (group[:, None] == [0, 1]) * 1.0
    y = design @ [2, -1] + NOISE
    mcmc = host.fit(host.ext.TunaMH(model), group, y + fill * (group == 7), draws=1000)
    assert_linear_posterior(host.draws(mcmc), design, y)


def cube_roots(jax):
    """Ways to solve z³ = a for each row by bisection, whose own derivative is zero."""

    def bisect(a):
        def halve(_, ends):
            middle = sum(ends) / 2
            is_low = middle**3 < a
            return jax.numpy.where(is_low, middle, ends[0]), jax.numpy.where(
                is_low, ends[1], middle
            )

        return jax.lax.fori_loop(0, 30, halve, (0 * a, 0 * a + 4))[0]

    def by_root(a):
        return jax.lax.custom_root(
            lambda z: z**3 - a, 1.0, lambda f, _: bisect(-f(0.0)), lambda g, y: y / g(1.0)
        )

    def by_newton(a):
        z = jax.lax.stop_gradient(bisect(a))
        return z - (z**3 - a) / (3 * z**2)

    forward, backward = jax.custom_jvp(bisect), jax.custom_vjp(bisect)
    forward.defjvp(lambda a, change: (forward(*a), change[0] / (3 * forward(*a) ** 2)))
    backward.defvjp(lambda a: (bisect(a),) * 2, lambda z, cotangent: (cotangent / (3 * z**2),))
    return {
        "custom_root": jax.vmap(by_root),
        "custom_jvp": forward,
        "custom_vjp": backward,
        "stop_gradient": by_newton,
        "in a loop": lambda a: jax.lax.scan(lambda z, _: (forward(z), None), a, length=1)[0],
    }


def assert_cube_root_gradient(host, root):
    target = target_of(host, lambda b, x: root(host.xp.exp(b[0] * x)) + b[1])
    roots = np.exp(0.7 * X / 3)
    assert_gradient(target, roots - 0.4, np.column_stack([X * roots / 3, np.ones(ROWS)]))
    return target


@only_numpyro
@pytest.mark.parametrize(
    "way", ["custom_root", "custom_jvp", "custom_vjp", "stop_gradient", "in a loop"]
)
def test_a_derivative_rule_is_kept_for_batches(host, way):
    assert assert_cube_root_gradient(host, cube_roots(host._jax)[way]).rows == ROWS


@only_pyro
@pytest.mark.parametrize("way", ["Function", "no_grad", "detach"])
@pytest.mark.parametrize("can_be_checked", [True, False])
def test_a_derivative_of_torchs_user_is_kept(host, way, can_be_checked, monkeypatch):
    torch = host.xp

    def rounded(a):
        return torch.round(a ** (1 / 3) * 1e6) / 1e6

    class Root(torch.autograd.Function):
        @staticmethod
        def forward(context, a):
            context.z = rounded(a)
            return context.z.clone()

        @staticmethod
        def backward(context, cotangent):
            return cotangent / (3 * context.z**2)

    def by_newton(a):
        z = torch.no_grad()(torch.pow)(a, 1 / 3) if way == "no_grad" else rounded(a).detach()
        return z + (a - a.detach()) / (3 * z**2)

    if not can_be_checked:
        monkeypatch.setattr("minibatch_mcmc.model.traced._MOST_VARYING", 0)
    target = assert_cube_root_gradient(host, Root.apply if way == "Function" else by_newton)
    assert target.rows == (0 if way == "Function" else ROWS)


@only_pyro
@pytest.mark.filterwarnings("ignore:Converting a tensor")
@pytest.mark.parametrize("kernel", ["TunaMH", "SGHMC"])
def test_a_latent_scale_put_in_a_new_tensor(host, kernel):
    def model(x, y):
        tau = host.sample("tau", host.dist.LogNormal(0.0, 1.0))
        b = host.sample("b", host.dist.Normal(0.0, host.xp.tensor([tau, tau])).to_event(1))
        host.sample("y", host.dist.Normal(b[0] * x + b[1], 1.0), obs=y)

    y = 5 * X - 6 + NOISE
    mcmc = host.fit(getattr(host.ext, kernel)(model), X, y, warmup=50, draws=1000)
    squares = (np.polyfit(X, y, 1) ** 2).sum()
    truth = Quadrature(lambda t: -2 * t[0] - squares / 2 * np.exp(-2 * t[0]) - t[0] ** 2 / 2, 1)
    assert truth.worst_z_score(np.log(host.draws(mcmc)["tau"])[..., None]) < MOST_ERRORS


ESCAPES = {
    "float": lambda torch, b: float(b[1].detach()),
    "constructor": lambda torch, b: torch.Tensor([b[1]]),
    "math": lambda torch, b: math.log(math.exp(b[1])),
    "list": lambda torch, b: b.tolist()[1],
    "NumPy": lambda torch, b: torch.from_numpy(b.detach().numpy()[1:]),
}


@only_pyro
@pytest.mark.filterwarnings("ignore:Converting a tensor")
@pytest.mark.parametrize("way", ESCAPES)
def test_a_latent_taken_into_python_keeps_its_gradient(host, way):
    target = target_of(host, lambda b, x: b[0] * x + ESCAPES[way](host.xp, b))
    assert_gradient(target, 0.7 * X - 0.4, np.column_stack([X, np.ones(ROWS)]))


@only_pyro
def test_a_large_latent_taken_into_python_is_refused_if_that_loses_its_gradient(host):
    def model(y, share):
        z = host.normal("z", 1.0, len(y))
        host.sample("y", host.dist.Normal(z + share * host.xp.tensor(z.tolist()), 1.0), obs=y)

    assert "in Python" in traced(host, model, host.place((NOISE, 0.0)))[0].untraceable
    with pytest.raises(InvalidModel, match="'z' into Python"):
        traced(host, model, host.place((NOISE, 1.0)))


@only_pyro
def test_a_prior_built_in_place(host):
    def model(x, y):
        loc = host.xp.ones(2)
        loc += host.normal("shift", 0.01)
        loc[1:].mul_(-1)
        b = host.sample("b", host.dist.Normal(loc, 10.0).to_event(1))
        host.sample("y", host.dist.Normal(b[0] * x + b[1], 1.0), obs=y)

    draws = host.draws(host.fit(host.ext.TunaMH(model), X, NOISE, draws=1000))
    assert_linear_posterior(draws, np.column_stack([X, np.ones(ROWS)]), NOISE)


@only_numpyro
def test_a_closed_over_key(host):
    key, normal = host.key(3), host._jax.random.normal
    design = np.column_stack([X, normal(key, X.shape)])

    def mean(b, x):
        return b[0] * x + b[1] * normal(key, x.shape)

    draws = host.draws(host.fit(host.ext.TunaMH(regression(host, mean)), X, NOISE))
    assert_linear_posterior(draws, design, NOISE)
    assert_gradient(target_of(host, mean), design @ [0.7, -0.4], design)


def variants(host):
    """Pairs of models that differ in one thing that a plan may read."""
    xp, y = host.xp, host.place(NOISE)

    def observing(change):
        return lambda: host.sample("y", host.dist.Normal(host.normal("m"), 1.0), obs=change(y))

    def within(limit, name="x"):
        return lambda: host.sample(name, host.dist.Uniform(-limit, limit).mask(False))

    def halves(y):
        return y.chunk(2) if host.name == "pyro" else xp.split(y, 2)

    def hidden(factor):
        def model():
            m = host.normal("m")
            if host.name == "pyro":
                return host.factor("f", m * (factor if m > 0.5 else 1.0))
            inner = host._jax.jit(lambda m: (m * np.full(3, factor)).sum())
            host.factor("f", host._jax.lax.scan(lambda z, _: (inner(z), None), m, length=2)[0])

        return model

    return {
        "output": [observing(lambda y, fold=fold: halves(y)[fold]) for fold in (0, 1)],
        "support": [within(1.0), within(2.0)],
        "name": [within(1.0), within(1.0, "z")],
        "precision": [
            observing(lambda y, t=t: xp.asarray(y, dtype=t) * 1.0)
            for t in (xp.float16, xp.bfloat16)
        ],
        "hidden": [hidden(2.0), hidden(3.0)],
    }


@pytest.mark.parametrize("change", ["output", "support", "name", "precision", "hidden"])
def test_the_fingerprint_sees(host, change):
    first, second = variants(host)[change]
    prints = [
        traced(host, model, (), raw=change == "support")[0].fingerprint
        for model in (first, first, second)
    ]
    assert prints[0] == prints[1] != prints[2]


@only_pyro
def test_a_second_run_on_another_fold(host):
    def model(y, fold):
        host.sample("y", host.dist.Normal(host.normal("m", 10.0), 1.0), obs=y.chunk(2)[fold])

    y, kernel = np.concatenate([NOISE, NOISE + 5]), host.ext.TunaMH(model)
    for fold in (0, 1):
        means = host.draws(host.fit(kernel, y, fold, draws=1000))["m"]
        assert_standard((means - NOISE.mean() - 5 * fold) * np.sqrt(ROWS), bias=0.0)


def lookups(jax):
    xp = jax.numpy
    return {
        "cast": lambda a, g: a[g.astype(float).astype(int)],
        "take": xp.take,
        "take_along_axis": lambda a, g: xp.take_along_axis(a, g, 0),
        "vmap": lambda a, g: jax.vmap(lambda i: a[i])(g),
        "map": lambda a, g: jax.lax.map(lambda i: a[i], g),
        "dynamic_slice": lambda a, g: jax.lax.dynamic_slice(a, (g.max(),), (1,)) + 0 * g,
    }


@only_numpyro
@pytest.mark.parametrize("way", ["cast", "take", "take_along_axis", "vmap", "map", "dynamic_slice"])
def test_an_unseen_group_is_refused(host, way):
    model, group = regression(host, lookups(host._jax)[way]), np.arange(20) % 2
    check_data(traced(host, model, host.place((group, NOISE[:20])))[0], {})
    with pytest.raises(InvalidModel, match="entry 2 of an array with 2"):
        check_data(traced(host, model, host.place((group + 1, NOISE[:20])))[0], {})
