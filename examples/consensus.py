"""Shards that never talk to each other: sample each apart, then merge them by consensus.

The merge is exact only for Gaussian posteriors. `distributed=True` has no such limit.
"""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import MCMC
from numpyro.infer.hmc_util import consensus

from numpyro_ext import TunaMH


def model(X, y, shards=1):
    with numpyro.handlers.scale(scale=1 / shards):  # the shards' priors multiply to the whole one
        beta = numpyro.sample("beta", dist.Normal(0, 2.5).expand([X.shape[1]]).to_event(1))
    numpyro.sample("y", dist.Bernoulli(logits=X @ beta), obs=y)


def draws(seed, *arguments):
    mcmc = MCMC(TunaMH(model), num_warmup=200, num_samples=4000, progress_bar=False)
    mcmc.run(jax.random.key(seed), *arguments)
    return mcmc.get_samples()


rng = np.random.default_rng(0)
X = rng.standard_normal((400_000, 3))
y = rng.logistic(size=len(X)) < X @ [1.0, -0.5, 0.0]
merged = consensus([draws(at, X[at::4], y[at::4], 4) for at in range(4)])["beta"]
whole = draws(4, X, y)["beta"]
print("means differ by", (merged.mean(0) - whole.mean(0)) / whole.std(0), "standard deviations")
print("ratio of standard deviations", merged.std(0) / whole.std(0))
