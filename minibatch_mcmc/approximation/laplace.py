"""Find the centre and curvature of a posterior whose rows are predictors, by Newton's method."""

from typing import NamedTuple

import numpy as np

from minibatch_mcmc.approximation.line_search import step_length
from minibatch_mcmc.approximation.starts import Starts, finite_start
from minibatch_mcmc.approximation.whitening import Whitening, scaled_spectrum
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
    newton = _Newton(prior, rng)

    def is_finite(theta: Array) -> bool:
        log_prior, coefficients, _ = prior.at(theta)
        return bool(np.isfinite(log_prior + rough.total(coefficients)))

    if (theta := finite_start(is_finite, starts, _FIRST_RADIUS, rng)) is None:
        raise CannotMinibatch("no point of finite density was found to search for the mode from")
    return newton.run(likelihood, newton.run(rough, theta, _ROUGH_STEPS)[0], _STEPS)[1]


def laplace_at(
    prior: Prior, likelihood: LinearLikelihood, mode: Array, rng: np.random.Generator
) -> Laplace:
    return _Newton(prior, rng).run(likelihood, mode, _STEPS)[1]


class _Newton:
    """Newton's method, guarded against the infinite joint density of a hierarchical prior.

    Where some latents act only on the prior (hyperparameters), the prior is averaged over the
    spread of the others. As in EM, that finds the hyperparameters' marginal mode, which exists.
    """

    def __init__(self, prior: Prior, rng: np.random.Generator) -> None:
        self._prior = prior
        jacobian = prior.slopes(rng.uniform(-1, 1, prior.size), None, range(prior.size))[1]
        self._is_hyper = (jacobian == 0).all(0)
        self._noise = rng.standard_normal(
            (_OFFSETS * self._is_hyper.any(), (~self._is_hyper).sum())
        )

    def run(
        self, likelihood: LinearLikelihood, theta: Array, iterations: int
    ) -> tuple[Array, Laplace]:
        for _ in range(iterations):
            centre = self._prior.at(theta)[1]
            expansion = likelihood.expand(centre)
            gradient, precision, offsets = self._model(theta, expansion)
            scale, values, vectors = scaled_spectrum(precision)
            step = vectors @ (gradient / scale @ vectors / values) / scale
            promised = float(gradient @ step)
            if promised < _CLOSE_ENOUGH:
                mean = theta + step
                break
            mean = theta

            here = expansion.value + self._log_prior(theta, offsets)

            def gain_at(theta: Array, offsets: Array = offsets, here: float = here) -> float:
                data_term = likelihood.total(self._prior.at(theta)[1])
                return data_term + self._log_prior(theta, offsets) - here

            length = step_length(gain_at, theta, step, promised)
            if length == 0:
                break
            theta = theta + length * step
        return theta, Laplace(Whitening.from_precision(mean, precision), centre, expansion)

    def _log_prior(self, theta: Array, offsets: Array) -> float:
        return float(self._prior.batch(theta + offsets).log_density.mean())

    def _model(self, theta: Array, expansion: Expansion) -> tuple[Array, Array, Array]:
        """The objective's gradient and curvature, and the offsets that smooth the prior."""
        prior, hyper, cotangent = self._prior, self._is_hyper, expansion.gradient
        _, jacobian, curvature = prior.slopes(theta, cotangent, range(len(theta)))
        precision = jacobian.T @ expansion.information @ jacobian - (curvature + curvature.T) / 2
        _require_finite(precision)
        if not hyper.any():
            return prior.at(theta, cotangent).gradient, precision, np.zeros((1, len(theta)))

        scale, values, vectors = scaled_spectrum(precision[np.ix_(~hyper, ~hyper)])
        offsets = np.zeros((len(self._noise), len(theta)))
        offsets[:, ~hyper] = self._noise / np.sqrt(values) @ vectors.T / scale
        offsets = np.concatenate([offsets, -offsets])
        axes = np.flatnonzero(hyper)
        columns = np.mean([prior.slopes(theta + at, None, axes).gradient for at in offsets], 0)
        precision[:, hyper], precision[hyper] = -columns, -columns.T
        _require_finite(precision)
        return (
            cotangent @ jacobian + prior.batch(theta + offsets).gradient.mean(0),
            precision,
            offsets,
        )


def _require_finite(precision: Array) -> None:
    if not np.isfinite(precision).all():
        raise CannotMinibatch("the search for the mode met a curvature that is not finite")
