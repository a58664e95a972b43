"""TunaMH on likelihoods as practitioners write them, and its other routes, against NUTS and nutpie.

Each sampler gets a new process. A whole call is four chains of 1,000 draws, after the imports.
"""

import functools
import importlib
import warnings

import numpy as np

from benchmarks.measure import effective_sizes, isolated, timed
from benchmarks.memory import peak_bytes
from testbed import likelihoods
from testbed.hosts import NAMES, get_host

CHAINS, DRAWS = 4, 1000
TOO_LONG = 600  # seconds. A slower NUTS is timed on a short chain, and scaled


def unscaled(host, rows):
    """A regression on a year, an age and its square."""
    rng = np.random.default_rng(0)
    year, age = rng.integers(1974, 2019, rows), rng.uniform(18, 80, rows)
    X = np.column_stack([np.ones(rows), year, age, age**2])

    def model(X, y):
        scale = host.sample("scale", host.dist.HalfCauchy(1e4))
        host.sample("y", host.dist.Normal(X @ host.normal("b", 1e5, 4), scale), obs=y)

    return model, (X, X @ [-1e5, 50, 2000, -20] + 2e4 * rng.normal(size=rows))


def problem(host_name, name, rows):
    """With no `rows`, a likelihood gets its public data."""
    warnings.simplefilter("ignore")
    host = get_host(host_name)
    if name == "unscaled":
        model, data = unscaled(host, rows)
    elif rows:
        model, data = likelihoods.MODELS[name](host), likelihoods.simulated(name, rows)
    else:
        from testbed import surveys

        model, data = likelihoods.MODELS[name](host), surveys.data(name)
    return host, model, host.place(data)


def whole_call(sampler, *which, chains=CHAINS, draws=DRAWS):
    """Seconds, the least effective size, and whether it took NUTS's steps."""
    host, model, data = problem(*which)
    if sampler == "nutpie":
        from benchmarks.exact_peers import nutpie_run

        bound = importlib.import_module(f"{host.name}_ext.tracing.bound_model").BoundModel
        layout = bound(model, (data, {})).traced.layout
        start = layout.split(np.zeros(layout.size)), np.eye(layout.size)
        seconds, (trace, _) = timed(
            nutpie_run, host, model, data, *start, chains=chains, draws=draws
        )
        return seconds, effective_sizes({"theta": trace.posterior.theta.values}).min(), True
    kernel = host.ext.TunaMH(model) if sampler == "TunaMH" else host.nuts(model, dense=True)
    seconds, mcmc = timed(host.fit, kernel, *data, warmup=draws, draws=draws, chains=chains)
    is_nuts = sampler == "NUTS" or host.ext.to_arviz(mcmc).posterior.attrs["route"] == "nuts"
    return seconds, effective_sizes(host.draws(mcmc)).min(), is_nuts


def against_peers(*which):
    runs = {name: isolated(whole_call, name, *which) for name in ("TunaMH", "nutpie")}
    if runs["nutpie"][0] * 5 < TOO_LONG:
        runs["NUTS"] = isolated(whole_call, "NUTS", *which)
    else:  # every draw then counts as effective
        seconds = isolated(functools.partial(whole_call, chains=1, draws=200), "NUTS", *which)[0]
        runs["NUTS (scaled)"] = seconds * CHAINS * DRAWS / 200, CHAINS * DRAWS, True
    ours, *peers = (size / seconds for seconds, size, _ in runs.values())
    cells = {
        f"{name} {unit}": x
        for name, run in runs.items()
        for unit, x in zip(("s", "ESS"), run, strict=False)
    }
    return cells | {"on the NUTS route": runs["TunaMH"][2], "x best": ours / max(peers)}


def sampling(name, rows, draws, route=None):
    """Against NUTS and nutpie when they are handed the posterior's mean and covariance."""
    from benchmarks import exact_peers
    from benchmarks.measure import warm_rate

    host, model, data = problem("numpyro", name, rows)
    kernel = host.ext.TunaMH(model, route=route)
    ours = warm_rate(host, kernel, data, draws)[0]
    plan = kernel.current_plan()
    frame, layout = plan.chain.whitening, plan.model.layout
    known = layout.split(frame.mean), frame.root @ frame.root.T
    return exact_peers.against(ours, exact_peers.full_data(host, model, data, *known, 60))


def growth(rows):
    host, model, data = problem("numpyro", "tobit", rows)
    likelihoods.simulated.cache_clear()
    seconds = timed(host.ext.explain, model, *data)[0]
    return {
        "set-up s": seconds,
        "data MB": sum(x.nbytes for x in data) / 1e6,
        "peak MB": peak_bytes() / 1e6,
    }


def rows(_):
    for host in NAMES:
        for name in likelihoods.MODELS:
            yield f"{host}, {name}", functools.partial(against_peers, host, name, None)
        for count in (400, 5000):
            yield (
                f"{host}, unscaled, {count}",
                functools.partial(against_peers, host, "unscaled", count),
            )
    for name in likelihoods.MODELS:
        draws = 2000 if name in likelihoods.KINKED else 50_000
        yield f"sampling, {name}", functools.partial(isolated, sampling, name, 10**6, draws)
    forced = "zero_inflated", 100_000, 4000, "whole-pass"
    yield "sampling, whole-pass", functools.partial(isolated, sampling, *forced)
    for count in (10**5, 10**6, 10**7):
        yield f"growth, {count:,}", functools.partial(isolated, growth, count)
