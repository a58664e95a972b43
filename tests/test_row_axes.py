"""The rows' axis is found by rule, even where every other axis is just as long."""

import importlib

import numpy as np
import pytest

from minibatch_mcmc.errors import CannotMinibatch
from minibatch_mcmc.graph.addends import addends
from minibatch_mcmc.graph.rows import RowSlice
from minibatch_mcmc.targets.rows.passes import Passes
from minibatch_mcmc.targets.rows.target import Target
from tests.readings import traced

N = 4
RNG = np.random.default_rng(0)
CUBE, MATRIX = RNG.normal(size=(N, N, N)), RNG.normal(size=(N, N))
ORDER, PICKS = np.array([2, 0, 3, 1]), RNG.integers(N, size=(N, N, N))
only_numpyro = pytest.mark.parametrize("host", ["numpyro"], indirect=True)
only_pyro = pytest.mark.parametrize("host", ["pyro"], indirect=True)

# An expression of a latent cube `v`, a latent matrix `w` and fixed indices; and the axes of the result
# along which it must run on a batch. Along all others it must be declined.
COMMON = {
    "v @ w": "01",
    "w @ v": "02",
    "v + v[:, :1]": "02",
    "v - v.mean(1)[:, None]": "02",
    "v + xp.swapaxes(v, 0, 1)": "012",
    "v.sum(1)": "01",
    "v.cumsum(1)": "02",
    "v.argmax(1) * v[:, 0]": "01",
    "xp.flip(v, (1,))": "02",
    "xp.roll(v, 1, 2)": "01",
    "xp.tile(v, (1, 2, 1))": "02",
    "xp.tile(w[:1], (N, 1)) * v[:, 0]": "0",
    "xp.stack([v, -v], 1)": "023",
    "xp.concatenate([v, -v], 1)": "02",
    "xp.tanh(v.reshape(N * N, N) @ w).reshape(N, N, N)": "01",
    "xp.tanh(v.reshape(-1)).reshape(N, N * N)": "0",
    "v[:, order]": "02",
    "v[:, order, order]": "0",
    "v[order]": "12",
    "w[picks] * v[..., None]": "012",
    "xp.einsum('ijk,ikl->ijl', v, v)": "0",
    "xp.linalg.cholesky(v @ v.mT + xp.eye(N))": "0",
    "xp.linalg.solve(v + 9 * xp.eye(N), v)": "0",
    "xp.linalg.solve(v + 9 * xp.eye(N), v[:, :, :1])": "0",
    "xp.linalg.slogdet(v)[1]": "0",
    "xp.linalg.norm(v, axis=2)": "01",
    "xp.diagonal(v, 0, 1, 2)": "0",
    "xp.fft.rfft(v).real": "01",
    "xp.arcsinh(v)": "012",
    "h.softmax(v)": "01",
}
JAX = {
    "xp.sort(v, 1)": "02",
    "lax.top_k(v, 2)[0]": "01",
    "xp.pad(v, [(0, 0), (1, 0), (0, 0)])": "02",
    "lax.pad(v, 0.0, [(0, 0, 0), (1, -1, 0), (0, 0, 0)])": "02",
    "v.at[:, 1].add(v[:, 2])": "02",
    "v.at[:, order[:2]].set(v[:, 2:])": "02",
    "xp.take_along_axis(v, picks, 1)": "02",
    "jax.vmap(lambda x, i: x.at[i].add(x[0]))(v, order)": "02",
    "lax.dynamic_slice_in_dim(v, order[0], 2, 1)": "02",
    "lax.dynamic_update_slice_in_dim(v, v[:, :1], order[0], 1)": "02",
    "xp.unstack(v, axis=1)[2]": "01",
    "lax.conv(v, w[..., None], (1,), 'SAME')": "0",
    "lax.reduce_window(v, -xp.inf, lax.max, (1, 2, 1), (1, 1, 1), 'SAME')": "02",
    "jax.scipy.linalg.solve_triangular(w + 9 * xp.eye(N), v[0])": "1",
    "lax.map(lambda x: x @ w, v)": "01",
    "lax.scan(lambda c, x: (xp.tanh(c @ w + x),) * 2, xp.zeros((N, N)), v)[1]": "1",
    "lax.fori_loop(0, 3, lambda _, c: c.mT + v, v)": "0",
    "lax.fori_loop(0, 3, lambda _, c: c - c.mean(0) + v, v)": "12",
    "lax.cond(w[0, 0] > 0, lambda: v @ w, lambda: v.cumsum(1))": "0",
    "jax.vmap(lambda x: lax.while_loop(lambda c: c.sum() < 30, lambda c: c + 1, x))(v)": "0",
    "jax.scipy.special.log_ndtr(v) + jax.scipy.special.betaln(v**2, 2.0)": "012",
    "xp.interp(v, xp.linspace(-2, 2, N), w[0])": "012",
    "jax.vmap(jax.scipy.linalg.expm)(v / 9)": "0",
    "jax.vmap(lambda x: odeint(lambda z, t, a: -a * z, x, xp.arange(2.0), w[0])[1])(v[0])": "0",
}
TORCH = {
    "v.sort(1).values": "02",
    "v.tril()": "0",
    "v.topk(2).values": "01",
    "v.max(1).values + v.var(1)": "01",
    "v.permute(2, 0, 1)": "012",
    "v.unfold(1, 2, 1)": "0",
    "v[:N, 1:]": "02",
    "v.gather(1, picks)": "02",
    "v.scatter_add(1, picks, v)": "02",
    "v.index_select(1, order)": "02",
    "v.index_add(1, order, v)": "02",
    "v.index_put((order[:2],), v[2:])": "12",
    "v.select_scatter(v[:, 0], 1, 2)": "02",
    "v[:, order > 1]": "02",
    "v + v.new_zeros(N, N, N)": "012",
    "v.clone().index_fill_(1, order[:1], 0.0)": "02",
    "v.renorm(2, 0, 1.0)": "",
    "xp.permute_copy(v, (1, 0, 2))": "",
    "v.cummax(1).values + v.logcumsumexp(1) + v.cumprod(1)": "02",
    "v.median(1).values + v.kthvalue(2, 1).values + v.nansum(1) + v.std(1)": "01",
    "v.unbind(1)[2] + v.split(1, 1)[3][:, 0] + v.narrow(1, 1, 1)[:, 0]": "01",
    "xp.diag_embed(v[0])": "0",
    "xp.addmm(w[0], v[:, 0], w)": "0",
    "xp.baddbmm(w[:1, :1], v, v)": "0",
    "xp.cdist(v[0], w)": "0",
    "xp.linalg.solve(v + 9 * xp.eye(N), v[:, 0])": "0",
    "F.bilinear(v[:, 0], v[:, 1], w[None])": "0",
    "F.unfold(v[:, None], 2)": "0",
    "F.grid_sample(w[None, None], v[None, :, :, :2] / 9, align_corners=True)": "23",
    "F.instance_norm(v)": "01",
    "xp.linalg.solve_triangular(w + 9 * xp.eye(N), v[0], upper=True)": "1",
    "F.pad(v, (0, 0, 1, -1))": "02",
    "F.pad(v, (1, 1), 'reflect')": "0",
    "F.embedding(picks, w) * v[..., None]": "012",
    "F.conv1d(v, w[..., None])": "0",
    "F.max_pool1d(v, 2) + F.avg_pool1d(v, 2) + F.adaptive_avg_pool1d(v, 2)": "0",
    "F.interpolate(v, scale_factor=2.0)": "0",
    "F.layer_norm(v, (N,), w[0], w[1])": "01",
    "F.rms_norm(v, (N,), w[0])": "01",
    "F.group_norm(v, 2, w[0], w[1])": "0",
    "F.batch_norm(v, xp.zeros(N), xp.ones(N), w[0], w[1])": "0",
    "F.batch_norm(v, None, None, training=True)": "1",
    "F.cross_entropy(v[0], order, reduction='none')": "0",
    "F.mse_loss(v, v.exp(), reduction='none') + F.huber_loss(v, -v, reduction='none')": "012",
    "F.gelu(v) + F.elu(v) + F.silu(v) + F.leaky_relu(v) + F.mish(v) + F.hardtanh(v)": "012",
    "F.logsigmoid(v) + F.hardswish(v) + F.softplus(v, 2) + F.selu(v) + F.softshrink(v)": "012",
    "F.prelu(v, w[0, :1]) + F.celu(v) + F.hardsigmoid(v) + F.threshold(v, 0.0, 1.0)": "012",
    "F.glu(v) + F.normalize(v, dim=2)[..., :2]": "01",
}


