"""Runs that are killed, runs with many large draws, and data that stay on disk."""

import functools
import signal
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np

from benchmarks.measure import isolated, timed
from benchmarks.memory import watch_own_bytes
from minibatch_mcmc.results.storage import checkpoint
from testbed import kills
from testbed.families import FAMILIES
from testbed.hosts import NAMES, get_host

ROWS, COLUMNS, PART = 10**8, 10, 10**6


def killed(host_name):
    with tempfile.TemporaryDirectory() as name:
        folder, draws = Path(name), 250
        hits = kills.kill_repeatedly(host_name, folder / "a", draws, [signal.SIGKILL] * 20, 0.2)
        resumed, whole = (kills.run(host_name, folder / x, draws) for x in "ab")
    return {
        "kills": hits,
        "values that differ": sum((resumed[k] != x).sum() for k, x in whole.items()),
    }


def segments(host_name):
    host, rng, at_saves, save = get_host(host_name), np.random.default_rng(0), [], checkpoint.save
    model = host.ext.zoo.BNN((1000, 1000), "categorical")
    data = host.place((rng.random((2000, 500)), rng.integers(10, size=2000)))
    mcmc = host.mcmc(host.ext.SGHMC(model, step_size=1e-6, steps_per_draw=2), warmup=0, draws=100)
    readings = watch_own_bytes()
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.object(
            checkpoint, "save", lambda *x: (save(*x), at_saves.append(len(readings)))
        ),
    ):
        host.run_resumable(mcmc, folder, 0, *data, save_every=0)
    return {
        "segments": len(at_saves),
        "MB of draws": sum(x.nbytes for x in host.draws(mcmc).values()) / 1e6,
        "peak MB in segments 6 to 15": max(readings[at_saves[4] : at_saves[14]]) / 1e6,
        "in segments 91 to 100": max(readings[at_saves[-11] : at_saves[-1]]) / 1e6,
        "while mapping the draws": max(readings[at_saves[-1] :]) / 1e6,
    }


@functools.cache
def files():
    """A logistic regression on disk, and its Laplace approximation, which is all but exact."""
    folder, rng = tempfile.TemporaryDirectory(), np.random.default_rng(0)
    X = np.lib.format.open_memmap(f"{folder.name}/X.npy", "w+", np.float32, (ROWS, COLUMNS))
    y = np.lib.format.open_memmap(f"{folder.name}/y.npy", "w+", np.float32, (ROWS,))
    beta, gradient, information = np.linspace(-1, 1, COLUMNS), 0, 0
    for part in (slice(at, at + PART) for at in range(0, ROWS, PART)):
        X[part] = rng.standard_normal((PART, COLUMNS), np.float32)
        rows = X[part].astype(float)
        chance = 1 / (1 + np.exp(-rows @ beta))
        y[part] = rng.random(PART) < chance
        gradient += (y[part] - chance) @ rows
        information += rows.T * (chance * (1 - chance)) @ rows
    covariance = np.linalg.inv(information)
    return folder, beta + covariance @ gradient, np.diag(covariance) ** 0.5


def from_disk(host_name, kernel, folder, mean, deviations):
    host, readings = get_host(host_name), watch_own_bytes()
    data = [np.load(f"{folder}/{name}.npy", mmap_mode="r") for name in "Xy"]
    mcmc = host.mcmc(getattr(host.ext, kernel)(FAMILIES["logistic"].model(host)), 500, 4000)
    seconds = timed(host.run, mcmc, 0, *data)[0]
    draws = (host.draws(mcmc)["beta"][0] - mean) / deviations
    return {
        "seconds": seconds,
        "peak MB": max(readings) / 1e6,
        "worst mean, in sd": np.abs(draws.mean(0)).max(),
        "worst sd, relative": np.abs(draws.std(0) - 1).max(),
    }


def on_disk(host_name, kernel):
    folder, *truth = files()
    return isolated(from_disk, host_name, kernel, folder.name, *truth)


def rows(_):
    for name in NAMES:
        yield f"{name}, 20 kills", functools.partial(killed, name)
        yield f"{name}, 100 segments", functools.partial(isolated, segments, name)
        for kernel in ("TunaMH", "SGHMC"):
            yield f"{name}, {kernel} from disk", functools.partial(on_disk, name, kernel)
