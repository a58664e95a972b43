"""Learn the shape of a posterior that the Laplace approximation misses, from the surrogate alone."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from minibatch_mcmc.approximation.climbing import Mode
from minibatch_mcmc.approximation.hierarchy import Hierarchy
from minibatch_mcmc.approximation.laplace import Laplace
from minibatch_mcmc.approximation.mixture import Component, Mixture
from minibatch_mcmc.approximation.whitening import Whitening, widest
from minibatch_mcmc.arrays import Array
from minibatch_mcmc.errors import CannotMinibatch
from minibatch_mcmc.kernels.tunamh.collapsed import (
    Collapsed,
    conditional_misfit,
    first_guess,
    tuned,
)
from minibatch_mcmc.kernels.tunamh.local import Hamiltonian, adapted
from minibatch_mcmc.kernels.tunamh.surrogate import Surrogate
from minibatch_mcmc.targets.predictors.linear import LinearLikelihood
from minibatch_mcmc.targets.predictors.prior import BATCH, Prior

_WINDOWS = (30, 30, 50, 80, 150, 300)
_MOST_LEAPFROG_STEPS = 200
_FEW_LATENTS = 8  # which need that many only if the surrogate is broken. A pilot would take minutes
_NO_QUADRATIC = "no quadratic describes the likelihood near the posterior"
_SWEEPS = (16, 16, 32, 96)
_MOST_HYPERPARAMETERS = 128
_MOST_MISFIT = 1.5  # nats; beyond this, few collapsed moves would be accepted
_LEAST_SPREAD = 1e-6  # relative, for a latent that has not moved
_FIRST_STEP = 0.2  # of HMC, in whitened units; each window tunes it
_DROPPED = 6  # one part in so many of a window, at its start


class Shape(NamedTuple):
    """What is known of the posterior before any bound is derived."""

    fit: Laplace
    draws: Array  # of the latents, roughly from the posterior
    duration: float  # of a trajectory that crosses the posterior
    step_size: float
    collapsed: Collapsed | None = None  # the move to use, for a hierarchical model
    modes: Sequence[Mode] = ()  # if there are several

    @property
    def leapfrog_steps(self) -> int:
        return min(max(math.ceil(self.duration / self.step_size), 2), _MOST_LEAPFROG_STEPS)


def gaussian_shape(fit: Laplace, rng: np.random.Generator) -> Shape:
    positions = rng.standard_normal((BATCH, len(fit.whitening.mean)))
    return Shape(fit, fit.whitening.theta(positions), math.pi / 2, math.pi / 4)


def shape_of_modes(fit: Laplace, modes: Sequence[Mode], rng: np.random.Generator) -> Shape:
    draws = Mixture.of([Component(x.frame, x.log_mass) for x in modes]).sample(rng, BATCH)
    return gaussian_shape(fit, rng)._replace(draws=draws, modes=modes)


def misfit(prior: Prior, fit: Laplace, rng: np.random.Generator) -> float:
    """The spread of the surrogate's log ratio to the Gaussian, in nats."""
    positions = rng.standard_normal((BATCH, prior.size))
    points = Surrogate(prior, fit.centre, fit.expansion).at(fit.whitening.theta(positions))
    spread = np.std(points.log_surrogate + np.vecdot(positions, positions) / 2)
    return float(np.fmin(spread, np.inf))


def explore_hierarchy(
    prior: Prior, likelihood: LinearLikelihood, fit: Laplace, rng: np.random.Generator
) -> Shape | None:
    """None unless the latents are nearly Gaussian given a few hyperparameters."""
    hierarchy = Hierarchy(prior, fit.whitening.mean)
    if not 0 < hierarchy.is_hyper.sum() <= min(_MOST_HYPERPARAMETERS, prior.size - 1):
        return None
    moves, draws = first_guess(hierarchy, fit), fit.whitening.mean[None]
    for sweeps in _SWEEPS:
        if not (here := hierarchy.conditional(fit, draws[-1, hierarchy.is_hyper])):
            return None
        moves, draws = tuned(moves, here, sweeps, rng)
        if sweeps == _SWEEPS[-1]:
            break
        centre = prior.batch(draws).coefficients.mean(0)
        whitening = Whitening(
            draws.mean(0), np.diag(draws.std(0) + _LEAST_SPREAD * fit.whitening.deviations)
        )
        fit = Laplace(whitening, centre, likelihood.expand(centre))
        moves = replace(moves, fit=fit)
    if conditional_misfit(moves, prior, draws) > _MOST_MISFIT:
        return None
    return Shape(fit, draws, math.pi / 2, math.pi / 2, moves)


def explore(
    prior: Prior, likelihood: LinearLikelihood, fit: Laplace, rng: np.random.Generator
) -> Shape:
    """Run HMC in windows. After each, refit the whitening and expand at the draws' mean."""
    shape = Shape(fit, fit.whitening.mean[None], math.pi / 2, _FIRST_STEP)
    for length in _WINDOWS:
        surrogate, whitening = Surrogate(prior, *shape.fit[1:]), shape.fit.whitening
        positions, step_size = _window(rng, surrogate, shape, length)
        draws = whitening.theta(positions)
        gradients = np.array([surrogate.gradient(theta) for theta in draws]) @ whitening.root
        centre = prior.batch(draws)[1].mean(0)
        expansion = likelihood.expand(centre)
        if not all(np.isfinite(part).all() for part in (gradients, *expansion)):
            raise CannotMinibatch(_NO_QUADRATIC)
        whitening = whitening.refit(positions, gradients)
        duration = math.pi / 2 * max(1.0, widest(whitening.position(draws)))
        shape = Shape(Laplace(whitening, centre, expansion), draws, duration, step_size)
    return shape._replace(fit=shape.fit._replace(whitening=shape.fit.whitening.aligned()))


def _window(
    rng: np.random.Generator, surrogate: Surrogate, shape: Shape, length: int
) -> tuple[Array, float]:
    whitening = shape.fit.whitening
    position, positions = whitening.position(shape.draws[-1]), []
    for count in range(length):
        moves = Hamiltonian(shape.leapfrog_steps)
        if moves.leapfrog_steps == _MOST_LEAPFROG_STEPS and len(position) <= _FEW_LATENTS:
            raise CannotMinibatch(_NO_QUADRATIC)
        proposal = moves.propose(rng, surrogate, whitening, position, shape.step_size)
        ends = surrogate.at(whitening.theta(np.stack([position, proposal.position])))
        log_ratio = np.diff(ends.log_surrogate)[0] + proposal.log_proposal_ratio
        probability = float(np.fmax(np.exp(np.minimum(log_ratio, 0)), 0))
        if rng.random() < probability:
            position = proposal.position
        positions.append(position)
        step_size = adapted(shape.step_size, probability - moves.target_acceptance, count)
        shape = shape._replace(step_size=min(step_size, math.pi / 4))
    return np.array(positions[length // _DROPPED :]), shape.step_size
