"""Flights: seconds until every mean is within 0.1 posterior sd and every sd within 10%.

Ours counts set-up, compilation and warm-up. BlackJAX is handed the mode for its control variates and
its start, and a dense preconditioner. It is not charged for compilation, and gets the best step size
and batch of a grid.
"""

import itertools

import jax
import numpy as np

from benchmarks.measure import timed
from benchmarks.tuna_peers import LOGISTIC, flights
from testbed.hosts import get_host

_PEER_SECONDS, _GRID = 5, tuple(itertools.product((0.01, 0.03, 0.1), (256, 2048)))


def error(draws, reference):
    """In units of the allowed error."""
    mean, sd = reference.mean(0, dtype=float), reference.std(0, dtype=float)
    gaps = [(draws.mean(0, dtype=float) - mean) / sd, draws.std(0, dtype=float) / sd - 1]
    return float(np.nan_to_num(np.abs(gaps).max() / 0.1, nan=np.inf))


def ours(host, name, data, reference):
    for draws in (1000, 2000, 4000, 8000, 16_000):
        kernel = getattr(host.ext, name)(LOGISTIC.model(host))
        seconds, mcmc = timed(host.fit, kernel, *data, warmup=100, draws=draws)
        if error(host.draws(mcmc)["beta"][0], reference) < 1:
            return seconds
    return np.inf


def peer(data, reference, size, batch):
    """The seconds taken, and the error then: below 1, unless time ran out."""
    import blackjax
    from blackjax.sgmcmc import gradients

    root, rows = np.linalg.cholesky(np.cov(reference.T)), len(data[1])
    data = jax.device_put((data[0] @ root, data[1]))

    def log_likelihood(beta, row):
        return row[1] * (row[0] @ beta) - jax.nn.softplus(row[0] @ beta)

    plain = gradients.grad_estimator(
        lambda x: -((root @ x) ** 2).sum() / 12.5, log_likelihood, rows
    )
    position = jax.numpy.asarray(np.linalg.solve(root, reference.mean(0)))
    update = blackjax.sgld(gradients.control_variates(plain, position, data)).step

    @jax.jit
    def run(position, key, data):
        def step(position, key):
            first, second = jax.random.split(key)
            picked = jax.random.randint(first, (batch,), 0, rows)
            return (
                position := update(second, position, tuple(x[picked] for x in data), size)
            ), position

        return jax.lax.scan(step, position, jax.random.split(key, 2000))[1][9::10]

    run(position, jax.random.key(0), data).block_until_ready()
    seconds, parts = 0.0, []
    while seconds < _PEER_SECONDS and not (parts and error(np.concatenate(parts), reference) < 1):
        more, part = timed(
            lambda *x: np.asarray(run(*x)), position, jax.random.key(len(parts)), data
        )
        seconds, parts, position = seconds + more, [*parts, part @ root.T], part[-1]
    return seconds, error(np.concatenate(parts), reference)


def compare():
    host, data = get_host("numpyro"), flights()
    reference = host.draws(host.fit(host.ext.TunaMH(LOGISTIC.model(host)), *data, draws=40_000))[
        "beta"
    ][0]
    result = {f"{name} s": ours(host, name, data, reference) for name in ("SGLD", "SGHMC")}
    runs = [peer(data, reference, *settings) for settings in _GRID]
    seconds, left = min(runs, key=lambda run: (max(run[1], 1), run[0]))
    return {**result, "BlackJAX s": seconds, "its error / allowed": left}


def rows(_):
    yield "flights", compare
