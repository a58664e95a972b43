"""Denoise Matplotlib's sample photograph, in four grey levels, with a long-range Potts prior."""

import jax
import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist
from matplotlib import cbook
from numpyro.infer import MCMC

from examples.plots import save
from numpyro_ext import Couplings, PoissonGibbs, pairwise

photo = plt.imread(cbook.get_sample_data("grace_hopper.jpg"))[:512:2, ::2].mean(-1)
truth, noise = (photo // 64).astype(int), 1.0
noisy = truth + noise * np.random.default_rng(0).standard_normal(truth.shape)
couplings = Couplings.lattice(truth.shape, lambda a, b: 0.55 / np.hypot(a, b) ** 3)


def model(noisy):
    x = numpyro.sample("x", dist.Categorical(logits=np.zeros(4)).expand(noisy.shape).to_event(2))
    pairwise("smoothness", x, couplings, np.eye(4))
    numpyro.sample("y", dist.Normal(1.0 * x, noise), obs=noisy)


mcmc = MCMC(PoissonGibbs(model), num_warmup=50, num_samples=100)
mcmc.run(jax.random.key(0), noisy)
images = {"truth": truth, "noisy": noisy, "posterior mean": np.mean(mcmc.get_samples()["x"], 0)}
figure, panels = plt.subplots(1, 3, figsize=(12, 4))
for (name, image), panel in zip(images.items(), panels, strict=True):
    panel.imshow(image, cmap="grey", vmin=0, vmax=3)
    panel.set(
        title=f"{name}: RMS error {np.sqrt(np.mean((image - truth) ** 2)):.2f}",
        xticks=[],
        yticks=[],
    )
save(figure, "denoising")
