"""Factors that forbid states, and the search for a state that they all allow."""

from collections.abc import Sequence

import numpy as np
from scipy import optimize, sparse

from minibatch_mcmc.arrays import Array
from minibatch_mcmc.kernels.gibbs.clusters import BY_MARGIN, NO_BONDS, partners_of, relabel_clusters
from minibatch_mcmc.kernels.gibbs.factor_list import FactorList
from minibatch_mcmc.kernels.gibbs.sweep import NoAllowedState
from minibatch_mcmc.kernels.gibbs.tables import IMPOSSIBLE, Tabulated
from minibatch_mcmc.model.domains import Domains

_ANNEALING_READS, _ANNEALING_SWEEPS = 10**8, (200, 5000)
_PENALTIES = 1.0, 8.0  # of a broken constraint, as the annealing begins and ends
_SOLVER_SECONDS, _INFEASIBLE = 60, 2  # the second is a status of SciPy's solver
_BONDS_EVERY, _TEST_EVERY = 4, 8  # sweeps, since both cost more than a sweep of single sites


def with_penalties(groups: Sequence[Tabulated], other_range: float) -> list[Tabulated]:
    """Replace minus infinity by a number that outweighs all the finite factors together."""
    if not any(np.isinf(group.tables).any() for group in groups):
        return list(groups)
    penalty = IMPOSSIBLE - other_range
    for group in groups:
        sizes = np.abs(np.nan_to_num(group.tables, neginf=0)).reshape(len(group.tables), -1).max(1)
        penalty -= 2 * np.abs(group.weights) @ sizes[group.kinds]
    return [x._replace(tables=np.nan_to_num(x.tables, neginf=penalty)) for x in groups]


class Constraints:
    def __init__(self, domains: Domains, groups: Sequence[Tabulated]) -> None:
        self._counts, self._count = domains.counts, domains.states
        self._groups = [
            group._replace(weights=np.ones(len(group.weights)), tables=-1.0 * is_forbidden)
            for group in groups
            if (is_forbidden := np.isinf(group.tables)).any()
        ]
        self._factors = FactorList.of(self._groups)

    def hold(self, states: Array) -> bool:
        return not (self._groups and self._factors.values(states, self._count).any())

    def satisfy(self, states: Array, rng: np.random.Generator) -> None:
        """Anneal the number of broken constraints. If that fails, ask an exact solver."""
        fields, factors = np.zeros((len(states), self._count)), self._factors
        sweeps = int(np.clip(_ANNEALING_READS // len(factors.weights), *_ANNEALING_SWEEPS))
        for sweep, penalty in enumerate(np.geomspace(*_PENALTIES, sweeps)):
            scaled = factors._replace(weights=penalty * factors.weights)
            rule = BY_MARGIN if sweep % _BONDS_EVERY == 0 else NO_BONDS
            relabel_clusters(
                states, partners_of(states, self._counts, rng), fields, rule, rng, *scaled
            )
            if sweep % _TEST_EVERY == 0 and self.hold(states):
                return
        states[:] = self._solved(rng)

    def _solved(self, rng: np.random.Generator) -> Array:
        """An indicator for each state. Each forbidden cell of a table is a linear constraint."""
        size, count, rows = len(self._counts), self._count, []
        labels = np.array([rng.permutation(count) for _ in range(size)])  # so that chains differ
        for group in self._groups:
            factor, *cell = np.nonzero((group.tables < 0)[group.kinds])
            columns = [
                owners[factor] * count + labels[owners[factor], state]
                for owners, state in zip(group.variables, cell, strict=True)
            ]
            places = np.tile(np.arange(len(factor)), len(cell)), np.concatenate(columns)
            matrix = sparse.csr_array(
                (np.ones(len(places[0])), places), (len(factor), size * count)
            )
            rows.append(optimize.LinearConstraint(matrix, ub=len(cell) - 1))
        one_each = sparse.kron(sparse.eye_array(size), np.ones((1, count)), "csr")
        states = labels.argsort(1)
        result = optimize.milp(
            np.zeros(size * count),
            integrality=1,
            bounds=optimize.Bounds(0, 1.0 * (states < self._counts[:, None]).ravel()),
            constraints=[*rows, optimize.LinearConstraint(one_each, 1, 1)],
            options={"time_limit": _SOLVER_SECONDS},
        )
        if result.x is None:
            raise NoAllowedState(is_proved=result.status == _INFEASIBLE)
        return states[np.arange(size), result.x.reshape(size, count).argmax(1)]