def cases(name, table):
    return [pytest.param(name, *case, id=f"{name}: {case[0]}") for case in table.items()]


@pytest.mark.parametrize(
    ("host", "expression", "expected"),
    [*cases("numpyro", COMMON | JAX), *cases("pyro", COMMON | TORCH)],
    indirect=["host"],
)
def test_a_rule_gives_just_the_rows_that_the_whole_run_does(host, expression, expected):
    scope = {"h": host, "xp": host.xp, "N": N}
    if host.name == "numpyro":
        odeint = importlib.import_module("jax.experimental.ode").odeint
        scope |= {"jax": host._jax, "lax": host._jax.lax, "odeint": odeint}
    else:
        scope |= {"F": host.xp.nn.functional}

    def model(cube, order, picks):
        given = {"v": cube * host.normal("a"), "w": host.normal("w", 1.0, N, N)}
        host.factor("y", eval(expression, scope | given | {"order": order, "picks": picks}) ** 3)

    model = traced(host, model, host.place((CUBE, ORDER, PICKS)))[0]
    engine, theta = model.engine, np.r_[0.7, MATRIX.ravel()].astype(np.float32)
    ((_, node),) = addends(engine, model.sites[-1].log_prob)
    whole, found = engine.run([node], theta)[0], ""
    for axis in (at for at, length in enumerate(node.shape) if length == N):
        try:
            part = RowSlice({node: axis}, engine)
        except CannotMinibatch:
            continue
        found += str(axis)
        shared = [
            engine.to_host(engine.run([x], theta)[0]) if x.latent else engine.fold(x)
            for x in part.shared
        ]
        for rows in ([3], [2, 0, 2, 1, 3, 0]):
            pairs = zip(part.columns, part.axes, strict=True)
            batch = [engine.to_host(engine.constant(x).take(rows, at)) for x, at in pairs]
            (some,) = part(shared, batch, len(rows))
            np.testing.assert_allclose(engine.to_numpy(some), whole.take(rows, axis), 1e-3, 1e-4)
    assert found == expected


