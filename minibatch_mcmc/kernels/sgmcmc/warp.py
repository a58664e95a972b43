"""A change of variables that straightens a hierarchical model's funnel, centred or not.

Each latent is multiplied by the factor by which the hyperparameters stretch its conditional spread.
"""

from typing import Any, NamedTuple

import numpy as np

from minibatch_mcmc.approximation.approach import approach
from minibatch_mcmc.approximation.hyperparameters import scales_of
from minibatch_mcmc.approximation.whitening import Whitening
from minibatch_mcmc.arrays import Array, HostArray
from minibatch_mcmc.targets.rows.passes import Passes

_LEAST_EFFECT = 0.05  # the summed variance that a hyperparameter gives the others' log spreads
_ROUNDS = 3  # of warping and fitting again
_SAME_PLACE = 3  # standard deviations, within which a latent is the same in another mode
_SPAN = 0.5  # of a second difference, in conditional standard deviations


class Warp(NamedTuple):
    """`theta = x * exp(slopes @ (x - centre))`. Hyperparameters' rows of `slopes` are zero."""

    slopes: HostArray
    centre: HostArray
    temperature: float

    def log_stretch(self, x: HostArray) -> HostArray:
        """Its sum is the log Jacobian. It is the same for `theta`, which has the same hyperparameters."""
        return (x - self.centre) @ self.slopes.T

    def theta(self, xp: Any, x: HostArray) -> HostArray:
        return x * xp.exp(self.log_stretch(x))

    def x(self, xp: Any, theta: HostArray) -> HostArray:
        return theta * xp.exp(-self.log_stretch(theta))

    def pulled_back(self, xp: Any, x: HostArray, gradient: HostArray) -> HostArray:
        """The energy's gradient in `x`, from that in `theta`."""
        stretched = gradient * xp.exp(self.log_stretch(x))
        return stretched + (stretched * x - self.temperature) @ self.slopes


class WarpedPasses(Passes):
    def __init__(self, plain: Passes, warp: Warp) -> None:
        super().__init__(plain.target)
        self._warp = warp

    def thetas(self, points: Array) -> Array:
        return np.asarray(self._warp.theta(np, points))

    def __call__(
        self, points: Array, rows: Array | None = None, weights: Array | None = None
    ) -> tuple[Array, Array]:
        energies, gradients = super().__call__(points, rows, weights)
        energies -= self._warp.temperature * self._warp.log_stretch(points).sum(1)
        return energies, self._warp.pulled_back(np, points, gradients)


def straightened(
    passes: Passes,
    frame: Whitening,
    others: Array,
    rows: Array,
    temperature: float,
    rng: np.random.Generator,
) -> tuple[Passes, Whitening, Warp | None]:
    """Warp by each latent that could be a scale, and keep those that turn out to vary enough.

    A stretch is measured near `frame`, so no latent counts that is elsewhere in the `others` modes.
    """
    is_hyper, unwarped = scales_of(passes.target.model).possible, (passes, frame, None)
    is_hyper &= (np.abs(others - frame.mean) < _SAME_PLACE * frame.deviations).all(0)
    slopes, deviations, warp = np.zeros((len(is_hyper),) * 2), np.ones(len(is_hyper)), None
    for _ in range(_ROUNDS):
        if not is_hyper.any():
            return unwarped
        slopes = np.clip(slopes + _slopes(passes, frame, rows), -1, 1) * ~is_hyper[:, None]
        is_hyper &= ((slopes * deviations) ** 2).sum(0) > _LEAST_EFFECT
        if not is_hyper.any():
            return unwarped
        warp = Warp(slopes := slopes * is_hyper, passes.thetas(frame.mean), temperature)
        passes = WarpedPasses(unwarped[0], warp)
        frame = approach(passes, rows, rng, Whitening(warp.centre, frame.root))
        deviations = frame.deviations
    return passes, frame, warp


def _slopes(passes: Passes, frame: Whitening, rows: Array) -> Array:
    """The second difference of the gradient along a latent tells how its curvature changes."""
    steps = _SPAN / np.linalg.norm(frame.inverse, axis=0)
    shifts = np.diag(steps)
    gradients = passes(frame.mean + np.vstack([0 * shifts[:1], shifts, -shifts]), rows)[1]
    ahead, behind = np.split(gradients[1:] - gradients[0], 2)
    curvature = np.abs(np.diag(ahead - behind)) / (2 * steps)
    return np.nan_to_num(
        -(ahead + behind) / (2 * steps**2 * curvature)[:, None], posinf=0, neginf=0
    )
