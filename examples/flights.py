"""Which of 327,346 flights arrive late? A logistic regression, with TunaMH in place of NUTS."""

import time

import arviz
import jax
import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import MCMC

from examples.plots import save
from numpyro_ext import TunaMH, to_arviz
from testbed.datasets import flights


def model(X, y):
    with numpyro.plate("column", X.shape[1]):
        beta = numpyro.sample("beta", dist.Normal(0, 2.5))
    with numpyro.plate("flight", len(y)):
        numpyro.sample("late", dist.Bernoulli(logits=X @ beta), obs=y)


data, start = flights(), time.perf_counter()
mcmc = MCMC(
    TunaMH(model), num_warmup=500, num_samples=1000, num_chains=4, chain_method="sequential"
)
mcmc.run(jax.random.key(0), data["X"], data["late"])
seconds = time.perf_counter() - start

idata = to_arviz(mcmc, coords={"column": data["columns"]})
print(arviz.summary(idata).to_string())
rows = float(idata.sample_stats.rows_read.mean())
print(f"{seconds:.1f} s; {rows:.0f} of {len(data['late']):,} rows read per draw")

low, median, high = np.quantile(idata.posterior.beta, [0.025, 0.5, 0.975], axis=(0, 1))
figure, axes = plt.subplots(figsize=(6, 8))
axes.errorbar(median, data["columns"], xerr=[median - low, high - median], fmt="o", markersize=3)
axes.axvline(0, color="grey", linewidth=0.5)
axes.invert_yaxis()
axes.set(xlabel="log odds of arriving over 15 minutes late (median and 95% interval)")
save(figure, "flights")
