"""Reach a small model's posterior from its gradients alone."""

import numpy as np

from minibatch_mcmc.approximation.curvature import rewhitened
from minibatch_mcmc.approximation.line_search import halvings
from minibatch_mcmc.approximation.starts import Starts, finite_start
from minibatch_mcmc.approximation.whitening import Whitening
from minibatch_mcmc.arrays import Array
from minibatch_mcmc.model.validation import no_finite_start
from minibatch_mcmc.targets.rows.passes import Passes

REFERENCE_ROWS = 2**19  # that stand for all in a fit; with more, sampling's own steps do the rest
_FIRST_SPREAD = 1e-3  # narrower than most posteriors, yet wide enough for float32's differences
_STEPS_ON_FEW_ROWS, _STEPS_ON_ALL_ROWS = 60, 8
_SETTLED = 4  # the largest factor by which the last step may have changed a curvature
_NOISE_ALLOWANCE = 5  # nats that the noise may cost, beyond one for each latent


def typical_squares(latents: int) -> float:
    """A squared whitened distance from the mode that a draw seldom passes."""
    return 3 * latents + 10


def first_frame(passes: Passes, rows: Array, starts: Starts, rng: np.random.Generator) -> Whitening:
    def is_finite(theta: Array) -> bool:
        return all(np.isfinite(part).all() for part in passes(theta[None], rows[: passes.chunk]))

    if (theta := finite_start(is_finite, starts, _FIRST_SPREAD, rng)) is None:
        raise no_finite_start()
    return Whitening(theta, _FIRST_SPREAD * np.eye(len(theta)))


def approach(passes: Passes, rows: Array, rng: np.random.Generator, frame: Whitening) -> Whitening:
    """Newton's method, with the posterior's own noise added to each step.

    The noise keeps it out of the neck of a hierarchical prior, where the density is infinite.
    """
    size, few = passes.target.size, rows[: 2 * passes.chunk]
    for subset, iterations in ((few, _STEPS_ON_FEW_ROWS), (rows, _STEPS_ON_ALL_ROWS)):
        for _ in range(iterations):
            frame, change = rewhitened(passes, frame, frame.mean[None], subset)
            (energy,), (gradient,) = passes(frame.mean[None], subset)
            slope = gradient @ frame.root
            if slope @ slope < typical_squares(size) and change < _SETTLED:
                break
            theta, energy = _shortened(passes, subset, frame.mean, -frame.root @ slope, energy)
            noise = frame.root @ rng.standard_normal(size)
            theta, _ = _shortened(passes, subset, theta, noise, energy + size + _NOISE_ALLOWANCE)
            frame = Whitening(theta, frame.root)
    return frame


def _shortened(
    passes: Passes, rows: Array, theta: Array, step: Array, most: float
) -> tuple[Array, float]:
    """Halve the step until the energy is at most `most`."""
    for share in halvings(theta, step):
        (energy,), (gradient,) = passes((theta + share * step)[None], rows)
        if energy <= most and np.isfinite(energy + gradient.sum()):
            return theta + share * step, float(energy)
    return theta, most
