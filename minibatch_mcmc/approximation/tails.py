"""Find the lines along which a posterior has mass far beyond its Laplace approximation."""

import math
from collections.abc import Iterable

import numpy as np
from scipy import linalg

from minibatch_mcmc.approximation.energy import Energy, finite, probed
from minibatch_mcmc.approximation.mixture import Component, Ladder
from minibatch_mcmc.approximation.whitening import Whitening
from minibatch_mcmc.arrays import Array

# Distances are in the frame's standard deviations.
FAR = 8.0  # local moves reach what lies nearer; an exponential tail has next to nothing beyond it
_LEAST_MASS = 0.004  # beyond that, for a line to count as a tail
_STEEP = 20.0  # a rise in nats, at `FAR`, that ends the probe. A normal's is 32
_SPACING = 0.4  # of the rungs, in the inverse hyperbolic sine of the distance
_LEVELS = _SPACING * np.arange(-34, 35)
RUNGS, _RUNG_LENGTHS = np.sinh(_LEVELS), _SPACING * np.cosh(_LEVELS)
_RUNG_WIDTH = 0.55  # of a rung's normal, over its length, so that neighbours merge with no dip
_LEAST_RUNG = 1e-5  # a rung's share of the mass
_STAGES = FAR * 4.0 ** np.arange(7)  # of a push, out to about a tenth of the ladder
_MOST_DESCENT = 5  # nats below the centre that count, so that one rung cannot outweigh all
_ALIKE = 0.9  # the cosine above which two directions are one
_TRACE = _LEAST_MASS / 10  # a stage with this much mass gives a line its direction


def with_tails(energy: Energy, component: Component, known: Iterable[Array] = ()) -> Component:
    """The component, with an axis and a ladder for each heavy tail. Its mass grows by theirs.

    `known` are whitened unit vectors to try first.
    """
    frame, log_mass = component.frame, component.log_mass
    axes: list[Array] = []
    tails = []
    for direction in (*known, *ridges(energy, frame)):
        if not _is_new(direction, axes):
            continue
        masses = rung_masses(energy, frame.mean, frame.root @ direction)
        if masses[np.abs(RUNGS) > FAR].sum() > _LEAST_MASS * masses.sum():
            kept = masses > _LEAST_RUNG * masses.sum()
            tails.append(Ladder(masses[kept], RUNGS[kept], _RUNG_WIDTH * _RUNG_LENGTHS[kept]))
            axes.append(direction)
            log_mass += math.log(masses.sum() / math.sqrt(2 * math.pi))
    if not tails:
        return component
    basis = np.hstack([np.transpose(axes), linalg.null_space(axes)])
    return Component(Whitening(frame.mean, frame.root @ basis), log_mass, tails)


def ridges(energy: Energy, frame: Whitening) -> Array:
    """Whitened unit vectors, as rows, along which the density falls slowly. The slowest is first.

    Each latent is pushed outwards by stages, and the others follow it by Newton's steps. A
    direction must be precise: an error of a hundredth is ten standard deviations at a thousand.
    """
    pushed = frame.root / frame.deviations[:, None]
    pushed = np.vstack([pushed, -pushed])
    (peak,), _ = finite(energy, frame.mean[None])
    directions, best = pushed.copy(), np.zeros(len(pushed))
    at, trials = np.arange(len(pushed)), pushed
    for distance in _STAGES:
        values, gradients = probed(energy, frame.theta(distance * trials))
        is_open = values - peak < _STEEP
        at, trials, values, gradients = (x[is_open] for x in (at, trials, values, gradients))
        for _ in range(2):
            slopes = gradients @ frame.root
            steps = slopes - pushed[at] * np.vecdot(slopes, pushed[at])[:, None]
            nearer = trials - steps / distance
            new_values, new_gradients = probed(energy, frame.theta(distance * nearer))
            is_lower = new_values < values
            trials, values = (
                np.where(is_lower[:, None], nearer, trials),
                np.fmin(new_values, values),
            )
            gradients = np.where(is_lower[:, None], new_gradients, gradients)
        masses = distance * np.exp(np.minimum(peak - values, 0))
        matters = masses > _TRACE
        directions[at[matters]], best[at] = trials[matters], np.maximum(best[at], masses)
    order = np.argsort(-best, kind="stable")[: (best > _LEAST_MASS).sum()]
    return np.asarray(directions[order] / np.linalg.norm(directions[order], axis=1, keepdims=True))


def is_repeated(directions: Array) -> Array:
    """Of unit vectors, as rows: whether each is much like an earlier one."""
    return np.asarray(np.tril(directions @ directions.T > _ALIKE, -1).any(1))


def _is_new(direction: Array, axes: list[Array]) -> bool:
    return not axes or bool(np.linalg.norm(direction @ linalg.null_space(axes)) > 0.5)


def rung_masses(energy: Energy, centre: Array, direction: Array) -> Array:
    """Of the rungs, relative to the density at the centre. Another mode ends the ladder."""
    values = probed(energy, centre + RUNGS[:, None] * direction)[0]
    middle = len(RUNGS) // 2
    rises = values - values[middle]
    for side in (rises[middle:], rises[middle::-1]):
        barrier = np.maximum.accumulate(side)
        side[np.logical_or.accumulate((side < barrier - 1) & (barrier > 1))] = np.inf
    return np.asarray(np.exp(-np.maximum(rises, -_MOST_DESCENT)) * _RUNG_LENGTHS)
