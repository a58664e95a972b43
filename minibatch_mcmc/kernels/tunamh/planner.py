"""Prepare each of TunaMH's routes. What one learns of the posterior serves the next."""

import contextlib
import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from minibatch_mcmc.approximation.climbing import Mode
from minibatch_mcmc.approximation.concavity import is_log_concave
from minibatch_mcmc.approximation.energy import Energies, Energy
from minibatch_mcmc.approximation.host_energy import host_energies
from minibatch_mcmc.approximation.hyperparameters import scales_of
from minibatch_mcmc.approximation.jumps import Jumps, plan_jumps
from minibatch_mcmc.approximation.laplace import Laplace
from minibatch_mcmc.approximation.search import (
    FEW_LATENTS,
    Landscape,
    component_of,
    find_modes,
    is_searchable,
)
from minibatch_mcmc.approximation.whitening import Whitening
from minibatch_mcmc.arrays import Array
from minibatch_mcmc.errors import CannotMinibatch
from minibatch_mcmc.kernels.plan import Problem
from minibatch_mcmc.kernels.tunamh import as_in_paper, pilot, with_control_variates
from minibatch_mcmc.kernels.tunamh.chain import TunaChain
from minibatch_mcmc.kernels.tunamh.crosscheck import crosscheck
from minibatch_mcmc.kernels.tunamh.densities import from_host, from_tables
from minibatch_mcmc.kernels.tunamh.landscape import energy_of, fit_and_search
from minibatch_mcmc.kernels.tunamh.options import TunaOptions
from minibatch_mcmc.kernels.tunamh.whole_pass import Density, WholeTest, trial, whole_chain
from minibatch_mcmc.runtime.processes import ALONE
from minibatch_mcmc.targets.predictors.affine import MAX_COEFFICIENTS
from minibatch_mcmc.targets.predictors.linear import LinearLikelihood
from minibatch_mcmc.targets.predictors.prior import Prior
from minibatch_mcmc.targets.predictors.splitting import FEWEST_ROWS, split
from minibatch_mcmc.targets.rows.passes import Passes
from minibatch_mcmc.targets.rows.target import Target

_FEWEST_ROWS_FOR_HMC = 10_000  # below this, a gradient of all rows costs as little as our own
_GAUSSIAN_MISFIT = 0.5  # nats; below this, a pilot run would learn nothing that Laplace's fit lacks


class _Fitted(NamedTuple):
    """A model that was read as tables of rows, and checked against the host."""

    prior: Prior
    likelihood: LinearLikelihood
    fit: Laplace
    landscape: Landscape


