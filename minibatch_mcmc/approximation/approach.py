"""Reach a small model's posterior from its gradients alone."""

import functools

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
_SCALE_STEP = (
    0.25  # standard deviations. A scale's steps are short, as in EM, long before it arrives
)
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
    few, size, scales = rows[: 2 * passes.chunk], len(frame.mean), scales_of(passes.target.model)
    signs = scales.effects * rng.choice([-1.0, 1.0], size)
    # An average over too narrow a frame would let the first steps slide into a funnel's neck.
    for _ in range(_WIDENINGS):
        last, frame = frame, _refitted(passes, few, signs, frame)[0]
        if (frame.deviations < _STILL_WIDENING * last.deviations).all():
            break
    # Off the origin, where a product of vectors has no slope.
    shift = _drawn_in(passes, few, frame, ~scales.possible * rng.standard_normal(size))[0][0]
    frame = Whitening(frame.mean + shift, frame.root)
    for subset, steps in ((few, _STEPS_ON_FEW_ROWS), (rows, _STEPS_ON_ALL_ROWS)):
        fit = functools.partial(_fit, passes, subset, signs, scales.certain)
        frame = newton(fit, frame, steps).frame
    return frame


def _fit(passes: Passes, rows: Array, signs: Array, is_scale: Array, last: Whitening) -> Quadratic:
    """To the mean log density of two opposite points, a standard deviation along each effect."""
    frame, change = _refitted(passes, rows, signs, last)
    around, energies, gradients = _drawn_in(passes, rows, frame, signs)
    slope = -gradients.mean(0) @ frame.root

    def gain_at(theta: Array) -> float:
        others = finite(functools.partial(passes, rows=rows), theta + around)[0]
        return float(np.mean(energies - others))

    is_typical = slope @ slope < typical_squares(len(slope))
    # Among many effects a far scale hardly shows in that sum, yet it sets the funnel's shape.
    is_typical &= (np.abs(frame.root @ slope) < _SCALE_STEP * frame.deviations)[is_scale].all()
    return Quadratic(frame, slope, gain_at, bool(is_typical), change < _SETTLED)


def _refitted(
    passes: Passes, rows: Array, signs: Array, frame: Whitening
) -> tuple[Whitening, float]:
    return rewhitened(passes, frame, frame.mean + _pair(frame, signs), rows)


def _pair(frame: Whitening, noise: Array) -> Array:
    return offsets(frame.inverse.T @ frame.inverse, noise != 0, noise[None, noise != 0])


def _drawn_in(
    passes: Passes, rows: Array, frame: Whitening, noise: Array
) -> tuple[Array, Array, Array]:
    """The pair of offsets, shortened until both could be draws; and the energy and gradient there."""
    energy, pair = functools.partial(passes, rows=rows), _pair(frame, noise)
    here = finite(energy, frame.mean[None])
    for share in halvings(frame.mean, pair[0]) if pair.any() else ():
        energies, gradients = finite(energy, frame.mean + share * pair)
        if energies.mean() <= here[0][0] + len(noise) + _ALLOWANCE:
            return share * pair, energies, gradients
    return 0 * pair[:1], *here
