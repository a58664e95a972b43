"""Find the centre and curvature of a posterior whose rows are predictors, by Newton's method."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from minibatch_mcmc.approximation.hyperparameters import dependence
from minibatch_mcmc.approximation.newton import Quadratic, newton, offsets
from minibatch_mcmc.approximation.starts import Starts, finite_start
from minibatch_mcmc.approximation.whitening import Whitening, inverse_root
from minibatch_mcmc.arrays import Array
from minibatch_mcmc.errors import CannotMinibatch
from minibatch_mcmc.targets.predictors.linear import LinearLikelihood
from minibatch_mcmc.targets.predictors.prior import Prior
from minibatch_mcmc.targets.predictors.table import Expansion

_CLOSE_ENOUGH = 0.25  # squared distance to the mode, in standard deviations
_ROUGH_ROWS = 20_000  # whose mode is a few Newton steps from that of all rows
_ROUGH_STEPS, _STEPS = 300, 40  # at most, on those rows and on all
_FIRST_RADIUS = 1e-6  # off the origin, where a product of latents has no slope
_OFFSETS = 4  # pairs of points that the prior is averaged over


class Laplace(NamedTuple):
    whitening: Whitening
    centre: Array  # the coefficients at which the likelihood was expanded
    expansion: Expansion


def fit_laplace(
    prior: Prior, likelihood: LinearLikelihood, starts: Starts, rng: np.random.Generator
) -> Laplace:
    """Most iterations use a subset of the rows, so all rows are read only a few times."""
    rough = likelihood.estimate(rng, _ROUGH_ROWS)
    objective = _Objective(prior, rng)

    def is_finite(theta: Array) -> bool:
        log_prior, coefficients, _ = prior.at(theta)
        return bool(np.isfinite(log_prior + rough.total(coefficients)))

    if (theta := finite_start(is_finite, starts, _FIRST_RADIUS, rng)) is None:
        raise CannotMinibatch("no point of finite density was found to search for the mode from")
    theta = objective.climbed(rough, theta, _ROUGH_STEPS).frame.mean
    return objective.climbed(likelihood, theta, _STEPS).laplace()


def laplace_at(
    prior: Prior, likelihood: LinearLikelihood, mode: Array, rng: np.random.Generator
) -> Laplace:
    return _Objective(prior, rng).climbed(likelihood, mode, _STEPS).laplace()


@dataclass(frozen=True)
class _Fit(Quadratic):
    centre: Array
    expansion: Expansion

    def laplace(self) -> Laplace:
        mean = self.frame.mean + self.step if self.is_close else self.frame.mean
        return Laplace(Whitening(mean, self.frame.root).aligned(), self.centre, self.expansion)


class _Objective:
    """The log posterior, guarded against the infinite joint density of a hierarchical prior.

    Where some hyperparameters act only on the prior, the prior is averaged over the spread of the
    other latents. That takes no pass over the rows.
    """

    def __init__(self, prior: Prior, rng: np.random.Generator) -> None:
        is_hyper, jacobian, _ = dependence(prior, rng.uniform(-1, 1, prior.size))
        self._prior, self._is_hyper = prior, is_hyper & (jacobian == 0).all(0)
        shape = _OFFSETS * self._is_hyper.any(), (~self._is_hyper).sum()
        self._noise = rng.standard_normal(shape)

    def climbed(self, likelihood: LinearLikelihood, theta: Array, steps: int) -> _Fit:
        start = Whitening(theta, np.eye(len(theta)))
        return newton(lambda frame: self._fit(likelihood, frame.mean), start, steps)

    def _fit(self, likelihood: LinearLikelihood, theta: Array) -> _Fit:
        centre = self._prior.at(theta).coefficients
        expansion = likelihood.expand(centre)
        gradient, precision, around = self._model(theta, expansion)
        root = inverse_root(precision)
        slope, here = gradient @ root, expansion.value + self._log_prior(theta, around)

        def gain_at(other: Array) -> float:
            data_term = likelihood.total(self._prior.at(other).coefficients)
            return data_term + self._log_prior(other, around) - here

        is_close = bool(slope @ slope < _CLOSE_ENOUGH)
        return _Fit(Whitening(theta, root), slope, gain_at, is_close, True, centre, expansion)

    def _log_prior(self, theta: Array, around: Array) -> float:
        return float(self._prior.batch(theta + around).log_density.mean())

    def _model(self, theta: Array, expansion: Expansion) -> tuple[Array, Array, Array]:
        """The objective's gradient and curvature, and the offsets that smooth the prior."""
        prior, hyper, cotangent = self._prior, self._is_hyper, expansion.gradient
        _, jacobian, curvature = prior.slopes(theta, cotangent, range(len(theta)))
        precision = jacobian.T @ expansion.information @ jacobian - (curvature + curvature.T) / 2
        _require_finite(precision)
        if not hyper.any():
            return prior.at(theta, cotangent).gradient, precision, np.zeros((1, len(theta)))

        around = offsets(precision, ~hyper, self._noise)
        axes = np.flatnonzero(hyper)
        columns = np.mean([prior.slopes(theta + at, None, axes).gradient for at in around], 0)
        precision[:, hyper], precision[hyper] = -columns, -columns.T
        _require_finite(precision)
        return (
            cotangent @ jacobian + prior.batch(theta + around).gradient.mean(0),
            precision,
            around,
        )


def _require_finite(precision: Array) -> None:
    if not np.isfinite(precision).all():
        raise CannotMinibatch("the search for the mode met a curvature that is not finite")
