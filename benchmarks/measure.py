"""What the suites measure with."""

import json
import subprocess
import sys
import time

import numpy as np
from numpyro.diagnostics import effective_sample_size


def timed(function, *args, **kwargs):
    start = time.perf_counter()
    result = function(*args, **kwargs)
    return time.perf_counter() - start, result


def effective_sizes(draws):
    """Of every coordinate of (chain, draw, ...) arrays by site."""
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


def in_new_process(module, *arguments):
    """Seconds from start to exit, and the JSON that the process printed last."""
    command = [sys.executable, "-m", module, *map(str, arguments)]
    seconds, done = timed(subprocess.run, command, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return seconds, json.loads(done.stdout.splitlines()[-1])
