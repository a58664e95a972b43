"""Small models with awkward posteriors. Each can simulate its data, and list its prior finely.

A point is a row of numbers, and `points` stand for the prior with the weights `log_weights`. The log
likelihoods are written in NumPy, apart from the hosts, on data that are merged by their distinct rows.
"""

import functools
from typing import ClassVar

import numpy as np
from scipy import special, stats

ROWS = 12_000  # enough for TunaMH to minibatch a posterior that is far from normal


class Problem:
    sites = ("x",)
    dimensions, log_weights = 1, 0.0
    is_well_specified = True  # whether `simulate` follows the model
    options: ClassVar[dict] = {}

    @functools.cached_property
    def points(self):
        shares = stats.qmc.Sobol(self.dimensions, seed=0).random_base2(16 + self.dimensions)
        return self.from_uniform(shares + 2.0**-31)

    def from_prior(self, rng):
        return self.from_uniform(rng.random((1, self.dimensions)))[0]


class _Curve(Problem):
    """Normal noise around a curve, of an input that takes a few values."""

    rows = ROWS

    def simulate(self, point, rng):
        inputs = np.resize(self.inputs, self.rows)
        return inputs, rng.normal(self.mean(np, point, inputs), self.noise).astype(np.float32)

    def log_likelihood(self, points, inputs, y):
        means = y.reshape(-1, len(self.inputs)).mean(0, float)
        gaps = (self.mean(np, points.T[..., None], self.inputs) - means) / self.noise
        return -np.vecdot(gaps, gaps) * len(y) / len(means) / 2

    def model(self, h):
        def model(inputs, y):
            mean = self.mean(h.xp, h.sample("x", self.prior(h)).reshape(-1), inputs)
            with h.plate("data", len(y)):
                h.sample("y", h.dist.Normal(mean, self.noise), obs=y)

        return model


class SpikeAndSlab(_Curve):
    """The noise leaves `x` an error near 0.1, so that both parts often keep some mass."""

    inputs, noise, scales = np.float32([-1.5, -0.5, 0.5, 1.5]), 12.0, np.array([1e-4, 1.0])

    def from_uniform(self, shares):
        return stats.norm.ppf(2 * shares % 1) * self.scales[(shares >= 0.5) * 1]

    def prior(self, h):
        parts = h.dist.Normal(0.0, h.array(self.scales))
        return h.dist.MixtureSameFamily(h.dist.Categorical(h.array(np.full(2, 0.5))), parts)

    def mean(self, xp, x, inputs):
        return x[0] * inputs


class Square(_Curve):
    """Two modes, whose masses the prior makes unequal."""

    inputs, noise = np.float32([-1.5, -0.5, 0.5, 1.5]), 3.0

    def from_uniform(self, shares):
        return stats.norm.ppf(shares, 0.2, 1.0)

    def prior(self, h):
        return h.dist.Normal(0.2, 1.0)

    def mean(self, xp, x, inputs):
        return x[0] ** 2 * inputs


class Wave(_Curve):
    """A frequency, with a local mode beside the true one at every half period."""

    inputs = np.random.default_rng(0).uniform(0, 10, 30).astype(np.float32)
    rows, noise = 3000, 3.0

    def from_uniform(self, shares):
        return 10 * shares

    def prior(self, h):
        return h.dist.Uniform(0.0, 10.0)

    def mean(self, xp, x, inputs):
        return xp.sin(x[0] * inputs)


class Monotonic(_Curve):
    """An ordered category's effect rises by the shares of a simplex."""

    dimensions, inputs, noise = 2, np.arange(4), 2.5

    def from_uniform(self, shares):
        return np.diff(np.sort(shares), prepend=0, append=1)

    def prior(self, h):
        return h.dist.Dirichlet(h.xp.ones(3))

    def mean(self, xp, x, inputs):
        return sum(x[step] * (inputs > step) for step in range(3))


