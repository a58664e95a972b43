"""Move the hyperparameters with the other latents integrated out, which leaves no funnel."""

import math
from dataclasses import dataclass, replace

import numpy as np

from minibatch_mcmc.approximation.hierarchy import Conditional, Hierarchy
from minibatch_mcmc.approximation.laplace import Laplace
from minibatch_mcmc.approximation.whitening import Whitening
from minibatch_mcmc.arrays import Array
from minibatch_mcmc.kernels.tunamh.local import LocalMove, Proposal, adapted
from minibatch_mcmc.kernels.tunamh.surrogate import StandIn, Surrogate
from minibatch_mcmc.targets.predictors.prior import Prior

_DEGREES = 4  # of freedom of the Student-t that proposes all hyperparameters afresh
_JOINT_DIRECTIONS = 4  # the widest axes of the marginal, which get walks of their own
_SWEEP_EXTRA = 6  # inner steps in a sweep, for those walks and for fresh draws
_BEST_RATE = 0.44  # of acceptance, for a random walk in one dimension
_RIDGE = 1e-3  # times a walk's squared step, for a hyperparameter that has not moved
_GOOD_FRESH_RATE = 0.2  # of acceptance, above which fresh draws do most of the work
_FRESH_SHARES = 0.1, 0.2, 0.9  # of the inner steps: at first, below that rate, and above it
_FRESH_MOVES = 1.5  # that are then accepted in one proposal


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
        surrogate: StandIn,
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
    return Collapsed(
        hierarchy,
        fit,
        Whitening(hyper, axes),
        np.vstack([axes, axes[:_JOINT_DIRECTIONS]]),
        _FRESH_SHARES[0],
        1,
    )


def tuned(
    moves: Collapsed, here: Conditional, sweeps: int, rng: np.random.Generator
) -> tuple[Collapsed, Array]:
    """Walk on the marginal and fit the inner steps to it. Also gives a draw of all latents a sweep."""
    hierarchy, directions, size = moves.hierarchy, moves.directions.copy(), len(here.hyper)
    moves, sweep = replace(moves, directions=directions), size + _SWEEP_EXTRA
    fresh, draws = [], []
    for count in range(sweeps * sweep):
        here, direction, moved = moves.inner_step(rng, here)
        if direction is None:
            fresh.append(moved)
        else:
            directions[direction] *= adapted(1.0, moved - _BEST_RATE, count / len(directions))
        if count % sweep == sweep - 1:
            draws.append(hierarchy.theta(here, rng.standard_normal(len(here.mean))))
    thetas = np.array(draws[sweeps // 4 :])
    hypers = thetas[:, hierarchy.is_hyper]
    covariance = np.atleast_2d(np.cov(hypers.T))
    covariance += np.diag(
        np.diag(covariance) * size / len(hypers) + _RIDGE * np.diag(directions) ** 2
    )
    variances, axes = np.linalg.eigh(covariance)
    root = axes * np.sqrt(variances)
    directions[size:] = 2 * root.T[size - len(directions) :]
    acceptance = float(np.mean(fresh or 0))
    is_good = acceptance > _GOOD_FRESH_RATE
    moves = replace(
        moves,
        marginal=Whitening(hypers.mean(0), root),
        fresh_share=_FRESH_SHARES[1 + is_good],
        inner_steps=math.ceil(_FRESH_MOVES / acceptance) if is_good else 3 * sweep,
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
