"""A minibatch test that is only approximate goes wrong where a few rows matter; TunaMH does not.

AustereMH (Korattikara, Chen and Welling, 2014) reads rows until a t-test is confident. Here 30 of
100,000 labels are positive, so its first batch seldom holds one and it is confidently wrong.
"""

import jax
import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import MCMC
from scipy import stats

from examples.plots import save
from numpyro_ext import TunaMH

ROWS, POSITIVES, PRIOR = 100_000, 30, stats.norm(-8, 1)
y = (np.arange(ROWS) < POSITIVES).astype(np.float32)


def model(y):
    logit = numpyro.sample("logit", dist.Normal(PRIOR.mean(), PRIOR.std()))
    numpyro.sample("y", dist.Bernoulli(logits=logit), obs=y)


def austere_mh(rng, steps, batch=2000, risk=0.05):
    here, draws = -8.0, []
    for _ in range(steps):
        there = here + 0.4 * rng.standard_normal()
        threshold = (np.log(rng.random()) + PRIOR.logpdf(here) - PRIOR.logpdf(there)) / ROWS
        order = rng.permutation(ROWS)
        for count in range(batch, ROWS + 1, batch):
            changes = (
                y[order[:count]] * (there - here) - np.logaddexp(0, there) + np.logaddexp(0, here)
            )
            error = changes.std() * np.sqrt((1 - count / ROWS) / count)
            if abs(changes.mean() - threshold) >= stats.t.isf(risk, count - 1) * error:
                break
        here = there if changes.mean() > threshold else here
        draws.append(here)
    return np.array(draws)


mcmc = MCMC(TunaMH(model), num_warmup=200, num_samples=5000)
mcmc.run(jax.random.key(0), y)
runs = {
    "TunaMH": mcmc.get_samples()["logit"],
    "AustereMH": austere_mh(np.random.default_rng(0), 3000),
}

grid = np.linspace(-12, -7, 1000)
log_density = PRIOR.logpdf(grid) + POSITIVES * grid - ROWS * np.logaddexp(0, grid)
density = np.exp(log_density - log_density.max())
figure, axes = plt.subplots()
axes.plot(grid, density / np.trapezoid(density, grid), "black", label="truth")
print(f"truth: mean {np.average(grid, weights=density):.3f}")
for name, draws in runs.items():
    print(f"{name}: mean {draws.mean():.3f}")
    axes.hist(draws, 50, density=True, alpha=0.6, label=name)
axes.set(xlabel="log odds")
axes.legend()
save(figure, "inexact_test")
