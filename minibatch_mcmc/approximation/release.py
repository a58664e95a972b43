"""Let a hierarchy's scales go after a search, to find the modes at which they have other values.

Climbs are on the energy averaged over the effects' spread, which has peaks where the joint density
has only a funnel. Each end is then weighed with its own scales held.
"""

import functools

import numpy as np

from minibatch_mcmc.approximation.climbing import Ends, Mode, at_starts, climb, polished, root_of
from minibatch_mcmc.approximation.energy import Energies, Energy
from minibatch_mcmc.approximation.hold import Hold
from minibatch_mcmc.approximation.newton import offsets
from minibatch_mcmc.approximation.whitening import Whitening
from minibatch_mcmc.arrays import Array

MOST_RELEASED = 8  # modes
_STEPS = 250  # of a climb
_DOUBT = 25.0  # nats, beyond one for each effect, by which their spread elsewhere may mislead
_APART = 2.0  # standard deviations, in some latent, between two ends
_ROUNDS, _LEAST_GAIN = 12, 0.05  # of fitting scales and effects in turn, and in nats for one more
_SAME_SCALE = 0.25  # a gap in a scale's log that EM may leave
_NO_DIP = 1.0  # nats; a chain does not notice a smaller one between two values of a scale


class Release:
    """`is_held` flags the scales, and `is_effect` the latents that are averaged over."""

    def __init__(self, energies: Energies, is_held: Array, is_effect: Array) -> None:
        self._energies, self._is_held, self._is_effect = energies, is_held, is_effect
        self._signs = np.random.default_rng(0).choice([-1.0, 1.0], (1, is_effect.sum()))

    def modes(self, known: list[Mode], scattered: Array) -> list[Mode] | None:
        """The heaviest first. The list is empty if no climb ends at other scales than the first
        known mode's, and there is none if that mode's own climb does not end.
        """
        frame = known[0].frame
        averaged = self._averaged(self._energies.rough, frame)
        first = _climbed(averaged, frame.mean[None], frame)
        if not len(first.points):
            return None
        points = [x.frame.mean for x in known], np.where(self._is_effect, frame.mean, scattered)
        ends = self._distinct(averaged, first, _climbed(averaged, np.vstack(points), frame))
        fits = filter(None, map(self._fitted, [frame, *ends[:MOST_RELEASED]] if ends else []))
        modes: list[Mode] = []
        for mode in sorted(fits, key=lambda mode: -mode.log_mass):
            if not any(self._is_joined(mode, other) for other in modes):
                modes.append(mode)
        return modes

    def _distinct(self, averaged: Energy, first: Ends, ends: Ends) -> list[Whitening]:
        """None of them, unless one has other scales than the first."""
        highest = ends.values.min(initial=first.values[0]) + _DOUBT + self._is_effect.sum()
        ends = ends.take(ends.values < highest)
        if _is_apart(ends, first)[:, self._is_held].any():  # BFGS can stop short on a ridge
            ends = climb(averaged, ends, _STEPS, with_hessians=True)
            further = climb(averaged, first, _STEPS, with_hessians=True)
            first = further if len(further.points) else first
        if not _is_apart(ends, first)[:, self._is_held].any():
            return []
        frames = []
        while len(ends.points):
            frames.append(Whitening(ends.points[0], root_of(ends.covariances[0])))
            ends = ends.take(_is_apart(ends, ends.take(np.array([0]))).any(1))
        return frames

    def _averaged(self, energy: Energy, frame: Whitening) -> Energy:
        pair = offsets(frame.precision, self._is_effect, self._signs)
        return functools.partial(_mean, energy, pair)

    def _fitted(self, start: Whitening) -> Mode | None:
        """As in EM: the effects' spread at these scales, then the scales for that spread."""
        best = self._held_at(start)
        for _ in range(_ROUNDS):
            if not best:
                break
            averaged = self._averaged(self._energies.near(best.frame.mean), best.frame)
            points = _climbed(averaged, best.frame.mean[None], best.frame).points
            mode = self._held_at(Whitening(points[0], best.frame.root)) if len(points) else None
            if not mode or mode.log_mass < best.log_mass + _LEAST_GAIN:
                break
            best = mode
        return best

    def _held_at(self, frame: Whitening) -> Mode | None:
        hold = Hold(self._is_held, frame.mean)
        energies = hold.on_all(self._energies)
        start = _begun(energies.exact, frame.mean[None], hold.narrowed(frame))
        for mode, _ in polished(energies, start, _STEPS):
            return mode._replace(frame=hold.released(mode.frame))
        return None

    def _is_joined(self, first: Mode, second: Mode) -> bool:
        """Whether both lead to one mode at the scales half way between them, with no dip there."""
        widths = np.minimum(first.frame.deviations, second.frame.deviations)
        gaps = np.abs(first.frame.mean - second.frame.mean)
        if (gaps < np.where(self._is_held, _SAME_SCALE, widths)).all():
            return True
        hold = Hold(self._is_held, (first.frame.mean + second.frame.mean) / 2)
        one, other = (
            self._held_at(Whitening(hold.placed(x.frame.mean), x.frame.root))
            for x in (first, second)
        )
        least = min(first.log_mass, second.log_mass) - _NO_DIP
        return bool(one and other and one.log_mass > least and one.distances(other.frame.mean) < 1)


def _mean(energy: Energy, shifts: Array, points: Array) -> tuple[Array, Array]:
    values, gradients = energy((points + shifts[:, None]).reshape(-1, points.shape[1]))
    return values.reshape(len(shifts), -1).mean(0), gradients.reshape(-1, *points.shape).mean(0)


def _begun(energy: Energy, points: Array, frame: Whitening) -> Ends:
    return at_starts(energy, points, np.array([frame.root @ frame.root.T] * len(points)))


def _climbed(energy: Energy, points: Array, frame: Whitening) -> Ends:
    return climb(energy, _begun(energy, points, frame), _STEPS)


def _is_apart(ends: Ends, other: Ends) -> Array:
    """For each end and latent, from a single other end."""
    variances = np.diagonal(ends.covariances + other.covariances, axis1=1, axis2=2) / 2
    return np.asarray((ends.points - other.points) ** 2 > _APART**2 * variances)
