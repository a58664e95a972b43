"""The paper's two-mode posterior from a million rows, with a likelihood and bounds of our own."""

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import MCMC

from examples.plots import save
from numpyro_ext import TunaMH, to_arviz

ROWS, VARIANCE, EDGE, WEIGHT = 1_000_000, 2.0, 3.0, 1e-4


def log_likelihood(x, first, second):
    terms = (-((x - mean) ** 2) / (2 * VARIANCE) for mean in (first, first + second))
    return WEIGHT * jnp.logaddexp(*terms)


def model(x):
    theta = numpyro.sample("theta", dist.Uniform(-EDGE, EDGE).expand([2]).to_event(1))
    with numpyro.plate("data", len(x)):
        numpyro.factor("x", log_likelihood(x, theta[0], theta[1]))


def bounds(x):
    """Each partial derivative is at most the distance to the farther mean, over the variance."""
    return WEIGHT * np.sqrt(2) * (np.abs(x) + 2 * EDGE) / VARIANCE


rng = np.random.default_rng(0)
x = rng.normal(rng.integers(2, size=ROWS), np.sqrt(VARIANCE)).astype(np.float32)
mcmc = MCMC(TunaMH(model, bounds=bounds, chi=0.002), num_warmup=100, num_samples=2000)
mcmc.run(jax.random.key(0), x)
print(f"{float(to_arviz(mcmc).sample_stats.rows_read.mean()):,.0f} rows read per draw of 10 steps")

counts, edges = np.histogram(x, 400)
first, second = np.meshgrid(*[np.linspace(-EDGE, EDGE, 120)] * 2)
truth = log_likelihood((edges[1:] + edges[:-1]) / 2, first[..., None], second[..., None]) @ counts
figure, axes = plt.subplots(figsize=(5, 5))
axes.scatter(*mcmc.get_samples()["theta"].T, s=3, alpha=0.4)
axes.contour(
    first,
    second,
    np.exp(truth - truth.max()),
    [0.05, 0.3, 0.6, 0.9],
    colors="black",
    linewidths=0.7,
)
axes.set(xlabel="first mean", ylabel="gap to the second", title="TunaMH draws and the true density")
save(figure, "truncated_mixture")
