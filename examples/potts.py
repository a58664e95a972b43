"""The Poisson-Gibbs paper's experiment: how fast the marginals become uniform, from all sites equal."""

import time

import matplotlib.pyplot as plt
import numpy as np

from examples.plots import save
from testbed import fields
from testbed.hosts import get_host

host, W, sweeps = get_host("pyro"), fields.paper_potts(), 2500
i, j = np.triu_indices(len(W), 1)
L, start = W.sum(1).max(), host.place({"x": np.zeros(len(W), int)})
figure, (by_updates, by_time) = plt.subplots(1, 2, figsize=(10, 4), sharey=True)
for share in (0.1, 1, 5, None):
    kernel = host.ext.PoissonGibbs(fields.listed_potts(host), minibatch_rate=share and share * L**2)
    stamps = []
    options = {
        "initial_params": start,
        "hook_fn": lambda *_, s=stamps: s.append(time.perf_counter()),
    }
    mcmc = host.fit(
        kernel, np.zeros((len(W), 10)), i, j, W[i, j], warmup=0, draws=sweeps, **options
    )
    counts = np.arange(1, sweeps + 1)
    marginals = (host.draws(mcmc)["x"][0, ..., None] == np.arange(10)).cumsum(0) / counts[
        :, None, None
    ]
    error = np.linalg.norm(marginals - 0.1, axis=-1).mean(1)
    label = f"λ = {share} L²" if share else "default (strong factors always read)"
    print(f"{label}: error {error[-1]:.3f} after {stamps[-1] - stamps[0]:.2f} s")
    by_updates.loglog(counts * len(W), error, label=label)
    by_time.loglog(np.array(stamps[1:]) - stamps[0], error[1:])
by_updates.set(xlabel="site updates", ylabel="mean distance of the marginals from uniform")
by_time.set(xlabel="seconds")
by_updates.legend()
save(figure, "potts")
