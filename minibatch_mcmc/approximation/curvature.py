"""Curvature over a part of a standard deviation, from differences of the host's gradients.

A second derivative at one point would not do. It is zero beside a kink, as under a Laplace prior or
a quantile loss, and a model's own derivative rule may have none.
"""

import functools

import numpy as np

from minibatch_mcmc.approximation.energy import Energy, finite
from minibatch_mcmc.approximation.whitening import Whitening
from minibatch_mcmc.arrays import Array
from minibatch_mcmc.targets.rows.passes import Passes

# Of a difference, in standard deviations: at a peak, the least that float32 gradients allow; and for
# a sampler, about one of its steps.
_PEAK_SPAN, _STEP_SPAN = 0.05, 0.25
# The least curvature that is believed, in units of the last fit, so that a frame grows by stages.
_PEAK_FLOOR, _STEP_FLOOR = 1e-6, 1e-3
_UNEXPLAINED_NATS, _UNEXPLAINED_SHARE = 0.5, 0.2  # of a rise, beyond which its step was too long
_TOO_LONG = 1e4  # the curvature that is then assumed, which makes the next step a hundredth
_POWER_STEPS = 6  # enough for an eigenvalue that stands out, and no other matters


def at_peaks(
    energy: Energy, points: Array, values: Array, gradients: Array, roots: Array
) -> tuple[Array, Array, Array]:
    """Roots that whiten each point's curvature; and its eigenvalues and axes under the old ones."""
    rises, slopes = _ahead(functools.partial(finite, energy), points, roots, _PEAK_SPAN)
    here = gradients[:, None] @ roots
    hessians = (slopes - here) / _PEAK_SPAN
    # A step whose rise its slopes do not explain has passed over a wall, or out of a spike.
    explained = np.diagonal(slopes + here, axis1=1, axis2=2) * _PEAK_SPAN / 2
    allowed = _UNEXPLAINED_NATS + _UNEXPLAINED_SHARE * np.abs(explained)
    is_too_long = ~(np.abs(rises - values[:, None] - explained) < allowed)
    is_too_long |= ~np.isfinite(hessians).all((1, 2))[:, None]
    hessians[is_too_long[:, None] | is_too_long[..., None]] = 0
    hessians += _TOO_LONG * is_too_long[:, None] * np.eye(points.shape[1])
    return _whitened(roots, hessians, _PEAK_FLOOR)


def rewhitened(
    passes: Passes, frame: Whitening, points: Array, rows: Array
) -> tuple[Whitening, float]:
    """Whiten the mean curvature of `points`; also gives the largest factor that it changed by.

    Each point takes its own share of the rows, so more points cost no more.
    """
    many = len(rows) >= len(points) * passes.chunk
    shares = np.array_split(rows, len(points)) if many else [rows] * len(points)
    hessian = np.zeros_like(frame.root)
    for point, share in zip(points[:, None], shares, strict=True):
        energy = functools.partial(passes, rows=share)
        (slopes,) = _ahead(energy, point, frame.root[None], _STEP_SPAN)[1]
        hessian += (slopes - energy(point)[1] @ frame.root) / (_STEP_SPAN * len(points))
    if not np.isfinite(hessian).all():
        return Whitening(points.mean(0), frame.root / 4), np.inf
    root, curvatures, _ = _whitened(frame.root, hessian, _STEP_FLOOR)
    sizes = np.maximum(np.abs(curvatures), _STEP_FLOOR)
    return Whitening(points.mean(0), root), float(max(sizes.max(), 1 / sizes.min()))


def stiffness(
    passes: Passes, frame: Whitening, points: Array, rows: Array, rng: np.random.Generator
) -> float:
    """The largest whitened curvature at any of `points`, by power iteration."""
    here, directions = passes(points, rows)[1], rng.standard_normal(points.shape)
    for _ in range(_POWER_STEPS):
        directions /= np.linalg.norm(directions, axis=1, keepdims=True) + 1e-300
        there = passes(points + _STEP_SPAN * directions @ frame.root.T, rows)[1]
        directions = np.nan_to_num((there - here) @ frame.root / _STEP_SPAN, posinf=0, neginf=0)
    return max(1.0, float(np.linalg.norm(directions, axis=1).max()))


def _ahead(energy: Energy, points: Array, roots: Array, span: float) -> tuple[Array, Array]:
    """The energy and its whitened gradient, one step from each point along each of its axes."""
    shifted = points[:, None] + span * roots.mT
    values, gradients = energy(shifted.reshape(-1, points.shape[1]))
    return values.reshape(points.shape), gradients.reshape(shifted.shape) @ roots


def _whitened(roots: Array, hessians: Array, floor: float) -> tuple[Array, Array, Array]:
    curvatures, axes = np.linalg.eigh((hessians + hessians.mT) / 2)
    widths = np.maximum(np.abs(curvatures), floor) ** -0.5
    return roots @ (axes * widths[..., None, :]) @ axes.mT, curvatures, axes
