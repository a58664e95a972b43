"""`zoo.BNN(hidden=(50,))` under `CyclicalSGHMC` on five UCI sets, with one setting for all."""

import functools
from pathlib import Path

import numpy as np

from benchmarks.measure import timed
from testbed.hosts import get_host

MC_DROPOUT = {"concrete": -2.93, "energy": -1.21, "kin8nm": 1.14, "power": -2.80, "yacht": -1.25}
SPLITS = 10


def scores(folder, name):
    host, data = get_host("numpyro"), np.load(Path(folder) / "uci" / f"{name}.npz")
    X, y, results = data["X"], data["y"].ravel(), []
    for test in data["test_rows"][:SPLITS]:
        train = np.setdiff1d(np.arange(len(y)), test)
        kernel = host.ext.CyclicalSGHMC(host.ext.zoo.BNN(hidden=(50,)), steps_per_draw=200)
        seconds, mcmc = timed(host.fit, kernel, X[train], y[train], warmup=200, draws=200, chains=4)
        results.append(host.ext.predict(mcmc, X[test]).scores(y[test]) | {"seconds": seconds})
    means = {key: np.mean([result[key] for result in results]) for key in results[0]}
    error = np.std([result["log_likelihood"] for result in results], ddof=1) / SPLITS**0.5
    return means | {"its standard error": error, "MC dropout's": MC_DROPOUT[name]}


def rows(folder):
    for name in MC_DROPOUT if folder else ():
        yield name, functools.partial(scores, folder, name)
