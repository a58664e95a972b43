"""Reach a small model's posterior and measure its curvature, from gradients alone."""

import numpy as np

from minibatch_mcmc.approximation.climbing import BOLDNESS, safe_share
from minibatch_mcmc.approximation.starts import Starts, finite_start
from minibatch_mcmc.approximation.whitening import Whitening
from minibatch_mcmc.arrays import Array
from minibatch_mcmc.model.validation import no_finite_start
from minibatch_mcmc.targets.rows.passes import Passes

_SPAN = 0.25  # of a difference, in standard deviations


def first_frame(passes: Passes, rows: Array, starts: Starts, rng: np.random.Generator) -> Whitening:
    def is_finite(theta: Array) -> bool:
        return all(np.isfinite(part).all() for part in passes(theta[None], rows[: passes.chunk]))

    if (theta := finite_start(is_finite, starts, 1e-3, rng)) is None:
        raise no_finite_start()
    return Whitening(theta, 1e-3 * np.eye(len(theta)))


def approach(passes: Passes, rows: Array, rng: np.random.Generator, frame: Whitening) -> Whitening:
    """Newton's method, with the posterior's own noise added to each step.

    The noise keeps it out of the neck of a hierarchical prior, where the density is infinite.
    """
    size = passes.target.size
    for subset, iterations in ((rows[: 2 * passes.chunk], 60), (rows, 8)):
        for _ in range(iterations):
            refitted, change = rewhitened(passes, frame, frame.mean[None], subset)
            (energy,), (gradient,) = passes(frame.mean[None], subset)
            slope = gradient @ refitted.root
            frame = refitted
            if slope @ slope < 3 * size + 10 and change < 4:
                break
            theta, energy = _shortened(passes, subset, frame.mean, -frame.root @ slope, energy)
            noise = frame.root @ rng.standard_normal(size)
            theta, _ = _shortened(passes, subset, theta, noise, energy + size + 5)
            frame = Whitening(theta, frame.root)
    return frame


def rewhitened(
    passes: Passes, frame: Whitening, points: Array, rows: Array
) -> tuple[Whitening, float]:
    """Whiten the mean curvature of `points`; also gives the largest factor that it changed by.

    Each point takes its own share of the rows, so more points cost no more.
    """
    size, many = len(frame.mean), len(rows) >= len(points) * passes.chunk
    shares = np.array_split(rows, len(points)) if many else [rows] * len(points)
    hessian = np.zeros((size, size))
    for point, share in zip(points, shares, strict=True):
        gradients = passes(np.vstack([point, point + _SPAN * frame.root.T]), share)[1] @ frame.root
        hessian += (gradients[1:] - gradients[0]) / (_SPAN * len(points))
    if not np.isfinite(hessian).all():
        return Whitening(points.mean(0), frame.root / 4), np.inf
    values, vectors = np.linalg.eigh((hessian + hessian.T) / 2)
    values = np.maximum(np.abs(values), 1e-3)
    root = frame.root @ (vectors / np.sqrt(values)) @ vectors.T
    return Whitening(points.mean(0), root), float(max(values.max(), 1 / values.min()))


def stiffness(
    passes: Passes, frame: Whitening, points: Array, rows: Array, rng: np.random.Generator
) -> float:
    """The largest whitened curvature at any of `points`, by power iteration."""
    here, directions = passes(points, rows)[1], rng.standard_normal(points.shape)
    for _ in range(6):
        directions /= np.linalg.norm(directions, axis=1, keepdims=True) + 1e-300
        there = passes(points + _SPAN * directions @ frame.root.T, rows)[1]
        directions = np.nan_to_num((there - here) @ frame.root / _SPAN, posinf=0, neginf=0)
    return max(1.0, float(np.linalg.norm(directions, axis=1).max()))


def _shortened(
    passes: Passes, rows: Array, theta: Array, step: Array, most: float
) -> tuple[Array, float]:
    """Halve the step until the energy is at most `most`."""
    step = step * min(BOLDNESS * float(safe_share(theta, step)), 1)
    for halvings in range(40):
        (energy,), (gradient,) = passes((theta + step / 2**halvings)[None], rows)
        if energy <= most and np.isfinite(energy + gradient.sum()):
            return theta + step / 2**halvings, float(energy)
    return theta, most
