"""A Gaussian process on many rows against its peers, and `predict` against the host's `Predictive`."""

import functools

import numpy as np
from scipy import special

from benchmarks.measure import isolated, timed, warm_rate
from benchmarks.memory import peak_bytes
from testbed.families import FAMILIES
from testbed.hosts import NAMES, get_host

# Of the peers' trees. Each of their draws counts as effective, so a limit can only favour them.
DEPTH = 5


def classification(host_name, inputs):
    """The peers get TunaMH's mean and covariance, which spares them a warm-up of hours."""
    host, rng = get_host(host_name), np.random.default_rng(0)
    X = rng.uniform(-2, 2, (300_000, inputs))
    data = X, 1.0 * (rng.random(len(X)) < special.expit(np.sin(2 * X[:, 0]) * np.cos(X[:, -1]) * 2))
    model = host.ext.zoo.GP(likelihood="bernoulli", basis=20 if inputs == 1 else 8)
    kernel = host.ext.TunaMH(model)
    cold = timed(host.fit, kernel, *data, warmup=500, draws=1000)[0]
    ours, draws = warm_rate(host, kernel, data, 4000)
    return {"cold s": cold, **against_peers(host, model, data, ours, draws)}


def against_peers(host, model, data, ours, draws):
    """With tuned steps. Too few draws for an effective size, so each is counted as effective."""
    from benchmarks import exact_peers  # imports both hosts, which `prediction` must not weigh

    fixed = {name: draws.pop(name) for name in ("X_units", "X_span")}
    draws |= {name: np.log(draws[name]) for name in ("amplitude", "length_scale")}
    flat = np.concatenate([x[0].reshape(x.shape[1], -1) for _, x in sorted(draws.items())], 1)
    start = {name: np.array(x[0, -1]) for name, x in draws.items()} | {
        name: np.zeros(0) for name in fixed
    }
    known = host, model, data, start, np.cov(flat.T)
    kernel = exact_peers.informed_nuts(host, model, *known[3:], 0.3, adapt=True, depth=DEPTH)
    counts = (15, 15) if host.name == "numpyro" else (8, 4)
    peers = {
        "NUTS": 1 / exact_peers.seconds_per_draw(host, kernel, data, start, *counts),
        "nutpie": exact_peers.nutpie(*known, counts[1], maxdepth=DEPTH),
    }
    return exact_peers.against(ours, peers)


def prediction(host_name, name, method):
    host, (X, y) = get_host(host_name), FAMILIES["normal"].data(100_000, 10)
    model = host.ext.zoo.BNN((50,) if name == "network" else ())
    kernel = host.ext.SGLD(model, step_size=1e-6, steps_per_draw=1)
    mcmc, X = host.fit(kernel, X[:2000], y[:2000], warmup=0, draws=1000), host.place(X)

    def ours():
        return host.ext.predict(mcmc, X).std

    def theirs():
        # In one call, Pyro's takes more than 20 GB for the network.
        samples, size = mcmc.get_samples(), 100 if host_name == "pyro" else 1000
        batches = (
            {k: x[at : at + size] for k, x in samples.items()} for at in range(0, 1000, size)
        )
        return [host.numpy(host.predictive(model, batch, X)) for batch in batches]

    seconds = [timed(ours if method == "predict" else theirs)[0] for _ in range(2)]
    return {
        f"{method}: cold s": seconds[0],
        f"{method}: again s": seconds[1],
        f"{method}: peak MB": peak_bytes() / 1e6,
    }


def both_predictions(*arguments):
    return isolated(prediction, *arguments, "predict") | isolated(
        prediction, *arguments, "Predictive"
    )


def rows(_):
    for host_name in NAMES:
        for inputs in (1, 2):
            yield (
                f"{host_name}, GP, {inputs} inputs",
                functools.partial(classification, host_name, inputs),
            )
        for name in ("linear", "network"):
            yield (
                f"{host_name}, predict, {name}",
                functools.partial(both_predictions, host_name, name),
            )
