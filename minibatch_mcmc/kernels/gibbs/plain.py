"""Gibbs updates from the whole log density, for a model whose factors cannot be read."""

import functools
import itertools
import math
from typing import Any

import numpy as np
from scipy import special

from minibatch_mcmc.arrays import Array, HostArray
from minibatch_mcmc.graph.addends import addends
from minibatch_mcmc.kernels.gibbs.slice import slice_move
from minibatch_mcmc.kernels.gibbs.sweep import BROKEN, NoAllowedState, Sweep
from minibatch_mcmc.model.domains import Domains
from minibatch_mcmc.model.traced import TracedModel

_MOST_ENUMERATED = 2**12  # joint states
_FIRST_SWEEPS = 3
_PAIR_CHANCE = 0.6  # that a random group has only two latents, as most ties do


class PlainSweep(Sweep):
    search_reads, search_sweeps = 10**10, 2000

    def __init__(self, model: TracedModel, domains: Domains) -> None:
        engine, total = model.engine, model.log_density(model.sites)
        self._domains, self._terms = domains, sum(site.rows for site in model.sites)
        self._discrete = np.flatnonzero(domains.is_free & (domains.counts > 1))
        self._is_small = (domains.is_free & domains.is_discrete).all() and (
            np.log(domains.counts).sum() <= math.log(_MOST_ENUMERATED + 0.5)
        )
        if model.untraceable:
            self._total: Any = lambda theta: (engine.to_numpy(total(engine.to_host(theta))), 0)
            return
        parts = [node for site in model.sites for _, node in addends(engine, site.log_prob)]
        terms, xp = engine.function(model.latent, parts), engine.xp

        def with_broken_terms(theta: HostArray) -> tuple[HostArray, HostArray]:
            value = total(theta)
            return value, sum((xp.sum(~xp.isfinite(x)) for x in terms(theta)), xp.isnan(value))

        self._total = engine.compile(with_broken_terms, domains.lowest)

    def allows(self, values: Array) -> bool:
        return self._log_density(values.astype(float)) > BROKEN

    def search(self, values: Array, rng: np.random.Generator) -> Array:
        """A rule on a count, such as "exactly one", is easiest to meet from a corner of the box."""
        domains = self._domains
        if self.allows(values):
            return values
        for start in (values, domains.lowest, domains.highest):
            found = self(np.where(domains.is_free, start, values), _FIRST_SWEEPS, rng)[0]
            if self.allows(found):
                return found
        return super().search(values, rng)

    def __call__(self, values: Array, sweeps: int, rng: np.random.Generator) -> tuple[Array, int]:
        if self._is_small:
            states, sums = self._enumerated
            return states[np.searchsorted(sums, rng.random() * sums[-1], "right")], 0
        values, evaluations = values.astype(float), 0
        for _ in range(sweeps):
            evaluations += self._update_each(values, rng) + self._shift_groups(values, rng)
        return values, evaluations * self._terms

    @functools.cached_property
    def _enumerated(self) -> tuple[Array, Array]:
        """Every state, and the running sums of their probabilities."""
        states = self._domains.lowest + list(itertools.product(*map(range, self._domains.counts)))
        logs = np.array([self._log_density(state) for state in states])
        if logs.max() <= BROKEN:
            raise NoAllowedState(is_proved=True)
        return states, special.softmax(logs).cumsum()

    def _log_density(self, values: Array) -> float:
        total, broken = map(float, self._total(values))
        return max(total, BROKEN / 2) if total > -math.inf else BROKEN * (1 + broken)

    def _update_each(self, values: Array, rng: np.random.Generator) -> int:
        domains, evaluations = self._domains, 0

        def log_density(value: float, j: Any) -> float:
            values[j] = value
            return self._log_density(values)

        for j in np.flatnonzero(domains.is_free):
            low, high = domains.lowest[j], domains.highest[j]
            if domains.is_discrete[j]:
                logs = np.array([log_density(state, j) for state in np.arange(low, high + 1)])
                values[j] = low + np.argmax(logs - logs.max() + rng.gumbel(size=len(logs)))
                evaluations += len(logs)
            else:
                values[j], count = slice_move(log_density, j, values[j], low, high, rng)
                evaluations += count
        return evaluations

    def _shift_groups(self, values: Array, rng: np.random.Generator) -> int:
        """Proposals that shift the labels of a few variables, of a run of them, or of all.

        A shift keeps ties and anti-ties. Its inverse is proposed as often, so the ratio is that of
        the densities.
        """
        size, domains = len(self._discrete), self._domains
        if size < 2:
            return 0
        level = self._log_density(values)
        for step in range(size + 1):
            first, last = np.sort(rng.choice(size, 2, replace=False))
            few = rng.permutation(size)[: 1 + rng.geometric(_PAIR_CHANCE)]
            group = self._discrete[(few, slice(first, last + 1))[step % 2] if step else slice(None)]
            lowest, counts, proposal = domains.lowest[group], domains.counts[group], values.copy()
            shift = rng.choice([-1, 1]) * rng.integers(1, counts.max())
            proposal[group] = lowest + (values[group] - lowest + shift) % counts
            new = self._log_density(proposal)
            # Barker's rule: under Metropolis's, two equally likely states would only alternate.
            if rng.random() < special.expit(new - level):
                values[:], level = proposal, new
        return size + 2
