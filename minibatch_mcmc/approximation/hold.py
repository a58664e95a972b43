"""Hold a hierarchy's scales during a search. Its joint density has a funnel or a ridge, not a mode."""

import functools
from typing import NamedTuple

import numpy as np

from minibatch_mcmc.approximation.climbing import root_of
from minibatch_mcmc.approximation.energy import Energies, Energy
from minibatch_mcmc.approximation.whitening import Whitening
from minibatch_mcmc.arrays import Array

_PLAY = 1e-3  # the standard deviation that is left to a scale, in unconstrained space
_GUESSED_SPREAD = 0.03  # of a released one; later fits widen it


class Hold(NamedTuple):
    """A spring that keeps some latents at the centre."""

    is_held: Array
    centre: Array

    def placed(self, points: Array) -> Array:
        return np.where(self.is_held, self.centre, points)

    def on(self, energy: Energy) -> Energy:
        return functools.partial(self._energy, energy)

    def on_all(self, energies: Energies) -> Energies:
        exact, rough, near = energies
        return Energies(self.on(exact), self.on(rough), lambda point: self.on(near(point)))

    def narrowed(self, frame: Whitening) -> Whitening:
        precision = frame.precision + np.diag(self.is_held / _PLAY**2)
        return Whitening.from_precision(frame.mean, precision)

    def released(self, frame: Whitening) -> Whitening:
        """Only roughly as wide as the posterior, since the scales' spread is not known."""
        covariance = frame.root @ frame.root.T + np.diag(self.is_held * _GUESSED_SPREAD**2)
        return Whitening(frame.mean, root_of(covariance))

    def _energy(self, energy: Energy, points: Array) -> tuple[Array, Array]:
        values, gradients = energy(points)
        offsets = self.is_held * (points - self.centre) / _PLAY
        return values + np.vecdot(offsets, offsets) / 2, gradients + offsets / _PLAY
