"""The TunaMH paper's logistic regression. Pass the folder that holds mnist_7_vs_9.npz.

With 12,214 nearly separable rows our default finds that minibatching does not pay, and says so.
"""

import sys
import time

import matplotlib.pyplot as plt
import numpy as np
import pyro
import pyro.distributions as dist
import torch
from pyro.infer import MCMC
from scipy.special import expit, log_expit

from examples.plots import save
from pyro_ext import TunaMH, to_arviz
from testbed.datasets import mnist_7_vs_9

(X, y), (X_test, y_test) = mnist_7_vs_9(sys.argv[1])


def model(X, y):
    beta = pyro.sample("beta", dist.Normal(0.0, 10.0).expand([X.shape[1]]).to_event(1))
    pyro.sample("y", dist.Bernoulli(logits=X @ beta).to_event(1), obs=y)


def tuna_mh(kernel, warmup, draws):
    """Each draw, the seconds until it, and the rows read until it."""
    pyro.set_rng_seed(0)
    stamps, start = [], time.perf_counter()
    options = {"initial_params": {"beta": torch.zeros(X.shape[1])}, "disable_progbar": True}
    mcmc = MCMC(
        kernel, draws, warmup, hook_fn=lambda *_: stamps.append(time.perf_counter()), **options
    )
    mcmc.run(torch.from_numpy(X), torch.from_numpy(y))
    rows = to_arviz(mcmc).sample_stats.rows_read.values[0]
    seconds = np.array(stamps[warmup:]) - start
    return mcmc.get_samples()["beta"].numpy(), seconds, rows.cumsum() + warmup * rows.mean()


def full_mh(steps, step_size=5e-3):
    rng, start = np.random.default_rng(0), time.perf_counter()
    signed, here, density, draws, seconds = (2 * y - 1)[:, None] * X, 0, -np.inf, [], []
    for _ in range(steps):
        there = here + step_size * rng.standard_normal(X.shape[1], np.float32)
        proposed = log_expit(signed @ there).sum(dtype=float) - there @ there / 200
        if np.log(rng.random()) < proposed - density:
            here, density = there, proposed
        draws.append(here)
        seconds.append(time.perf_counter() - start)
    return np.array(draws), seconds, len(y) * np.arange(1, steps + 1)


paper = TunaMH(model, control_variates=False, step_size=1e-3, chi=1e-5, steps_per_draw=15)
runs = {
    "full MH": full_mh(5000),
    "the paper's TunaMH": tuna_mh(paper, 0, 3000),
    "our default": tuna_mh(TunaMH(model), 30, 200),
}
figure, (by_time, by_rows) = plt.subplots(1, 2, figsize=(10, 4), sharey=True)
for name, (draws, seconds, rows) in runs.items():
    votes = (expit(draws @ X_test.T) - 0.5).cumsum(0)
    accuracy = ((votes > 0) == y_test).mean(1)
    print(f"{name}: {accuracy[-1]:.1%} after {seconds[-1]:.1f} s and {rows[-1]:,.0f} rows")
    by_time.semilogx(seconds, accuracy, label=name)
    by_rows.semilogx(rows, accuracy)
by_time.set(xlabel="seconds", ylabel="test accuracy", ylim=(0.6, 1))
by_rows.set(xlabel="rows read (warm-up rows estimated)")
by_time.legend()
save(figure, "mnist_7_vs_9")