def assert_batched(host, model, *data, rows):
    """The target has compared its batches with the host's own run, gradients included."""
    target = Target(*traced(host, model, host.place(data)))
    assert (target.rows, target.reason) == (rows, "")
    return target


@pytest.mark.parametrize("rows", [511, 512])
def test_a_network_as_wide_as_the_data_are_long(host, rows):
    X = np.random.default_rng(0).normal(size=(rows, 3))
    assert_batched(host, host.ext.zoo.BNN((512, 512)), X, X[:, 0], rows=rows)


@pytest.mark.parametrize("way", ["rows first", "rows last", "as events"])
def test_a_square_matrix_of_observations(host, way):
    def model(X, Y):
        mean = X @ host.normal("W", 1.0, 2, 300)
        normal = host.dist.Normal(mean.T if way == "rows last" else mean, 1.0)
        host.sample("Y", normal if way == "rows first" else normal.to_event(1), obs=Y)

    rng = np.random.default_rng(0)
    assert_batched(host, model, rng.normal(size=(300, 2)), rng.normal(size=(300, 300)), rows=300)


def test_as_many_columns_groups_and_penalties_as_rows(host):
    def model(X, group, y):
        b, a = host.normal("b", 1.0, 40), host.normal("a", 1.0, 40)
        host.factor("penalty", -((a[:, None] - b) ** 2) / 40)
        effects = a + X[0] * b[0]  # with a covariate for each group
        host.sample("y", host.dist.Normal(X @ b + effects[group], 1.0), obs=y)

    rng = np.random.default_rng(0)
    data = rng.normal(size=(40, 40)), rng.integers(40, size=40), rng.normal(size=40)
    assert_batched(host, model, *data, rows=40)


def test_rows_that_are_looked_up_in_a_pass_over_the_data_are_declined(host):
    def model(X, at, y):
        host.sample("y", host.dist.Normal((X @ host.normal("b", 1.0, 2))[at], 1.0), obs=y)

    rng = np.random.default_rng(0)
    data = rng.normal(size=(90, 2)), rng.integers(90, size=50), rng.normal(size=50)
    assert "looks up other rows" in Target(*traced(host, model, host.place(data))).reason


def test_a_summary_of_other_data_is_declined(host):
    def model(X, other, y):
        b = host.normal("b", 1.0, 2)
        host.sample("y", host.dist.Normal(X @ b - (other @ b).mean(), 1.0), obs=y)

    X, other = np.random.default_rng(0).normal(size=(2, 50, 2))
    assert "mixes the rows" in Target(*traced(host, model, host.place((X, other, X[:, 0])))).reason


# Each argument is a number in (0, 1) for each row, and so is any observation that is not a count.
LIKELIHOODS = """
    Beta(p,q) Cauchy(p,q) Chi2(p) Exponential(p) Gamma(p,q) Gumbel(p,q) HalfCauchy(p) HalfNormal(p)
    InverseGamma(p,q) Kumaraswamy(p,q) Laplace(p,q) LogNormal(p,q) Logistic(p,q) SoftLaplace(p,q)
    StudentT(p,q,p) Weibull(p,q) AsymmetricLaplace(p,q,p) VonMises(p,q) Pareto(p/99,q) Uniform(-p,1+q)
    Geometric(p) Poisson(p) Binomial(total_count=3,probs=p)
""".split()  # noqa: SIM905
# JAX takes long to compile the gradient of `betaln`.
LIKELIHOODS += [
    pytest.param(x, marks=pytest.mark.long) for x in ("BetaBinomial(p,q,3)", "GammaPoisson(p,q)")
]


