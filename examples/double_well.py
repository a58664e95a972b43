"""A double well with noisy gradients: at one step size SGHMC is biased and AMAGOLD is exact."""

import matplotlib.pyplot as plt
import numpy as np

from examples.plots import save
from numpyro_ext import AMAGOLD, SGHMC
from testbed import targets
from testbed.hosts import get_host

host, h, beta = get_host("numpyro"), 0.25, 0.25
model, common = (
    targets.with_noise(host, targets.double_well, 1),
    {"batch_size": 10, "steps_per_draw": 10},
)
kernels = [
    SGHMC(model, step_size=h**2, friction=2 * h * beta, **common),
    AMAGOLD(model, step_size=h, friction=beta, **common),
]
edges = np.linspace(-6, 5, 111)
centres = (edges[1:] + edges[:-1]) / 2
truth = np.exp(-targets.double_well(centres))
truth /= truth.sum() * 0.1
figure, axes = plt.subplots()
axes.plot(centres, truth, "black", label="truth")
for kernel in kernels:
    x = host.draws(host.fit(kernel, targets.noise_rows(1), draws=100_000))["x"]
    density = np.histogram(x, edges, density=True)[0]
    print(f"{type(kernel).__name__}: L1 error {np.abs(density - truth).sum() * 0.1:.3f}")
    axes.stairs(density, edges, label=type(kernel).__name__)
axes.legend()
save(figure, "double_well")
