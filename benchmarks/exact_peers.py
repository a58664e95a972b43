"""NUTS, nutpie, HMCECS and MH-SS at their best: handed the posterior's mean and covariance.

Each gives its least effective draws per second. Set-up, compilation and warm-up are not counted.
"""

import contextlib
import io
import sys
import time
from unittest import mock

import jax
import numpy as np
import numpyro
import pyro

from benchmarks.measure import effective_sizes, timed
from minibatch_mcmc.model.layout import Layout
from testbed.hosts import get_host

_ROUND = 30  # draws in one compiled call
_LONG = 1000  # draws. In a shorter chain, every draw counts as effective
# Of nutpie's trees, which is enough to cross a whitened Gaussian. On float32 energies its step can
# adapt to nearly nothing, and it would then take 1,023 steps for each draw.
_DEPTH = 4
STEP_GRID = (1.4, 1.8)  # NUTS's step, over the dimension to the power -1/4


def moments(draws):
    """The mean by site and the covariance, unconstrained: scales are logged."""
    free = {k: np.log(x[0]) if k == "s" or "scale" in k else x[0] for k, x in sorted(draws.items())}
    flat = np.concatenate([x.reshape(len(x), -1) for x in free.values()], 1, dtype=float)
    return {k: np.asarray(x.mean(0, dtype=float)) for k, x in free.items()}, np.cov(flat.T)


def rate(draws, seconds):
    """Of one chain's draws by site. A short chain's least effective size is biased low."""
    count, least = next(iter(draws.values())).shape[1], np.nan_to_num(effective_sizes(draws)).min()
    return (least if count >= _LONG else max(least, count)) / seconds


def full_data(host, model, data, mean, covariance, draws):
    """NUTS has fixed steps, since adaptation often does far worse on float32 energies."""
    known = host, model, data, mean, covariance, draws
    return {
        "NUTS": max(nuts(*known, step) for step in STEP_GRID),
        "nutpie": nutpie(*known, maxdepth=_DEPTH),
    }


def against(ours, peers):
    ratios = {"x NUTS": ours / peers["NUTS"], "x best": ours / max(peers.values())}
    return {"TunaMH": ours, **peers, **ratios}


def nutpie(host, model, data, mean, covariance, draws, **settings):
    """With its low-rank metric, in whitened coordinates, on the host's own gradient."""
    counts = {"chains": 1, "draws": draws, "tune": 100 + len(covariance)}
    trace, stamps = nutpie_run(host, model, data, mean, covariance, **counts, **settings)
    seconds = stamps[-1] - stamps[-1 - int(trace.sample_stats.n_steps.sum())]
    return rate({"theta": trace.posterior.theta.values}, seconds)


def nutpie_run(host, model, data, mean, covariance, **counts):
    """The trace, and the time of each gradient."""
    import nutpie
    from nutpie.compiled_pyfunc import from_pyfunc

    layout = Layout({k: x.shape for k, x in mean.items()})
    root, stamps = np.linalg.cholesky(covariance), []
    centre, energy = layout.join(np, mean), _energy(host, model, host.place(data), layout)

    def log_density(position):
        value, gradient = energy(centre + root @ position)
        stamps.append(time.perf_counter())
        return -float(value), -np.asarray(gradient, float) @ root

    compiled = from_pyfunc(
        layout.size,
        lambda: log_density,
        lambda *_: lambda position: {"theta": centre + root @ position},
        [np.dtype(float)],
        [(layout.size,)],
        ["theta"],
        make_initial_point_fn=lambda _: np.random.default_rng(0).standard_normal(layout.size),
    )
    options = {"seed": 0, "progress_bar": False, "low_rank_modified_mass_matrix": True}
    return nutpie.sample(compiled, **counts, **options), stamps


def _energy(host, model, data, layout):
    """And its gradient, as a function of one flat NumPy vector."""
    if host.name == "numpyro":
        both = jax.jit(
            jax.value_and_grad(
                lambda x, data: numpyro.infer.util.potential_energy(
                    model, data, {}, layout.split(x)
                )
            )
        )
        return lambda theta: both(theta, data)
    potential = pyro.infer.mcmc.util.initialize_model(model, data)[1]

    def energy(theta):
        theta = host.array(theta).requires_grad_()
        with pyro.validation_enabled(False):
            value = potential(layout.split(theta))
        return value.item(), host.xp.autograd.grad(value, theta)[0].numpy()

    return energy


