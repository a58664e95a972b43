"""Draw indices in proportion to fixed weights, in constant time each."""

import numpy as np

from minibatch_mcmc.arrays import Array


class AliasTable:
    """Walker's alias table, built with prefix sums instead of a loop over the entries."""

    def __init__(self, weights: Array) -> None:
        size = len(weights)
        self.total = float(np.sum(weights, dtype=np.float64))
        self.alias = np.arange(size, dtype=np.int32)
        if self.total == 0:
            self.threshold = np.ones(size)
            return
        self.threshold = np.multiply(weights, size / self.total, dtype=np.float64)
        is_donor = self.threshold >= min(1.0, self.threshold.max())
        donors, takers = self.alias[is_donor], self.alias[~is_donor]
        supply = np.cumsum(self.threshold[donors] - 1)
        demand = np.concatenate([[0.0], np.cumsum(1 - self.threshold[takers])])
        # A taker is topped up by the first donor that still has a surplus when its turn comes.
        self.alias[takers] = donors[np.searchsorted(supply[:-1], demand[:-1], side="right")]
        # A donor that gave too much is topped up by the next donor.
        given = demand[np.searchsorted(demand[:-1], supply, side="left")]
        self.threshold[donors] = 1 - (given - supply)
        self.alias[donors[:-1]] = donors[1:]

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        """Independent indices, each `i` with probability `weights[i] / total`."""
        slot = rng.integers(len(self.alias), size=shape)
        return np.where(rng.random(shape) < self.threshold[slot], slot, self.alias[slot])
