"""Draw indices in proportion to fixed weights, in constant time each."""

import numpy as np

from minibatch_mcmc.arrays import Array
from minibatch_mcmc.numerics.chunks import with_progress

_BLOCK = 2**21


def alias_arrays(weights: Array, total: float) -> tuple[Array, Array]:
    """Walker's thresholds and aliases, by prefix sums. Numba can compile this as it stands."""
    alias = np.arange(len(weights)).astype(np.int32)
    if total == 0:
        return np.ones(len(weights)), alias
    threshold = weights.astype(np.float64) * (len(weights) / total)
    is_donor = threshold >= min(1.0, threshold.max())
    donors, takers = alias[is_donor], alias[~is_donor]
    supply = np.cumsum(threshold[donors] - 1)
    demand = np.concatenate((np.zeros(1), np.cumsum(1 - threshold[takers])))
    # A taker is topped up by the first donor that still has a surplus when its turn comes.
    alias[takers] = donors[np.searchsorted(supply[:-1], demand[:-1], side="right")]
    # A donor that gave too much is topped up by the next donor.
    given = demand[np.searchsorted(demand[:-1], supply, side="left")]
    threshold[donors] = 1 - (given - supply)
    alias[donors[:-1]] = donors[1:]
    return threshold, alias


class AliasTable:
    """A long one is built in blocks, with a table to choose among those, to bound its memory."""

    def __init__(self, weights: Array) -> None:
        self.threshold, self.alias = np.empty(len(weights)), np.empty(len(weights), np.int32)
        starts = range(0, len(weights), _BLOCK)
        totals = np.array([np.sum(weights[at : at + _BLOCK], dtype=np.float64) for at in starts])
        for at, total in with_progress(zip(starts, totals, strict=True), len(starts), "Indexing"):
            block = slice(at, at + _BLOCK)
            self.threshold[block], self.alias[block] = alias_arrays(weights[block], total)
            self.alias[block] += at
        self.total = float(totals.sum())
        self._blocks = AliasTable(totals) if len(totals) > 1 else None

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        """Independent indices, each `i` with probability `weights[i] / total`."""
        if self._blocks:
            first = self._blocks.draw(rng, shape) * _BLOCK
            slot = first + rng.integers(np.minimum(len(self.alias) - first, _BLOCK))
        else:
            slot = rng.integers(len(self.alias), size=shape)
        return np.where(rng.random(shape) < self.threshold[slot], slot, self.alias[slot])