class Planner:
    """A route that is ruled out raises `CannotMinibatch`.

    Attributes:
        whitening: For NUTS, if some route found one that fits.
    """

    def __init__(self, problem: Problem, options: TunaOptions) -> None:
        self._model, self._options, self._starts = problem.model, options, problem.starts()
        self._runtime, self._rng = problem.runtime, np.random.default_rng(0)
        self.whitening: Whitening | None = None
        self._fitted: _Fitted | None = None
        self._searched: tuple[Energy, Landscape] | None = None
        self._has_read = False

    def minibatch(self, bounds: Mapping[str, Array] | None) -> TunaChain:
        options = self._options
        is_default = options.control_variates and bounds is None
        usual_chi = 0.0 if is_default else as_in_paper.DEFAULT_CHI
        chi = usual_chi if options.chi is None else options.chi
        self._require_few_latents()
        if bounds is not None:
            return as_in_paper.with_user_bounds(self._model, bounds, chi, self._rng)
        prior, likelihood, *_ = fitted = self._read()
        shape = self._shape(*fitted)
        self.whitening = None if shape.modes else shape.fit.whitening
        if is_default:
            return with_control_variates.build_chain(prior, likelihood, shape, chi, self._rng)
        return as_in_paper.with_derived_bounds(prior, likelihood, shape, chi)

    def whole_pass(self) -> TunaChain:
        is_forced = bool(self._options.route)
        self._require_few_latents()
        frame, energy = self._one_mode(is_forced)
        if component_of(energy, Mode(frame, 0.0)).tails:
            raise CannotMinibatch("the posterior has a heavy tail")
        if self._fitted:
            density = from_tables(self._fitted.prior, self._fitted.likelihood)
        else:
            density = from_host(self._passes, self._energies)
        better, acceptance = trial(density, frame, self._rng)
        self.whitening = self.whitening or better
        test = WholeTest(density, self._constant(density, frame.mean))
        return whole_chain(test, better or frame, acceptance, is_forced)

    def jumps(self) -> Jumps | None:
        """For NUTS. With many latents and no fit, its chains start apart, as the host's do."""
        model = self._model
        if not self._searched and (model.layout.size > FEW_LATENTS or is_log_concave(model)):
            return None
        return plan_jumps(*self._search())

    def _one_mode(self, is_forced: bool) -> tuple[Whitening, Energy]:
        model = self._model
        if not self._has_read:
            with contextlib.suppress(CannotMinibatch):  # the host's own code then serves
                self._read()
        if not (self._fitted or is_searchable(model)):
            raise CannotMinibatch("it has too many latents or modes for a Gaussian fit")
        if not (self._fitted or is_forced) and scales_of(model).certain.any():
            raise CannotMinibatch("a hierarchy's posterior is far from Gaussian")
        energy, landscape = self._search()
        if not landscape.is_complete or len(landscape.listed) > 1:
            raise CannotMinibatch("the posterior has several modes")
        if (
            landscape.has_others and not is_forced
        ):  # a shoulder may lead to them, which no fit shows
            raise CannotMinibatch("the posterior has lesser peaks beside its main one")
        if self._fitted:
            return self.whitening or self._fitted.fit.whitening, energy
        if not landscape.modes:
            raise CannotMinibatch("no search for a mode of the posterior came to rest")
        return landscape.modes[0].frame, energy

    @functools.cached_property
    def _passes(self) -> Passes:
        """Each process holds all the rows, so its passes must not be averaged as a shard's are."""
        return Passes(Target(self._model, replace(self._runtime, processes=ALONE)))

    @functools.cached_property
    def _energies(self) -> Energies:
        return host_energies(self._passes)

    def _search(self) -> tuple[Energy, Landscape]:
        if not self._searched:
            self._searched = (
                self._energies.exact,
                find_modes(self._energies, self._model, self._starts),
            )
        return self._searched

    def _read(self) -> _Fitted:
        model, self._has_read = self._model, True
        parts = split(model, self._runtime.processes)
        likelihood = LinearLikelihood.of(parts.tables)
        if len(likelihood) < FEWEST_ROWS:
            raise CannotMinibatch(f"fewer than {FEWEST_ROWS:,} rows are left after masking")
        fit, landscape = fit_and_search(model, parts.prior, likelihood, self._starts, self._rng)
        crosscheck(model, parts, fit.whitening, self._rng)
        self._searched = energy_of(parts.prior, likelihood), landscape
        self._fitted = _Fitted(parts.prior, likelihood, fit, landscape)
        return self._fitted

    def _shape(
        self, prior: Prior, likelihood: LinearLikelihood, fit: Laplace, landscape: Landscape
    ) -> pilot.Shape:
        modes, rng = landscape.listed, self._rng
        if not landscape.is_complete:
            raise CannotMinibatch("the posterior has more modes than a search can list")
        if len(modes) > 1 and landscape.is_hierarchical:
            raise CannotMinibatch(f"it is hierarchical, and has {len(modes)} modes")
        if len(modes) > 1:
            return pilot.shape_of_modes(fit, modes, rng)
        if pilot.misfit(prior, fit, rng) < _GAUSSIAN_MISFIT:
            return pilot.gaussian_shape(fit, rng)
        if len(likelihood) < _FEWEST_ROWS_FOR_HMC:
            raise CannotMinibatch(
                f"the posterior is far from Gaussian and there are only {len(likelihood):,} rows; "
                f"minibatching pays for such a model from {_FEWEST_ROWS_FOR_HMC:,}"
            )
        arguments = prior, likelihood, fit, rng
        return pilot.explore_hierarchy(*arguments) or pilot.explore(*arguments)

    def _require_few_latents(self) -> None:
        model = self._model
        if model.untraceable:
            raise CannotMinibatch(model.untraceable)
        if model.layout.size > MAX_COEFFICIENTS:
            largest = max((x for x in model.sites if not x.observed), key=lambda x: x.value.size)
            raise CannotMinibatch(
                f"the model has {model.layout.size:,} latent values, and its faster routes take at "
                f"most {MAX_COEFFICIENTS:,}. The largest site is '{largest.name}'",
                largest.log_prob,
            )

    def _constant(self, density: Density, theta: Array) -> float:
        """What the reading has dropped. A model that is too large for the host keeps it dropped."""
        model, theta = self._model, theta.astype(self._model.dtype)
        if not model.fits_in_memory:
            return 0.0
        total = sum(x.sum(dtype=float) for x in model.host_run(theta, None)[0].values())
        return float(
            np.nan_to_num(
                total - density.log_density(theta[None].astype(float))[0], posinf=0, neginf=0
            )
        )
