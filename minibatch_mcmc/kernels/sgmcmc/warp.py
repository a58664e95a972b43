"""A change of variables that straightens a hierarchical model's funnel, centred or not.

Each latent is multiplied by the factor by which the hyperparameters stretch its conditional spread.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from minibatch_mcmc.approximation.approach import approach
from minibatch_mcmc.approximation.hyperparameters import scales_of
from minibatch_mcmc.approximation.whitening import Whitening
from minibatch_mcmc.arrays import Array, HostArray
from minibatch_mcmc.targets.rows.passes import Passes

_LEAST_EFFECT = 0.05  # the summed variance that a hyperparameter gives the others' log spreads
_TOO_NARROW = 10  # the factor by which a fit with no warp may understate a latent's spread
_ROUNDS = 2  # of warping and fitting again
_SAME_PLACE = 3  # standard deviations, within which a latent is the same in another mode
_SPAN = 0.5  # of a second difference, in conditional standard deviations
_SHIFT = 0.2  # of the hyperparameters, over which the slopes' change is measured
_LEAST_SHARE = 1e-6  # of either part of a precision, so that its log is finite in float32


class Warp(NamedTuple):
    """`theta = x * stretch`, where `stretch**-2 = 1 - w + w * exp(-2 * u / w)`.

    That is how an effect's precision varies: its prior gives one part and its rows another, and a
    scale acts on the share `w` alone. So the stretch levels off on one side, as the funnel does.
    Near the centre its log is `u = slopes @ (x - centre)`. Hyperparameters have no slopes.
    """

    slopes: HostArray
    shares: HostArray
    centre: HostArray
    temperature: float

    def placed(self, place: Callable[[Array], HostArray]) -> Warp:
        return Warp(place(self.slopes), place(self.shares), place(self.centre), self.temperature)

    def log_stretch(self, xp: Any, x: HostArray) -> HostArray:
        """Its sum is the log Jacobian. It is the same for `theta`, which has the same hyperparameters."""
        return self._log_stretch(xp, x)[0]

    def theta(self, xp: Any, x: HostArray) -> HostArray:
        return x * xp.exp(self.log_stretch(xp, x))

    def x(self, xp: Any, theta: HostArray) -> HostArray:
        return theta * xp.exp(-self.log_stretch(xp, theta))

    def pulled_back(self, xp: Any, x: HostArray, gradient: HostArray) -> HostArray:
        """The energy's gradient in `x`, from that in `theta`."""
        log_stretch, growth = self._log_stretch(xp, x)
        stretched = gradient * xp.exp(log_stretch)
        along_u = (stretched * x - self.temperature) * xp.exp(2 * log_stretch + growth)
        return stretched + along_u @ self.slopes

    def _log_stretch(self, xp: Any, x: HostArray) -> tuple[HostArray, HostArray]:
        """Also the log of the factor by which the share has grown."""
        growth = -2 * ((x - self.centre) @ self.slopes.T) / self.shares
        return xp.logaddexp(xp.log1p(-self.shares), xp.log(self.shares) + growth) / -2, growth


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
        energies -= self._warp.temperature * self._warp.log_stretch(np, points).sum(1)
        return energies, self._warp.pulled_back(np, points, gradients)


def straightened(
    plain: Passes,
    frame: Whitening,
    others: Array,
    rows: Array,
    temperature: float,
    rng: np.random.Generator,
) -> tuple[Passes, Whitening, Warp | None]:
    """Warp by each latent that could be a scale, and keep those that turn out to vary enough.

    A stretch is measured near `frame`, so no latent counts that is elsewhere in the `others` modes.
    """
    is_near = (np.abs(others - frame.mean) < _SAME_PLACE * frame.deviations).all(0)
    scales, unwarped = scales_of(plain.target.model), (plain, frame, None)
    # No slope passes 1, so a latent that the data pin down, like an intercept, needs no measuring.
    is_loose = len(is_near) * (_TOO_NARROW * frame.deviations) ** 2 > _LEAST_EFFECT
    is_hyper = scales.possible & is_near & (is_loose | scales.certain | scales.signed)
    deviations, here = np.ones(len(is_hyper)), frame
    for _ in range(_ROUNDS):
        if not is_hyper.any():
            return unwarped
        slopes = np.clip(_slopes(plain, here, rows), -1, 1) * ~is_hyper[:, None]
        is_hyper &= ((slopes * deviations) ** 2).sum(0) > _LEAST_EFFECT
        if not is_hyper.any():
            return unwarped
        slopes *= is_hyper
        warp = Warp(slopes, _shares(plain, here, rows, slopes), here.mean, temperature)
        frame = approach(passes := WarpedPasses(plain, warp), rows, rng, here)
        deviations, stretch = frame.deviations, np.exp(warp.log_stretch(np, frame.mean))
        here = Whitening(stretch * frame.mean, stretch[:, None] * frame.root)
    return passes, frame, warp


def _shares(passes: Passes, frame: Whitening, rows: Array, slopes: Array) -> Array:
    """As `u` grows from zero, the log of a slope falls at the rate `2 * (1 - w) / w`."""
    shift = _SHIFT * np.sign(slopes.sum(0))
    shifted = _slopes(passes, Whitening(frame.mean + shift, frame.root), rows)
    rates = -np.log((shifted @ shift) / (slopes @ shift)) / (slopes @ shift)
    shares = np.nan_to_num(1 / (1 + np.maximum(rates, 0) / 2), nan=1)
    # No slope then passes 1 on the steep side.
    return np.clip(np.maximum(shares, np.abs(slopes).max(1)), _LEAST_SHARE, 1 - _LEAST_SHARE)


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
