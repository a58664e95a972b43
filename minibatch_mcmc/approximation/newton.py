"""Newton's method for one mode, whatever the source of the curvature.

A hierarchical prior has no mode to find: its density grows without limit as a scale and its effects
shrink together. So both callers average the log density over the latents' spread, as EM and
variational inference do. That average has a peak, near the scale's marginal mode.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from minibatch_mcmc.approximation.whitening import Whitening, inverse_root
from minibatch_mcmc.arrays import Array

ARMIJO = 1e-4  # the share of the gain that the slope promises, which a step must bring
_BOLDNESS = 4  # times the `safe_share`, for a single climb that need not stay in its basin
_HALVINGS = 50  # by then a step is lost in float64
_ON_A_WALL = 0.6  # a quadratic brings half the promised gain, and an exponential wall 0.63
_MOST_GROWTH = 64  # of a step, on such a wall


@dataclass(frozen=True)
class Quadratic:
    """A log density near the mean of `frame`, which whitens its curvature there."""

    frame: Whitening
    slope: Array  # whitened
    gain_at: Callable[[Array], float]  # the true change from here to another point
    is_close: bool  # enough, to the mode
    is_settled: bool  # another fit at this point would find much the same curvature

    @property
    def step(self) -> Array:
        return np.asarray(self.frame.root @ self.slope)


def newton[Fit: Quadratic](fit: Callable[[Whitening], Fit], start: Whitening, steps: int) -> Fit:
    """The last fit. Each is given its point, and the last one's curvature."""
    here = fit(start)
    for _ in range(steps):
        theta = None if here.is_close and here.is_settled else _line_search(here)
        if theta is None and here.is_settled:
            break
        here = fit(here.frame if theta is None else Whitening(theta, here.frame.root))
    return here


def offsets(precision: Array, is_averaged: Array, noise: Array) -> Array:
    """Opposite pairs, with the spread that some latents have while the others are fixed."""
    if not is_averaged.any():
        return np.zeros((1, len(precision)))
    some = np.zeros((len(noise), len(precision)))
    some[:, is_averaged] = noise @ inverse_root(precision[np.ix_(is_averaged, is_averaged)]).T
    return np.concatenate([some, -some])


def safe_share(points: Array, moves: Array) -> Array:
    """Of each move. A longer one could leap to where a bounded latent's transform is flat."""
    return np.asarray(1 / np.maximum((np.abs(moves) / (1 + np.abs(points) / 2)).max(-1), 1e-300))


def halvings(theta: Array, step: Array) -> list[float]:
    """The shares of a step to try, the longest first."""
    longest = min(_BOLDNESS * float(safe_share(theta, step)), 1)
    return [longest / 2**count for count in range(_HALVINGS)]


def _line_search(here: Quadratic) -> Array | None:
    """Halve the step until there is a gain; or double it while that grows, as on an exponential wall."""
    theta, step, promised = here.frame.mean, here.step, here.slope @ here.slope
    for length in (lengths := halvings(theta, step)):
        gain = here.gain_at(theta + length * step)
        if np.isfinite(gain) and gain > ARMIJO * length * promised:
            break
    else:
        return None
    if length == lengths[0] and gain > _ON_A_WALL * promised:
        most = min(_MOST_GROWTH, _BOLDNESS * float(safe_share(theta, step)) / 2)
        while length < most and gain + 1 < (more := here.gain_at(theta + 2 * length * step)):
            length, gain = 2 * length, more
    return np.asarray(theta + length * step)
