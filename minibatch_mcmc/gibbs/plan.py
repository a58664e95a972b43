"""Read a model's factors, check that reading, and build the sweep that suits them."""

import contextlib
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from minibatch_mcmc.arrays import Array, HostArray
from minibatch_mcmc.calls import Call
from minibatch_mcmc.domains import Domains
from minibatch_mcmc.errors import CannotMinibatch, FullDataWarning
from minibatch_mcmc.factors.elements import Elements
from minibatch_mcmc.factors.expansion import Factors, expand
from minibatch_mcmc.gibbs.plain import PlainSweep
from minibatch_mcmc.graph.addends import addends
from minibatch_mcmc.model import Site, TracedModel
from minibatch_mcmc.numerics import numerics
from minibatch_mcmc.options import check_count, check_number
from minibatch_mcmc.validation import check_data, check_not_random

Sweep = Callable[[Array, int, np.random.Generator], tuple[Array, int]]


@dataclass(frozen=True)
class GibbsOptions:
    minibatch_rate: float | None = None
    bounds: Mapping[str, Any] | Callable[..., Mapping[str, Any]] | None = None
    steps_per_draw: int = 1

    def __post_init__(self) -> None:
        check_number("minibatch_rate", self.minibatch_rate, most=1e8)
        check_count("steps_per_draw", self.steps_per_draw)


class Plan:
    """`given` sites belong to another kernel. Where factors depend on them, each draw reads anew."""

    def __init__(
        self,
        model: TracedModel,
        options: GibbsOptions,
        call: Call,
        arguments: Mapping[str, HostArray],
        given: frozenset[str] = frozenset(),
    ) -> None:
        check_not_random(model)
        check_data(model, arguments)
        self.fingerprint, self.domains = model.fingerprint, Domains(model, given)
        self._model, self._options, self._elements = model, options, Elements(model, given)
        self._bounds = _user_bounds(model, options, call)
        self.settings: dict[str, Any] = {"kernel": "PoissonGibbs", "exact": 1, "temperature": 1.0}
        self.settings |= {"steps_per_draw": options.steps_per_draw, "minibatch": 0}
        self._elements.theta = np.where(self.domains.is_free, 0.0, 0.618)  # makes no weight vanish
        try:
            with numerics():
                self._sweep: Sweep = self._read(is_first=True)
        except CannotMinibatch as cause:
            message = f"PoissonGibbs is taking plain Gibbs steps on the whole model: {cause}."
            warnings.warn(message, FullDataWarning, stacklevel=2)
            self._sweep, self._elements.uses_given = PlainSweep(model, self.domains), False
            self.settings["reason"] = str(cause)

    def draw(self, values: Array, rng: np.random.Generator) -> tuple[Array, int]:
        """The next values of the free latents, and the factors read."""
        with np.errstate(all="ignore"):
            sweep = self._sweep
            if self._elements.uses_given:
                self._elements.theta = values.astype(float)
                sweep = self._read(is_first=False)
            return sweep(values, self._options.steps_per_draw, rng)

    def _read(self, is_first: bool) -> Sweep:
        is_discrete, flaw = self.domains.is_discrete[self.domains.is_free], self._model.flaw
        if flaw or (is_discrete.any() and not is_discrete.all()):
            raise CannotMinibatch(flaw or "it mixes discrete and continuous latents")
        sweep = self._discrete(is_first) if is_discrete.all() else self._continuous(is_first)
        self.settings["minibatch"] = int(sweep.incidence.totals.any())
        return sweep

    def _discrete(self, is_first: bool) -> Any:
        # Importing Numba takes a moment, which users of the other kernels need not wait for.
        from minibatch_mcmc.gibbs import discrete, lattices, tables

        domains, rate = self.domains, self._options.minibatch_rate
        turned = tables.Turned(domains)
        shared = lattices.Lattices(domains, turned, rate)
        for site in self._model.sites:
            with _naming(site):
                if site.distribution.endswith(".Pairwise"):
                    shared.add(self._elements, site)
                    continue
                for group in self._checked_factors(site, is_first):
                    turned.add(tables.tabulate(group, domains))
        return discrete.DiscreteSweep(domains, turned, shared, rate)

    def _continuous(self, is_first: bool) -> Any:
        from minibatch_mcmc.gibbs.continuous import ContinuousSweep

        groups = []
        for site in self._model.sites:
            with _naming(site):
                groups += self._checked_factors(site, is_first)
        sweep = ContinuousSweep(self.domains, groups, self._bounds, self._options.minibatch_rate)
        if is_first and not self._elements.uses_given:
            for seed in range(4):
                sweep.check_every_factor(self.domains.draw(np.random.default_rng(seed)))
        return sweep

    def _checked_factors(self, site: Site, is_first: bool) -> list[Factors]:
        found = self._factors(site)
        if is_first and found and not self._elements.uses_given:
            self._crosscheck(site, found)
        return found

    def _factors(self, site: Site) -> list[Factors]:
        if site.name not in self._bounds:
            return list(expand(self._elements, site.name, site.log_prob))
        ((factor, terms),) = addends(self._model.engine, site.log_prob)
        found = expand(self._elements, site.name, terms, whole=True)
        return [group._replace(weights=factor * group.weights) for group in found]

    def _crosscheck(self, site: Site, groups: Sequence[Factors]) -> None:
        """The factors' sum must change between two random states as the host's own does."""
        rng, gaps, size = np.random.default_rng(0), [], 1.0
        for theta in (self.domains.draw(rng) for _ in range(2)):
            theirs = self._model.terms([site], theta.astype(self._model.dtype))[0].astype(float)
            ours = [
                w * f.evaluate([theta[v] for v in f.variables], f.columns) for _, w, f in groups
            ]
            gaps.append(theirs.sum() - sum(terms.sum() for terms in ours))
            size += np.abs(theirs).sum() + sum(np.abs(terms).sum() for terms in ours)
        if abs(gaps[0] - gaps[1]) > 1e-3 * size:
            raise CannotMinibatch("the factors as read do not add up to its log density")


@contextlib.contextmanager
def _naming(site: Site) -> Iterator[None]:
    try:
        yield
    except CannotMinibatch as cause:
        raise CannotMinibatch(f"at site '{site.name}', {cause}") from None


def _user_bounds(
    model: TracedModel, options: GibbsOptions, call: Call
) -> dict[str, tuple[Array, Array]]:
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
