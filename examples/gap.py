"""Regression with a gap in the data: where does each method admit that it does not know?

Give `pyro` as the argument to run it in Pyro.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np

from examples.plots import save
from testbed.hosts import BASELINES, get_host
from testbed.targets import wave, wave_with_a_gap

host = get_host(sys.argv[1] if sys.argv[1:] else "numpyro")
ext, zoo, data = host.ext, host.ext.zoo, wave_with_a_gap(150)
network, grid = zoo.BNN((50,), activation="tanh"), np.linspace(84, 116, 300, dtype=np.float32)
counts = {"warmup": 200, "draws": 100, "chains": 2}
fits = {
    "BNN, CyclicalSGHMC": host.fit(ext.CyclicalSGHMC(network), *data, **counts),
    "GP, AMAGOLD": host.fit(ext.AMAGOLD(zoo.GP()), *data, **counts),
    "deep kernel GP, SGHMC": host.fit(ext.SGHMC(zoo.DeepKernelGP(inducing=24)), *data, **counts),
}
for name in BASELINES:
    fits[name] = getattr(ext.baselines, name)(network, *host.place(data), steps=10_000)

figure, panels = plt.subplots(3, 3, figsize=(12, 8), sharex=True, sharey=True)
for axes, (name, fit) in zip(panels.flat, fits.items(), strict=True):
    prediction = ext.predict(fit, grid[:, None])
    axes.fill_between(grid, *prediction.interval(0.9), alpha=0.3, label="90% interval")
    axes.plot(grid, prediction.mean, label="mean")
    axes.plot(grid, wave(grid), "k:", label="truth")
    axes.plot(*data, "k.", markersize=2)
    axes.set(title=name, ylim=(400, 600))
panels[0, 0].legend(fontsize=8)
save(figure, f"gap_{host.name}")
