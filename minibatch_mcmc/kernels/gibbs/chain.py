"""Choose and build the sweep that suits a model, and keep chains to the states that it allows."""

import contextlib
import warnings
from typing import Any, NamedTuple

import numpy as np

from minibatch_mcmc.arrays import Array
from minibatch_mcmc.errors import CannotMinibatch, FullDataWarning
from minibatch_mcmc.kernels.chain import Draws, NumPyChain
from minibatch_mcmc.kernels.gibbs.options import Bounds, GibbsOptions
from minibatch_mcmc.kernels.gibbs.plain import PlainSweep
from minibatch_mcmc.kernels.gibbs.sweep import NoAllowedState, Sweep
from minibatch_mcmc.model.domains import Domains
from minibatch_mcmc.model.traced import TracedModel
from minibatch_mcmc.model.validation import InvalidModel
from minibatch_mcmc.model.verification import NotANumber
from minibatch_mcmc.numerics.threads import numerics
from minibatch_mcmc.targets.factors.elements import Elements

# A call from NumPyro's compiled loop takes as long as thousands of updates.
_BLOCK_UPDATES, _BLOCK_DRAWS = 2**17, 32
_EXAMPLE = 0.618  # for given sites, until their values are known; it makes no weight vanish
_CHECKED_STATES = 4  # random ones, at which every factor is compared with its bounds


class GibbsState(NamedTuple):
    values: Array  # of all latents, the given ones too
    is_allowed: bool  # known to have a finite log density
    draws_done: int
    num_warmup: int


class GibbsChain(NumPyChain[GibbsState]):
    """`given` sites belong to another kernel. Where factors depend on them, each draw reads anew."""

    starts_near_posterior = False

    def __init__(
        self, model: TracedModel, options: GibbsOptions, bounds: Bounds, given: frozenset[str]
    ) -> None:
        self.domains, self._is_conditional = Domains(model, given), bool(given)
        self._model, self._options, self._bounds = model, options, bounds
        self.settings: dict[str, Any] = {"kernel": "PoissonGibbs", "exact": 1, "temperature": 1.0}
        self.settings |= {"steps_per_draw": options.steps_per_draw, "minibatch": 0}
        example = np.where(self.domains.is_free, self.domains.lowest, _EXAMPLE)
        self._elements = Elements(model, given, example)
        self._sweep: Sweep | None = None  # None if it depends on the given values
        with numerics():
            try:
                self._prepare()
            except CannotMinibatch as cause:
                message = f"PoissonGibbs is taking plain Gibbs steps on the whole model: {cause}."
                warnings.warn(message, FullDataWarning, stacklevel=2)
                self._sweep, self.settings["reason"] = PlainSweep(model, self.domains), str(cause)
            if self._sweep and not (given and "reason" in self.settings):
                rng = np.random.default_rng(0)  # so that a model with no state fails here
                self._sweep.search(self.domains.draw(rng), rng)

    @property
    def most_draws(self) -> int:
        if self._is_conditional:  # the given sites change after each draw
            return 1
        return int(np.clip(_BLOCK_UPDATES // self._model.layout.size, 1, _BLOCK_DRAWS))

    @property
    def blank_state(self) -> GibbsState:
        return GibbsState(np.zeros(self._model.layout.size), False, 0, 0)

    def init(
        self, randomness: np.random.Generator, theta: Array | None, num_warmup: int
    ) -> GibbsState:
        values = self.domains.draw(randomness) if theta is None else theta
        self.domains.check(values)
        if self._is_conditional:
            # Later blocks need a finite log density to start. If there is none, they may mend that.
            with np.errstate(all="ignore"), contextlib.suppress(NoAllowedState):
                values = self._sweep_at(values).search(values, randomness)
        return GibbsState(values, False, 0, num_warmup)

    def theta(self, state: GibbsState) -> Array:
        return state.values

    def moved_to(self, state: GibbsState, theta: Array) -> GibbsState:
        return state._replace(values=theta, is_allowed=False)

    def advance(
        self, randomness: np.random.Generator, state: GibbsState
    ) -> tuple[GibbsState, Draws]:
        values, count = state.values, self.most_draws
        thetas, reads = np.empty((count, len(values))), np.empty(count, np.int64)
        # During warm-up, a constraint between blocks may wait for the other block to meet it.
        may_wait = self._is_conditional and state.draws_done < state.num_warmup
        with np.errstate(all="ignore"):
            sweep = self._sweep_at(values)
            if not (state.is_allowed or may_wait):
                self.domains.check(values)
                values = sweep.search(values, randomness)
            for at in range(count):
                values, reads[at] = sweep(values, self._options.steps_per_draw, randomness)
                thetas[at] = values
        state = GibbsState(thetas[-1], not may_wait, state.draws_done + count, state.num_warmup)
        return state, Draws(thetas, {"diverging": np.zeros(count, bool), "rows_read": reads})

    def _prepare(self) -> None:
        is_discrete, untraceable = (
            self.domains.is_discrete[self.domains.is_free],
            self._model.untraceable,
        )
        if untraceable or (is_discrete.any() and not is_discrete.all()):
            raise CannotMinibatch(untraceable or "it mixes discrete and continuous latents")
        try:
            sweep = self._built(self._elements, is_first=True)
        except InvalidModel, NotANumber:
            if not self._elements.uses_given:  # else the example may be outside their support
                raise
        else:
            self.settings["minibatch"] = int(sweep.is_minibatch)
            self._sweep = None if self._elements.uses_given else sweep

    def _sweep_at(self, values: Array) -> Sweep:
        return self._sweep or self._built(self._elements.at(values), is_first=False)

    def _built(self, elements: Elements, is_first: bool) -> Sweep:
        # Importing Numba takes a moment, which users of the other kernels need not wait for.
        from minibatch_mcmc.kernels.gibbs import continuous, discrete, reading, tables

        domains, rate = self.domains, self._options.minibatch_rate
        is_discrete = domains.is_discrete.any()
        bounded = () if is_discrete else self._bounds
        sites = [reading.read_site(elements, domains, x, bounded) for x in self._model.sites]
        tabulated = []
        for site in sites if is_discrete else ():
            with reading.naming(site.site):
                tabulated += [tables.tabulate(group, domains) for group in site.groups]
        if is_first:
            reading.check_reading(elements, domains, sites)
        if is_discrete:
            lattices = [site.lattice for site in sites if site.lattice]
            del sites
            return discrete.DiscreteSweep(domains, tabulated, lattices, rate, elements.uses_given)
        groups = [group for site in sites for group in site.groups]
        sweep = continuous.ContinuousSweep(domains, groups, self._bounds, rate)
        for seed in range(0 if elements.uses_given else _CHECKED_STATES):
            sweep.check_every_factor(domains.draw(np.random.default_rng(seed)))
        return sweep
