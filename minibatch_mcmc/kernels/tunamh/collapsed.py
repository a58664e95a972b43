"""Move the hyperparameters with the other latents integrated out, which leaves no funnel."""

import math
from dataclasses import dataclass, replace

import numpy as np

from minibatch_mcmc.approximation.whitening import Whitening
from minibatch_mcmc.arrays import Array
from minibatch_mcmc.kernels.tunamh.conditional import Conditional, Hierarchy
from minibatch_mcmc.kernels.tunamh.local import LocalMove, Proposal, adapted
from minibatch_mcmc.kernels.tunamh.mode import Laplace
from minibatch_mcmc.kernels.tunamh.prior import Prior
from minibatch_mcmc.kernels.tunamh.surrogate import Surrogate

_DEGREES = 4  # of freedom of the Student-t that proposes all hyperparameters afresh


@dataclass(frozen=True)
class Collapsed(LocalMove):
    """Metropolis steps on the hyperparameters' marginal, then a turn towards fresh other latents.

    docs/derivations.md shows that it is reversible for a density that `_log_density` gives.
    """

    hierarchy: Hierarchy
    fit: Laplace
    marginal: Whitening  # a Gaussian fit to the hyperparameters
    directions: Array  # rows, each as long as a typical step along it
    fresh_share: float
    inner_steps: int
    target_acceptance = 0.5

    def propose(
        self,
        rng: np.random.Generator,
        surrogate: Surrogate,
        whitening: Whitening,
        position: Array,
        step_size: float,
    ) -> Proposal:
        theta, is_hyper = whitening.theta(position), self.hierarchy.is_hyper
        first = last = self.hierarchy.conditional(self.fit, theta[is_hyper])
        if first is None or last is None:
            return Proposal(position, -math.inf, 0)
        for _ in range(self.inner_steps):
            last = self.inner_step(rng, last)[0]
        before = first.standardised(theta[~is_hyper])
        after = math.cos(step_size) * before + math.sin(step_size) * rng.standard_normal(
            len(before)
        )
        log_ratio = _log_density(first, before) - _log_density(last, after)
        return Proposal(whitening.position(self.hierarchy.theta(last, after)), log_ratio, 0)

    def inner_step(
        self, rng: np.random.Generator, here: Conditional
    ) -> tuple[Conditional, int | None, bool]:
        """The next point, the direction tried (None for a fresh draw), and whether it moved."""
        direction, log_ratio = None, 0.0
        if rng.random() < self.fresh_share:
            noise = rng.standard_normal(len(here.hyper))
            hyper = self.marginal.theta(noise * math.sqrt(_DEGREES / rng.chisquare(_DEGREES)))
            log_ratio = self._log_student(here.hyper) - self._log_student(hyper)
        else:
            direction = int(rng.integers(len(self.directions)))
            hyper = here.hyper + rng.standard_normal() * self.directions[direction]
        there = self.hierarchy.conditional(self.fit, hyper)
        if there and rng.exponential() > here.log_marginal - there.log_marginal - log_ratio:
            return there, direction, True
        return here, direction, False

    def _log_student(self, hyper: Array) -> float:
        position = self.marginal.position(hyper)
        return -(_DEGREES + len(hyper)) / 2 * math.log1p(position @ position / _DEGREES)


def _log_density(conditional: Conditional, standardised: Array) -> float:
    squares = float(standardised @ standardised)
    return conditional.log_marginal + conditional.log_determinant - squares / 2


def first_guess(hierarchy: Hierarchy, fit: Laplace) -> Collapsed:
    hyper = fit.whitening.mean[hierarchy.is_hyper]
    axes = np.eye(len(hyper)) / 2
    return Collapsed(hierarchy, fit, Whitening(hyper, axes), np.vstack([axes, axes[:4]]), 0.1, 1)


def tuned(
    moves: Collapsed, here: Conditional, sweeps: int, rng: np.random.Generator
) -> tuple[Collapsed, Array]:
    """Walk on the marginal and fit the inner steps to it. Also gives a draw of all latents a sweep."""
    hierarchy, directions, size = moves.hierarchy, moves.directions.copy(), len(here.hyper)
    moves, sweep = replace(moves, directions=directions), size + 6
    fresh, draws = [], []
    for count in range(sweeps * sweep):
        here, direction, moved = moves.inner_step(rng, here)
        if direction is None:
            fresh.append(moved)
        else:
            directions[direction] *= adapted(1.0, moved - 0.44, count / len(directions))
        if count % sweep == sweep - 1:
            draws.append(hierarchy.theta(here, rng.standard_normal(len(here.mean))))
    thetas = np.array(draws[sweeps // 4 :])
    hypers = thetas[:, hierarchy.is_hyper]
    covariance = np.atleast_2d(np.cov(hypers.T))
    covariance += np.diag(
        np.diag(covariance) * size / len(hypers) + 1e-3 * np.diag(directions) ** 2
    )
    variances, axes = np.linalg.eigh(covariance)
    root = axes * np.sqrt(variances)
    directions[size:] = 2 * root.T[size - len(directions) :]
    acceptance = float(np.mean(fresh or 0))
    moves = replace(
        moves,
        marginal=Whitening(hypers.mean(0), root),
        fresh_share=0.9 if acceptance > 0.2 else 0.2,
        inner_steps=math.ceil(1.5 / acceptance) if acceptance > 0.2 else 3 * sweep,
    )
    return moves, thetas


def conditional_misfit(moves: Collapsed, prior: Prior, thetas: Array) -> float:
    """The spread, in nats, of the surrogate's log ratio to the density that drew `thetas`."""
    hierarchy, fit = moves.hierarchy, moves.fit
    ratios = Surrogate(prior, fit.centre, fit.expansion).at(thetas).log_surrogate
    for at, theta in enumerate(thetas):
        here = hierarchy.conditional(fit, theta[hierarchy.is_hyper])
        ratios[at] -= (
            _log_density(here, here.standardised(theta[~hierarchy.is_hyper])) if here else np.nan
        )
    return float(np.fmin(np.std(ratios), np.inf))