class TwoClusters(Problem):
    """One Student-t location for two clusters. The smaller gives a mode thousands of nats down."""

    is_well_specified, scale = False, 0.1

    def from_uniform(self, shares):
        return stats.norm.ppf(shares)

    def simulate(self, point, rng):
        offsets = rng.choice([-2, 2]) * (rng.random(ROWS) < 0.4)
        return (rng.normal(point[0] + offsets, self.scale).round(2).astype(np.float32),)

    def log_likelihood(self, points, y):
        values, counts = np.unique(y, return_counts=True)
        return -1.5 * np.log1p(((values - points) / self.scale) ** 2 / 2) @ counts

    def model(self, h):
        def model(y):
            location = h.normal("x")
            with h.plate("data", len(y)):
                h.sample("y", h.dist.StudentT(2.0, location, self.scale), obs=y)

        return model


class RareCategory(Problem):
    """Its five labels often agree, and then its effect keeps one tail of the Cauchy prior."""

    sites, dimensions, rare_rows = ("effect", "level"), 2, 5

    def from_uniform(self, shares):
        return stats.cauchy.ppf(shares, 0, 2.5) * [1, 0] + stats.norm.ppf(shares) * [0, 0.2]

    def simulate(self, point, rng):
        is_rare = np.float32(np.arange(ROWS) < self.rare_rows)
        return is_rare, np.float32(rng.logistic(size=ROWS) < point[1] + point[0] * is_rare)

    def log_likelihood(self, points, is_rare, y):
        logits = np.stack([points[:, 1], points.sum(1)], 1)
        counts = np.bincount((2 * is_rare + y).astype(int), minlength=4).reshape(2, 2)
        return special.log_expit(-logits) @ counts[:, 0] + special.log_expit(logits) @ counts[:, 1]

    def model(self, h):
        def model(is_rare, y):
            effect = h.sample("effect", h.dist.Cauchy(0.0, 2.5))
            logits = h.normal("level", 0.2) + effect * is_rare
            with h.plate("data", len(y)):
                h.sample("y", h.dist.Bernoulli(logits=logits), obs=y)

        return model


class _Bits(Problem):
    """Coupled bits, each seen through noise. `points` are all their states."""

    noise = 1.0

    @functools.cached_property
    def points(self):
        return np.array(list(np.ndindex((2,) * self.size)), float)

    @functools.cached_property
    def log_weights(self):
        first, second, weights = self.edges
        return (self.points[:, first] == self.points[:, second]) @ weights

    def from_prior(self, rng):
        return rng.choice(self.points, p=special.softmax(self.log_weights))

    def simulate(self, point, rng):
        return (rng.normal(point, self.noise).astype(np.float32),)

    def log_likelihood(self, points, y):
        return -np.sum(((points - y) / self.noise) ** 2, -1) / 2

    def model(self, h):
        first, second, weights = h.place(self.edges)

        def model(y):
            x = h.sample("x", h.dist.Bernoulli(logits=h.xp.zeros(self.size)).to_event(1))
            h.factor("edges", (weights * (x[first] == x[second])).sum())
            h.sample("y", h.dist.Normal(1.0 * x, self.noise).to_event(1), obs=y)

        return model


class TiedBits(_Bits):
    """A pair and a triple that no update of one bit can flip, joined by weak edges."""

    size, edges = 6, (np.arange(5), np.arange(1, 6), np.array([15, 0.5, -0.5, 15, 15]))


class DenseBits(_Bits):
    """All pairs are weakly coupled, and every update is made to minibatch."""

    size, edges = 10, (*np.triu_indices(10, 1), np.random.default_rng(0).normal(0.15, 0.2, 45))
    options: ClassVar[dict] = {"minibatch_rate": 4.0}


SQUARE, WAVE = Square(), Wave()
CONTINUOUS = [SpikeAndSlab(), TwoClusters(), WAVE, SQUARE, Monotonic(), RareCategory()]
BOUNDED = [TiedBits(), DenseBits(), WAVE]