@pytest.mark.parametrize("likelihood", LIKELIHOODS)
@pytest.mark.long_with("numpyro")
def test_a_likelihood_whose_every_parameter_has_a_predictor(host, likelihood):
    def model(X, y):
        p, q = (1 / (1 + host.xp.exp(X @ host.normal(name, 1.0, 2))) for name in "ab")
        distribution = eval(likelihood, vars(host.dist) | {"p": p, "q": q})
        host.sample(
            "y", distribution, obs=(y > 0.5) * 1.0 if distribution.support.is_discrete else y
        )

    rng = np.random.default_rng(0)
    assert_batched(host, model, rng.normal(size=(20, 2)), rng.uniform(0.1, 0.9, 20), rows=20)


@only_numpyro
def test_every_primitive_that_jax_batches_as_elementwise_has_a_rule(host):
    from jax._src.interpreters import batching

    from numpyro_ext.tracing import primitives, row_rules

    generic = batching.vectorized_batcher, batching.broadcast_batcher
    rules = batching.fancy_primitive_batchers.items()
    names = {x.name for x, rule in rules if getattr(rule, "func", None) in generic}
    assert {"sin", "atan2"} <= names
    others = """convert_element_type copy from_edtype global_array_to_host_local_array random_unwrap
        raw_bits stop_gradient tie to_edtype with_memory_space_constraint xla_metadata_value"""
    assert names <= {*primitives.SCALARS, *row_rules.ELEMENTWISE, *others.split()}


def test_a_multivariate_normal_for_each_row(host):
    def model(X, Y):
        root = host.xp.tril(host.normal("L", 0.1, 9, 9)) + host.xp.eye(9)
        normal = host.dist.MultivariateNormal(X @ host.normal("W", 1.0, 9, 9), scale_tril=root)
        host.sample("Y", normal, obs=Y)

    assert_batched(host, model, *np.random.default_rng(0).normal(size=(2, 9, 9)), rows=9)


@only_numpyro
@pytest.mark.parametrize("kind", ["custom_jvp", "custom_vjp"])
def test_a_derivative_rule_that_sums_over_the_rows(host, kind):
    jax, xp = host._jax, host.xp
    layer = getattr(jax, kind)(lambda x, w: xp.round(x @ w))
    if kind == "custom_jvp":
        layer.defjvp(lambda x, slopes: (layer(*x), slopes[0] @ x[1] + x[0] @ slopes[1]))
    else:
        layer.defvjp(lambda *x: (layer(*x), x), lambda x, back: (back @ x[1].T, x[0].T @ back))

    def model(X, Y):
        host.sample("Y", host.dist.Normal(layer(X, host.normal("w", 1.0, 9, 9)), 1.0), obs=Y)

    X, Y = np.random.default_rng(0).normal(size=(2, 9, 9))
    gradient = Passes(assert_batched(host, model, X, Y, rows=9))(np.zeros((1, 81)))[1]
    np.testing.assert_allclose(gradient.reshape(9, 9), -X.T @ Y, atol=1e-4)


@only_numpyro
@pytest.mark.long
def test_an_ode_for_each_row(host):
    odeint = importlib.import_module("jax.experimental.ode").odeint

    def model(start, y):
        rate, times = host.normal("rate"), host.xp.arange(2.0)
        ends = host._jax.vmap(lambda x: odeint(lambda z, t, k: -k * z, x, times, rate)[1])(start)
        host.sample("y", host.dist.Normal(ends, 1.0), obs=y)

    assert_batched(host, model, *np.random.default_rng(0).normal(size=(2, 20)), rows=20)


@only_pyro
@pytest.mark.parametrize("width", [8, 32, 37])
def test_a_loader_whose_batches_are_as_long_as_a_layer_is_wide(host, width):
    torch, X = host.xp, np.random.default_rng(0).normal(size=(400, width))
    rows = torch.utils.data.TensorDataset(*host.place((X, X[:, 0])))
    loader = torch.utils.data.DataLoader(rows, 32, shuffle=True)
    mcmc = host.mcmc(host.ext.SGHMC(host.ext.zoo.BNN((width,))), 2, 2)
    host.run(mcmc, 0, loader)
    assert host.ext.to_arviz(mcmc).posterior.attrs["minibatch"]
