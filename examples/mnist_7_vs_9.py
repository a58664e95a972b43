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
from pyro.infer import MCMC, RandomWalkKernel
from scipy.special import expit

from examples.plots import save
from pyro_ext import TunaMH, to_arviz
from testbed.datasets import mnist_7_vs_9

(X, y), (X_test, y_test) = mnist_7_vs_9(sys.argv[1])


def model(X, y):
    beta = pyro.sample("beta", dist.Normal(0.0, 10.0).expand([X.shape[1]]).to_event(1))
    pyro.sample("y", dist.Bernoulli(logits=X @ beta).to_event(1), obs=y)


def trace(kernel, warmup, draws):
    """Test accuracy of the running posterior mean prediction, by seconds and by rows read."""
    pyro.set_rng_seed(0)
    stamps, start = [], time.perf_counter()
    options = {"initial_params": {"beta": torch.zeros(X.shape[1])}, "disable_progbar": True}
    mcmc = MCMC(
        kernel, draws, warmup, hook_fn=lambda *_: stamps.append(time.perf_counter()), **options
    )
    mcmc.run(torch.from_numpy(X), torch.from_numpy(y))
    is_ours = isinstance(kernel, TunaMH)
    rows = to_arviz(mcmc).sample_stats.rows_read.values[0] if is_ours else np.full(draws, len(y))
    chances = expit(mcmc.get_samples()["beta"].numpy() @ X_test.T).cumsum(0)
    accuracy = ((chances > np.arange(1, draws + 1)[:, None] / 2) == y_test).mean(1)
    return np.array(stamps[warmup:]) - start, rows.cumsum() + warmup * rows.mean(), accuracy


paper = TunaMH(model, control_variates=False, step_size=1e-3, chi=1e-5, steps_per_draw=15)
runs = {
    "full MH": trace(RandomWalkKernel(model, init_step_size=5e-3), 0, 3000),
    "the paper's TunaMH": trace(paper, 0, 3000),
    "our default": trace(TunaMH(model), 30, 200),
}
figure, (by_time, by_rows) = plt.subplots(1, 2, figsize=(10, 4), sharey=True)
for name, (seconds, rows, accuracy) in runs.items():
    print(f"{name}: {accuracy[-1]:.1%} after {seconds[-1]:.1f} s and {rows[-1]:,.0f} rows")
    by_time.semilogx(seconds, accuracy, label=name)
    by_rows.semilogx(rows, accuracy)
by_time.set(xlabel="seconds", ylabel="test accuracy", ylim=(0.6, 1))
by_rows.set(xlabel="rows read (warm-up rows estimated)")
by_time.legend()
save(figure, "mnist_7_vs_9")
