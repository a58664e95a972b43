"""Small targets from the papers. Gradient noise comes from rows whose terms cancel in the sum."""

import numpy as np

CENTRES = np.stack(np.meshgrid(*[np.arange(-4.0, 5, 2)] * 2), -1).reshape(25, 2)


def noise_rows(size, rows=1000, batch=10):
    """A batch of this size estimates their zero sum with unit variance."""
    values = np.random.default_rng(0).standard_normal((rows, size))
    return (values - values.mean(0)) / values.std(0) * np.sqrt(batch) / rows


def with_noise(h, energy, size):
    def model(noise):
        x = h.sample("x", h.flat(size))
        h.factor("energy", -energy(x).sum())
        with h.plate("rows", len(noise)):
            h.factor("noise", noise @ x)

    return model


def double_well(x):
    return (x + 4) * (x + 1) * (x - 1) * (x - 3) / 14 + 0.5


def gaussian_grid(h, masses, variances):
    centres, logs, variances = h.place((CENTRES, np.log(masses / variances), variances))

    def energy(x):
        terms = logs - ((x - centres) ** 2).sum(-1) / (2 * variances)
        return -h.logsumexp(terms, 0)

    return energy
