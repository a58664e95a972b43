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


def wave_with_a_gap(rows, seed=0):
    """Noisy values of a wave, in units far from standard, with no input between 97 and 103."""
    rng = np.random.default_rng(seed)
    x = 100 + rng.choice([-1, 1], rows) * rng.uniform(3, 10, rows)
    return x[:, None].astype(np.float32), rng.normal(wave(x), 5).astype(np.float32)


def wave(x):
    return 500 + 40 * np.sin(0.6 * x)
