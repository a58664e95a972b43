"""What the suites measure with."""

import json
import multiprocessing
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np


def timed(function, *args, **kwargs):
    start = time.perf_counter()
    result = function(*args, **kwargs)
    return time.perf_counter() - start, result


def effective_sizes(draws):
    """Of every coordinate of (chain, draw, ...) arrays by site."""
    from numpyro.diagnostics import effective_sample_size  # not part of a Pyro user's start

    draws = {name: x for name, x in draws.items() if np.ptp(x, axis=1).any()}
    sizes = [np.ravel(effective_sample_size(np.asarray(x, float))) for x in draws.values()]
    most = np.prod(next(iter(draws.values())).shape[:2])
    # The estimator turns negative for a strongly antithetic chain.
    return np.where((sizes := np.concatenate(sizes)) > 0, sizes, most * np.log10(most))


def warm_rate(host, kernel, data, draws):
    """The least effective draws per second through the driver, and those draws.

    A run of four draws is subtracted, which leaves out set-up and compilation, as for the peers.
    """
    times = [timed(host.fit, kernel, *data, warmup=0, draws=4)[0] for _ in range(3)]
    seconds, mcmc = timed(host.fit, kernel, *data, warmup=0, draws=draws)
    return effective_sizes(host.draws(mcmc)).min() / (seconds - min(times)), host.draws(mcmc)


def isolated(function, *arguments):
    """`function(*arguments)` in a new process."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def in_new_process(module, *arguments):
    """Seconds from start to exit, and the JSON that the process printed last."""
    command = [sys.executable, "-m", module, *map(str, arguments)]
    seconds, done = timed(subprocess.run, command, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return seconds, json.loads(done.stdout.splitlines()[-1])