def nuts(host, model, data, mean, covariance, draws, step):
    kernel = informed_nuts(host, model, mean, covariance, step)
    if host.name == "numpyro":
        return _numpyro_rate(kernel, data, mean, draws)
    mcmc, seconds = _pyro_run(kernel, data, mean, 3, draws)
    return rate(host.draws(mcmc), seconds)


def informed_nuts(host, model, mean, covariance, step=STEP_GRID[0], adapt=False, depth=10):
    inverse_mass = {tuple(sorted(mean)): host.place(covariance)}
    options = {
        "adapt_mass_matrix": False,
        "adapt_step_size": adapt,
        "max_tree_depth": depth,
        "step_size": step / len(covariance) ** 0.25,
    }
    if host.name == "numpyro":
        masses = {"dense_mass": list(inverse_mass), "inverse_mass_matrix": inverse_mass}
        return numpyro.infer.NUTS(model, **masses, **options)

    class Informed(pyro.infer.NUTS):
        def _initialize_adapter(self):
            super()._initialize_adapter()
            self.mass_matrix_adapter.inverse_mass_matrix = inverse_mass

    return Informed(model, full_mass=True, **options)


def seconds_per_draw(host, kernel, data, start, warmup, draws):
    if host.name == "pyro":
        return _pyro_run(kernel, data, start, warmup, draws)[1] / draws
    data = host.place(data)
    state = kernel.init(host.key(0), warmup, host.place(start), data, {})
    step = jax.jit(lambda state, data: kernel.sample(state, data, {}))
    stamps = []
    for _ in range(warmup + draws):
        state = jax.block_until_ready(step(state, data))
        stamps.append(time.time())
    return (stamps[-1] - stamps[warmup - 1]) / draws


def _pyro_run(kernel, data, start, warmup, draws):
    """Also the seconds after warm-up."""
    host, stamps = get_host("pyro"), []
    options = {
        "initial_params": host.place(start),
        "hook_fn": lambda *_: stamps.append(time.time()),
    }
    return host.fit(kernel, *data, warmup=warmup, draws=draws, **options), stamps[-1] - stamps[
        warmup - 1
    ]


def hmcecs(data, mean, covariance, batch, draws):
    host = get_host("numpyro")

    def model(X, y):
        beta = host.normal("beta", 2.5, X.shape[1])
        with numpyro.plate("data", len(y), subsample_size=batch):
            X, y = numpyro.subsample(X, event_dim=1), numpyro.subsample(y, event_dim=0)
            numpyro.sample("y", host.dist.Bernoulli(logits=X @ beta), obs=y)

    proxy = numpyro.infer.HMCECS.taylor_proxy(host.place(mean))
    kernel = numpyro.infer.HMCECS(
        informed_nuts(host, model, mean, covariance), num_blocks=100, proxy=proxy
    )
    return _numpyro_rate(kernel, data, mean, draws)


def mh_ss(data, mean, covariance, draws):
    """Second order, on whitened columns. PyMHSS imports packages that this path never calls."""
    unused = ("tensorflow", "statsmodels", "statsmodels.api", "plotnine")
    sys.modules.update(dict.fromkeys(unused, mock.MagicMock()))
    from PyMHSS import algorithms

    root = np.linalg.cholesky(covariance)
    X, start = data[0] @ root, np.linalg.solve(root, mean["beta"])
    with (
        contextlib.redirect_stderr(io.StringIO()),
        mock.patch.object(algorithms, "effective_sample_size"),
    ):
        run = algorithms.MH_SS(
            data[1], X, np.eye(len(root)), start, 0, draws, "logistic", "vectorised", taylor_order=2
        )
    return rate({"beta": (run["parameters"] @ root.T)[None]}, run["cpu_time"])


def _numpyro_rate(kernel, data, mean, draws):
    """The kernel in a bare compiled loop, which is faster than the driver."""
    data, mean = (get_host("numpyro").place(x) for x in (data, mean))
    state = kernel.init(jax.random.key(0), 0, dict(mean), data, {})

    @jax.jit
    def run(state, data):
        def step(state, _):
            state = kernel.sample(state, data, {})
            return state, {name: state.z[name] for name in mean}

        return jax.lax.scan(step, state, length=_ROUND)

    state, _ = jax.block_until_ready(run(state, data))
    seconds, parts = 0.0, []
    for _ in range(draws // _ROUND):
        more, (state, part) = timed(lambda state=state: jax.block_until_ready(run(state, data)))
        seconds, parts = seconds + more, [*parts, part]
    return rate({k: np.concatenate([p[k] for p in parts])[None] for k in mean}, seconds)
