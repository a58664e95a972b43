"""25 Gaussians: SGLD stays in one mode per chain, and cyclical SGLD finds them all."""

import matplotlib.pyplot as plt
import numpy as np

from examples.plots import save
from numpyro_ext import SGLD, CyclicalSGLD, reweight
from testbed import targets
from testbed.hosts import get_host

host = get_host("numpyro")
model = targets.with_noise(host, targets.gaussian_grid(host, np.ones(25), np.full(25, 0.03)), 2)
kernels = [
    SGLD(model, batch_size=10, step_size=lambda step: 0.05 / (1 + step) ** 0.55, steps_per_draw=33),
    CyclicalSGLD(
        model,
        batch_size=10,
        step_size=0.09,
        steps_per_cycle=1666,
        draws_per_cycle=50,
        exploration=0.25,
    ),
]
figure, panels = plt.subplots(1, 2, figsize=(10, 5), sharex=True, sharey=True)
for kernel, panel in zip(kernels, panels, strict=True):
    mcmc = host.fit(kernel, targets.noise_rows(2), warmup=0, draws=1500, chains=4)
    x, result = host.draws(mcmc)["x"].reshape(-1, 2), reweight(mcmc)
    nearest = np.linalg.norm(x[:, None] - targets.CENTRES, axis=-1).argmin(1)
    plain, weighted = (
        np.abs(np.bincount(nearest, weights, 25) - 1 / 25).sum() / 2
        for weights in (np.full(len(x), 1 / len(x)), result.weights.ravel())
    )
    name = type(kernel).__name__
    print(f"{name}: {result.message} Total variation {plain:.3f}; reweighted {weighted:.3f}")
    panel.scatter(*x.T, s=2, alpha=0.3)
    panel.set(title=name, xlim=(-5.5, 5.5), ylim=(-5.5, 5.5))
save(figure, "gaussian_grid")
