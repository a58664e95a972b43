"""Find the walls of a plateau, as where a rare category's rows all agree under a wide normal prior.

The peak's curvature is that of the plateau, so steps that suit it are unstable at the wall. Seen
from the foot of the wall, and in its units, the plateau is a heavy tail, which jumps can cross.
"""

import numpy as np

from minibatch_mcmc.approximation.climbing import at_starts, climb
from minibatch_mcmc.approximation.energy import Energy, probed
from minibatch_mcmc.approximation.mixture import Component
from minibatch_mcmc.approximation.tails import is_repeated, with_tails
from minibatch_mcmc.approximation.whitening import Whitening
from minibatch_mcmc.arrays import Array

# Distances are in the frame's standard deviations, and rises in nats.
_REACH, _STEEP = 2.0, 20.0  # a normal rises by 2 at this distance
_HEIGHT = 3.0  # at which a wall is measured. Chains seldom climb higher
_THICKEST = 1 / 8  # shorter steps cope with a wall that takes longer to rise so far
_BISECTIONS = 16
_STEPS_TO_PEAK = 30  # a climb that needs more was fitted far from it


def may_have_walls(energy: Energy, frame: Whitening) -> bool:
    """In some twenty passes. A frame that was fitted on a wall grows on the way to the peak, and
    one that was fitted on the plateau meets the wall in most directions, or in their opposites.
    """
    ends = climb(
        energy,
        at_starts(energy, frame.mean[None], (frame.root @ frame.root.T)[None]),
        _STEPS_TO_PEAK,
    )
    if not len(ends.points):
        return True
    growth = np.linalg.norm(frame.inverse @ ends.covariances[0] @ frame.inverse.T, 2)
    offsets = np.random.default_rng(0).standard_normal((3, len(frame.mean)))
    offsets = np.vstack([offsets, -offsets])
    rises = probed(energy, ends.points + offsets @ frame.root.T)[0] - ends.values
    return not (growth < _THICKEST**-2 / 4 and (rises < np.vecdot(offsets, offsets) + _STEEP).all())


def at_walls(energy: Energy, component: Component) -> Component | None:
    """The Laplace approximation, moved to the foot of each wall and narrowed across it. A tail
    leads away from each wall, parallel to the others.
    """
    frame = component.frame
    (peak,), _ = probed(energy, frame.mean[None])
    points, slopes = _on_walls(energy, frame, peak)
    steepness = np.linalg.norm(slopes, axis=1) / _HEIGHT
    normals = slopes / (_HEIGHT * steepness[:, None])
    if not (is_wall := (steepness > 1 / _THICKEST) & ~is_repeated(normals)).any():
        return None
    points, normals, steepness = points[is_wall], normals[is_wall], steepness[is_wall]
    across = np.linalg.pinv(normals)
    foot = across @ (np.vecdot(normals, points) - 1 / steepness)
    precision = np.eye(len(foot)) + (normals.T * steepness**2) @ normals
    root = Whitening.from_precision(foot, precision).root
    (there,), _ = probed(energy, frame.theta(foot[None]))
    if not there - peak < _HEIGHT * len(points):
        return None
    log_mass = component.log_mass + np.linalg.slogdet(root)[1] + peak - there
    narrowed = Component(Whitening(frame.theta(foot), frame.root @ root), float(log_mass))
    away = -np.linalg.solve(root, across).T
    narrowed = with_tails(energy, narrowed, away / np.linalg.norm(away, axis=1, keepdims=True))
    return narrowed if narrowed.tails else None


def _on_walls(energy: Energy, frame: Whitening, peak: float) -> tuple[Array, Array]:
    """Whitened points and slopes, where a latent that is pushed meets a wall on one side alone."""
    pushed = frame.root / frame.deviations[:, None]
    pushed = np.vstack([pushed, -pushed])
    rises = probed(energy, frame.theta(_REACH * pushed))[0] - peak
    pushed = pushed[(rises > _STEEP) & (np.roll(rises, len(rises) // 2) < _REACH**2 / 2)]
    distances, step = np.zeros((len(pushed), 1)), _REACH
    for _ in range(_BISECTIONS):
        step /= 2
        rises = probed(energy, frame.theta((distances + step) * pushed))[0] - peak
        distances[rises < _HEIGHT] += step
    return distances * pushed, probed(energy, frame.theta(distances * pushed))[1] @ frame.root
