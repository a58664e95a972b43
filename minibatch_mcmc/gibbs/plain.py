"""Gibbs updates from the whole log density, for a model whose factors cannot be read."""

from typing import Any

import numpy as np

from minibatch_mcmc.arrays import Array
from minibatch_mcmc.domains import Domains
from minibatch_mcmc.gibbs.slice import slice_move
from minibatch_mcmc.model import TracedModel


class PlainSweep:
    def __init__(self, model: TracedModel, domains: Domains) -> None:
        engine, total = model.engine, model.log_density(model.sites)
        self._domains, self._terms = domains, sum(site.rows for site in model.sites)
        self._total: Any = lambda theta: [engine.to_numpy(total(engine.to_host(theta)))]
        if not model.flaw:
            self._total = engine.compile(lambda theta: (total(theta),), domains.lowest)

    def __call__(self, values: Array, sweeps: int, rng: np.random.Generator) -> tuple[Array, int]:
        domains, values, evaluations = self._domains, values.astype(float), 0

        def log_density(value: float, j: Any) -> float:
            values[j] = value
            return float(np.fmax(self._total(values)[0], -1e300))

        for j in np.tile(np.flatnonzero(domains.is_free), sweeps):
            low, high = domains.lowest[j], domains.highest[j]
            if domains.is_discrete[j]:
                logs = np.array([log_density(state, j) for state in np.arange(low, high + 1)])
                values[j], count = (
                    low + np.argmax(logs - logs.max() + rng.gumbel(size=len(logs))),
                    len(logs),
                )
            else:
                values[j], count = slice_move(log_density, j, values[j], low, high, rng)
            evaluations += count
        return values, evaluations * self._terms
