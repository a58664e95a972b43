"""Tabulated factors in flat arrays, for the moves that change several variables at once."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from minibatch_mcmc.arrays import Array
from minibatch_mcmc.kernels.gibbs.tables import Tabulated


class FactorList(NamedTuple):
    """Factor `e` is `weights[e]` times the table at `places[e]`, at the states of `scopes[e]`."""

    scopes: Array  # each row is filled up with -1
    places: Array
    weights: Array
    tables: Array

    @staticmethod
    def of(groups: Sequence[Tabulated]) -> FactorList:
        ends = np.cumsum([0, *(len(group.weights) for group in groups)])
        width = max([2, *(len(group.variables) for group in groups)])
        scopes, places = np.full((ends[-1], width), -1, np.int32), np.zeros(ends[-1], np.int64)
        weights, first = np.zeros(ends[-1]), 0
        for group, start, end in zip(groups, ends, ends[1:], strict=False):
            scopes[start:end, : len(group.variables)] = np.stack(group.variables, 1)
            places[start:end] = first + group.kinds.astype(np.int64) * group.tables[0].size
            weights[start:end], first = group.weights, first + group.tables.size
        tables = np.concatenate([np.zeros(0), *(group.tables.ravel() for group in groups)])
        return FactorList(scopes, places, weights, tables)

    def take(self, rows: Array | slice) -> FactorList:
        return FactorList(self.scopes[rows], self.places[rows], self.weights[rows], self.tables)

    def values(self, states: Array, count: int) -> Array:
        """Of each factor. A table has `count` entries along each axis."""
        cells = np.zeros(len(self.places), np.int64)
        for column in self.scopes.T:
            cells = np.where(column < 0, cells, cells * count + states[column])
        return self.weights * self.tables[self.places + cells]
