"""Seconds for every kernel and public function, on inputs that no default was tuned to.

Cold is the first call in a new process, after the imports. Warm is the same call again.
"""

import contextlib
import functools
import io
import itertools
import tempfile
import warnings

import numpy as np

from benchmarks.measure import effective_sizes, isolated, timed
from testbed.hosts import BASELINES, NAMES, get_host

ROWS = {"small": 3000, "usual": 100_000, "ten times": 1_000_000}
KERNELS = ("TunaMH", "SGLD", "SGHMC", "CyclicalSGLD", "CyclicalSGHMC", "AMAGOLD", "PoissonGibbs")
COUNTS = {"warmup": 200, "draws": 400}


def claims(host, rows):
    """Counts with an exposure, six correlated columns in odd units, and a rare indicator."""
    rng = np.random.default_rng(7)
    X = (rng.standard_normal((rows, 6)) + rng.standard_normal((rows, 1))) * np.geomspace(0.1, 30, 6)
    X, exposure = np.column_stack([X, rng.random(rows) < 0.02]), rng.uniform(0.2, 2, rows)
    y = rng.poisson(exposure * np.exp(X @ (0.1 / X.std(0)) - 1))

    def model(X, exposure, y=None):
        rate = exposure * host.xp.exp(host.normal("level", 3.0) + X @ host.normal("beta", 3.0, 7))
        with host.plate("policies", len(X)):
            host.sample("y", host.dist.Poisson(rate), obs=y)

    return model, (X, exposure, y * 1.0)


def field(host, pairs):
    """A four-state Potts field with about this many weak couplings."""
    rng, size = np.random.default_rng(7), round((2 * pairs) ** 0.5)
    first, second = np.triu_indices(size, 1)

    def model(fields, first, second, weights):
        x = host.sample("x", host.dist.Categorical(logits=fields).to_event(1))
        host.factor("edges", (weights * (x[first] == x[second])).sum())

    return model, (
        rng.normal(0, 0.5, (size, 4)),
        first,
        second,
        rng.exponential(1.5 / size, len(first)),
    )


def kernel_times(host_name, name, rows, bar):
    warnings.simplefilter("ignore")
    host = get_host(host_name)
    model, data = (field if name == "PoissonGibbs" else claims)(host, rows)
    mcmc, data = host.mcmc(getattr(host.ext, name)(model), bar=bar, **COUNTS), host.place(data)
    with contextlib.redirect_stderr(io.StringIO()):
        cold, warm = (timed(host.run, mcmc, 0, *data)[0] for _ in range(2))
    if bar:
        return {"cold, bar": cold, "warm, bar": warm}
    return {"cold": cold, "warm": warm, "ESS": effective_sizes(host.draws(mcmc)).min()}


def kernel(*arguments):
    return isolated(kernel_times, *arguments, True) | isolated(kernel_times, *arguments, False)


def function_times(host_name, rows):
    warnings.simplefilter("ignore")
    host, folder, numbers = get_host(host_name), tempfile.TemporaryDirectory(), itertools.count()
    ext, (model, data) = host.ext, claims(host, rows)
    data, network = host.place(data), ext.zoo.BNN(likelihood="poisson")
    mcmc, new = host.fit(ext.TunaMH(model), *data, **COUNTS), [x[: rows // 10] for x in data]
    diagnosis, prediction = (
        functools.cache(lambda: ext.diagnose(mcmc)),
        functools.cache(lambda: ext.predict(mcmc, *new)),
    )
    calls = {
        "to_arviz": lambda: ext.to_arviz(mcmc),
        "log_likelihood": lambda: ext.to_arviz(mcmc, log_likelihood=True),
        "diagnose": lambda: (diagnosis.cache_clear(), diagnosis()),
        "save": lambda: diagnosis().save(f"{folder.name}/report.html"),
        "reweight": lambda: ext.reweight(mcmc),
        "predict": lambda: (prediction.cache_clear(), prediction()),
        "interval": lambda: prediction().interval(),
        "log_prob": lambda: prediction().log_prob(new[-1]),
        "run_resumable": lambda: host.run_resumable(
            mcmc, f"{folder.name}/{next(numbers)}", 0, *data
        ),
        "open_run": lambda: ext.open_run(f"{folder.name}/0"),
    }
    for name in BASELINES:
        calls[name] = functools.partial(
            getattr(ext.baselines, name), network, data[0], data[2], steps=500
        )
    return {
        f"{name}{when}": timed(call)[0] for name, call in calls.items() for when in ("", " again")
    }


def rows(_):
    for host_name, (size, count) in itertools.product(NAMES, ROWS.items()):
        for name in KERNELS:
            yield f"{host_name}, {name}, {size}", functools.partial(kernel, host_name, name, count)
        functions = functools.partial(isolated, function_times, host_name, count)
        yield f"{host_name}, functions, {size}", functions
