"""Choose and build the sweep that suits a model, and keep chains to the states that it allows."""

import contextlib
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from minibatch_mcmc.arrays import Array, HostArray
from minibatch_mcmc.errors import CannotMinibatch, FullDataWarning
from minibatch_mcmc.graph.addends import addends
from minibatch_mcmc.kernels.gibbs.plain import PlainSweep
from minibatch_mcmc.kernels.gibbs.sweep import NoAllowedState, Sweep
from minibatch_mcmc.kernels.options import check_count, check_number
from minibatch_mcmc.model.arguments import Call
from minibatch_mcmc.model.domains import Domains
from minibatch_mcmc.model.traced import TracedModel
from minibatch_mcmc.model.validation import InvalidModel, check_data, check_not_random
from minibatch_mcmc.model.verification import NotANumber
from minibatch_mcmc.numerics.chunks import digest
from minibatch_mcmc.numerics.threads import numerics
from minibatch_mcmc.targets.factors.elements import Elements
from minibatch_mcmc.targets.factors.semantics import Semantics

Bounds = dict[str, tuple[Array, Array]]
_EXAMPLE = 0.618  # for given sites, until their values are known; it makes no weight vanish


@dataclass(frozen=True)
class GibbsOptions:
    minibatch_rate: float | None = None
    bounds: Mapping[str, Any] | Callable[..., Mapping[str, Any]] | None = None
    steps_per_draw: int = 1

    def __post_init__(self) -> None:
        check_number("minibatch_rate", self.minibatch_rate, most=1e8)
        check_count("steps_per_draw", self.steps_per_draw)


def current_plan(
    old: "Plan | None",
    model: TracedModel,
    semantics: Semantics,
    options: GibbsOptions,
    call: Call,
    arguments: Mapping[str, HostArray],
    given: frozenset[str] = frozenset(),
) -> "Plan":
    """`old`, unless anything that it was built from has changed."""
    check_not_random(model)
    bounds = _user_bounds(model, options, call)
    digests = {name: list(map(digest, pair)) for name, pair in bounds.items()}
    identity = model.fingerprint, options.minibatch_rate, options.steps_per_draw, digests, given
    if old and old.identity == identity:
        return old
    check_data(model, arguments)
    return Plan(identity, model, semantics, options, bounds, given)


class Plan:
    """`given` sites belong to another kernel. Where factors depend on them, each draw reads anew.

    It keeps nothing of a chain, since chains in several threads share it.
    """

    def __init__(
        self,
        identity: object,
        model: TracedModel,
        semantics: Semantics,
        options: GibbsOptions,
        bounds: Bounds,
        given: frozenset[str],
    ) -> None:
        self.identity, self.domains = identity, Domains(model, given)
        self._model, self._options, self._bounds = model, options, bounds
        self.settings: dict[str, Any] = {"kernel": "PoissonGibbs", "exact": 1, "temperature": 1.0}
        self.settings |= {"steps_per_draw": options.steps_per_draw, "minibatch": 0}
        example = np.where(self.domains.is_free, self.domains.lowest, _EXAMPLE)
        self._elements = Elements(model, semantics, given, example)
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

    def start(self, values: Array, rng: np.random.Generator) -> Array:
        """An allowed state, if the given values leave one. Else another block may change those."""
        self.domains.check(values)
        with np.errstate(all="ignore"), contextlib.suppress(NoAllowedState):
            return self._sweep_at(values).search(values, rng)
        return values

    def draw(self, values: Array, rng: np.random.Generator, must_check: bool) -> tuple[Array, int]:
        """The next values of the free latents, and the factors read.

        `must_check` is for values that are not this plan's last draw. Forbidden ones are moved first.
        """
        with np.errstate(all="ignore"):
            sweep = self._sweep_at(values)
            if must_check:
                self.domains.check(values)
                values = sweep.search(values, rng)
            return sweep(values, self._options.steps_per_draw, rng)

    def _prepare(self) -> None:
        is_discrete, untraceable = (
            self.domains.is_discrete[self.domains.is_free],
            self._model.untraceable,
        )
        if untraceable or (is_discrete.any() and not is_discrete.all()):
            raise CannotMinibatch(untraceable or "it mixes discrete and continuous latents")
        try:
            sweep = self._built(self._elements, is_first=True)
        except (InvalidModel, NotANumber):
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
        for seed in range(4 if not elements.uses_given else 0):
            sweep.check_every_factor(domains.draw(np.random.default_rng(seed)))
        return sweep


def _user_bounds(model: TracedModel, options: GibbsOptions, call: Call) -> Bounds:
    given = options.bounds(*call[0], **call[1]) if callable(options.bounds) else options.bounds
    terms = {site.name: addends(model.engine, site.log_prob) for site in model.sites if given}
    result = {}
    for name, pair in (given or {}).items():
        if len(terms.get(name, ())) != 1:
            raise ValueError(
                f"`bounds` names '{name}', which is not a site with one array of terms."
            )
        shape = terms[name][0][1].shape
        low, high = (
            np.broadcast_to(model.engine.to_numpy(x), shape).ravel().astype(float) for x in pair
        )
        if not (low <= high).all():
            raise ValueError(
                f"In `bounds['{name}']`, term {np.argmin(low <= high)} has no low <= high."
            )
        result[name] = low, high
    return result
