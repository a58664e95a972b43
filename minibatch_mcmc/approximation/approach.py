"""Reach a small model's posterior from its gradients alone."""

import functools
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from minibatch_mcmc.approximation.curvature import rewhitened
from minibatch_mcmc.approximation.energy import finite
from minibatch_mcmc.approximation.hyperparameters import scales_of
from minibatch_mcmc.approximation.newton import Quadratic, halvings, newton, offsets
from minibatch_mcmc.approximation.starts import Starts, finite_start
from minibatch_mcmc.approximation.whitening import Whitening
from minibatch_mcmc.arrays import Array
from minibatch_mcmc.model.validation import no_finite_start
from minibatch_mcmc.targets.rows.passes import Passes

REFERENCE_ROWS = 2**19  # that stand for all in a fit; with more, sampling's own steps do the rest
_FIRST_SPREAD = 1e-3  # narrower than most posteriors, yet wide enough for float32's differences
_STEPS_ON_FEW_ROWS, _STEPS_ON_ALL_ROWS = 60, 8
_SETTLED = 4  # the largest factor by which the last step may have changed a curvature
# Fits before the first step, at most; and a growth that calls for another. One allows thirtyfold.
_WIDENINGS, _STILL_WIDENING = 4, 10
# In standard deviations. A scale's steps are short, as in EM, long before it arrives.
_SCALE_STEP = 0.25
_ALLOWANCE = 5  # nats that a draw may lie below the centre, beyond one for each latent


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
    """Until the point could be a draw, and the curvature stays put."""
    size, scales = len(frame.mean), scales_of(passes.target.model)
    signs = scales.effects * rng.choice([-1.0, 1.0], size)
    rough = _Objective(passes, rows[: 2 * passes.chunk], signs, scales.certain)
    # An average over too narrow a frame would let the first steps slide into a funnel's neck.
    for _ in range(_WIDENINGS):
        last, frame = frame, rough.refitted(frame)[0]
        if (frame.deviations < _STILL_WIDENING * last.deviations).all():
            break
    # Off the origin, where a product of vectors has no slope.
    shift = rough.around(frame, ~scales.possible * rng.standard_normal(size)).offsets[0]
    frame = newton(rough.fit, Whitening(frame.mean + shift, frame.root), _STEPS_ON_FEW_ROWS).frame
    return newton(replace(rough, rows=rows).fit, frame, _STEPS_ON_ALL_ROWS).frame


class _Around(NamedTuple):
    offsets: Array
    energies: Array
    gradients: Array


@dataclass(frozen=True)
class _Objective:
    """The mean log density of two opposite points, a standard deviation along each effect."""

    passes: Passes
    rows: Array
    signs: Array  # of that offset; zero but for the effects
    is_scale: Array

    def fit(self, last: Whitening) -> Quadratic:
        frame, change = self.refitted(last)
        here = self.around(frame, self.signs)
        slope = -here.gradients.mean(0) @ frame.root

        def gain_at(theta: Array) -> float:
            return float(np.mean(here.energies - self._energy(theta + here.offsets)[0]))

        is_typical = slope @ slope < typical_squares(len(slope))
        fit = Quadratic(frame, slope, gain_at, bool(is_typical), change < _SETTLED)
        # Among many effects a far scale hardly shows in that sum, yet it sets the funnel's shape.
        is_moving = np.abs(fit.step) >= _SCALE_STEP * frame.deviations
        return replace(fit, is_close=False) if is_moving[self.is_scale].any() else fit

    def refitted(self, frame: Whitening) -> tuple[Whitening, float]:
        return rewhitened(self.passes, frame, frame.mean + _pair(frame, self.signs), self.rows)

    def around(self, frame: Whitening, noise: Array) -> _Around:
        """The pair of offsets, shortened until both could be draws."""
        pair = _pair(frame, noise)
        centre = _Around(0 * pair[:1], *self._energy(frame.mean[None]))
        for share in halvings(frame.mean, pair[0]) if pair.any() else ():
            found = _Around(share * pair, *self._energy(frame.mean + share * pair))
            if found.energies.mean() <= centre.energies[0] + len(noise) + _ALLOWANCE:
                return found
        return centre

    def _energy(self, points: Array) -> tuple[Array, Array]:
        return finite(functools.partial(self.passes, rows=self.rows), points)


def _pair(frame: Whitening, noise: Array) -> Array:
    return offsets(frame.precision, noise != 0, noise[None, noise != 0])
