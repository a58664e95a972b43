"""Climb from many starts at once, and tell which ends are modes."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from minibatch_mcmc.approximation.curvature import at_peaks
from minibatch_mcmc.approximation.energy import Energies, Energy, finite
from minibatch_mcmc.approximation.newton import ARMIJO, safe_share
from minibatch_mcmc.approximation.whitening import Whitening, scaled_spectrum
from minibatch_mcmc.arrays import Array

_ARRIVED = 0.005  # squared distance to the mode, in standard deviations
_STALLED = 10.0  # the same, above which a climb that cannot move has failed. Kinks stop it below
_BETWEEN_HESSIANS = 12  # steps
_SHORTEST = 1e-6  # share of a step, below which a climb cannot move
_MOST_REFITS = 6  # of the curvature at an end, until two in a row agree to a factor of e
_POLISHES = 10  # of one start, each on the energy near its last point
_STEPS_ON_ALL_ROWS = 30  # where that energy has misled
_NO_BARRIER = 0.5  # nats; a chain does not notice a smaller rise
_ON_THE_WAY = 5  # points from one peak to another, at which a barrier is looked for


class Ends(NamedTuple):
    """Of climbs, along the first axis. `covariances` estimate the inverse Hessians."""

    points: Array
    values: Array
    gradients: Array
    covariances: Array

    def take(self, which: Array) -> Ends:
        return Ends(*(x[which] for x in self))


class Mode(NamedTuple):
    """A peak and its Laplace approximation."""

    frame: Whitening
    energy: float

    @property
    def log_mass(self) -> float:
        """Up to a constant that all modes share."""
        return float(np.linalg.slogdet(self.frame.root)[1]) - self.energy

    def distances(self, points: Array) -> Array:
        return np.asarray(np.linalg.norm(self.frame.position(points), axis=-1))


def at_starts(energy: Energy, points: Array, covariances: Array) -> Ends:
    """Climbs that have yet to begin, less those whose energy is not finite."""
    starts = Ends(points, *finite(energy, points), covariances)
    return starts.take(np.isfinite(starts.values))


def climb(energy: Energy, starts: Ends, steps: int, with_hessians: bool = False) -> Ends:
    """BFGS, one trial a step for each climb. Gives only those that came to rest, the lowest first."""
    points, values, gradients, covariances = ends = Ends(*map(np.array, starts))
    lengths, at = np.ones(len(points)), np.arange(len(points))
    ages = np.full(len(points), _BETWEEN_HESSIANS if with_hessians else 0)  # of the Hessians
    is_stalled = np.zeros(len(points), bool)
    for _ in range(steps):
        if len(due := at[ages[at] >= _BETWEEN_HESSIANS]):
            roots = np.array([root_of(x) for x in covariances[due]])
            roots = at_peaks(energy, points[due], values[due], gradients[due], roots)[0]
            covariances[due], lengths[due], ages[due] = roots @ roots.mT, 1, 0
        moves = -np.matvec(covariances[at], gradients[at])
        promised = -np.vecdot(moves, gradients[at])
        is_slow = (promised <= _ARRIVED) | (lengths[at] < _SHORTEST)
        # BFGS may only have lost its scale, so a fresh Hessian must agree that the climb is over.
        goes_on = ~is_slow | (ages[at] > 0)
        ages[at] += with_hessians * np.where(is_slow, _BETWEEN_HESSIANS, 1)
        is_stalled[at] = promised > _STALLED
        at, moves, promised = at[goes_on], moves[goes_on], promised[goes_on]
        if not len(at):
            break
        shares = np.minimum(lengths[at], safe_share(points[at], moves))
        moves, promised = moves * shares[:, None], promised * shares
        new_values, new_gradients = finite(energy, points[at] + moves)
        gain, change = values[at] - new_values, new_gradients - gradients[at]
        bend = np.vecdot(moves, change)
        # A small gain is lost in a float32 sum, but the slopes at both ends still show it.
        gain = np.where(np.abs(gain) + promised < 0.5, promised - bend / 2, gain)
        is_better = gain > ARMIJO * promised
        for one, move, slope, curvature in zip(
            *(x[is_better] for x in (at, moves, change, bend)), strict=True
        ):
            _update(covariances[one], move, slope, curvature)
        lengths[at], moved = (
            np.where(is_better, np.minimum(4 * shares, 1), shares / 4),
            at[is_better],
        )
        points[moved] += moves[is_better]
        values[moved], gradients[moved] = new_values[is_better], new_gradients[is_better]
    is_stalled[at], order = True, np.argsort(values, kind="stable")
    return ends.take(order[~is_stalled[order] & np.isfinite(covariances[order]).all((1, 2))])


def _update(covariance: Array, move: Array, change: Array, bend: float) -> None:
    if not bend > 0:
        covariance *= 3  # the slope steepens, so longer steps are due
        return
    image = covariance @ change / bend
    outer = np.outer(move, move * (1 + change @ image) / (2 * bend) - image)
    covariance += outer + outer.T


def polished(
    energies: Energies,
    start: Ends,
    steps: int = 3 * _STEPS_ON_ALL_ROWS,
    is_known: Callable[[Array, Array], bool] = lambda _point, _covariance: False,
) -> Iterator[tuple[Mode, Energy]]:
    """Climb on the energy near the point, which is cheap, until that no longer moves it.

    Gives each mode with the energy near it. A start on a saddle can lead to two.
    """
    exact, pending = energies.exact, [start]
    for _ in range(_POLISHES):
        if not pending or not len((start := pending.pop()).points):
            continue
        ends = climb(near := energies.near(start.points[0]), start, steps)
        if len(ends.points) and is_known(ends.points[0], ends.covariances[0]):
            continue
        if not len(ends.points) or ends.values[0] < start.values[0] - 1:
            moved = at_starts(exact, ends.points, ends.covariances)
            is_better = (moved.values < start.values[0]).any()
            pending.append(moved if is_better else climb(exact, start, _STEPS_ON_ALL_ROWS))
        elif isinstance(found := examined(near, ends.take(np.array(0))), Mode):
            yield found, near
        else:
            pending += [at_starts(exact, x[None], covariance[None]) for x, covariance in found]


def examined(energy: Energy, end: Ends) -> Mode | list[tuple[Array, Array]]:
    """The mode at one end; or else the points and covariances to go on from, if there are any."""
    point, root = end.points, root_of(end.covariances)
    value, gradient = finite(energy, point[None])
    for _ in range(_MOST_REFITS):
        (root,), (curvatures,), (axes,) = at_peaks(energy, point[None], value, gradient, root[None])
        if (np.abs(np.log(np.abs(curvatures) + 1e-300)) < 1).all():
            break
    else:
        return []  # flat in some direction, as on a boundary, or with a cusp
    covariance, slope = root @ root.T, gradient[0] @ root
    if curvatures[0] < 0:
        return [(point + sign * root @ axes[:, 0], covariance) for sign in (1, -1)]
    if slope @ slope > 0.5:
        return [(point, covariance)]
    return Mode(Whitening(point - root @ slope, root), float(end.values - slope @ slope / 2))


def is_same_peak(energy: Energy, first: Mode, second: Mode) -> bool:
    """Two climbs can stop apart on one curved ridge, each outside the other's narrow frame.

    They are then alike in height and volume, near in every latent, and have no barrier between them.
    """
    one, other = first.frame, second.frame
    is_near = (np.abs(one.mean - other.mean) < np.minimum(one.deviations, other.deviations)).all()
    if (
        not is_near
        or max(abs(first.energy - second.energy), abs(first.log_mass - second.log_mass)) > 1
    ):
        return False
    values = finite(energy, np.linspace(one.mean, other.mean, _ON_THE_WAY))[0]
    return bool(values.max() < values[[0, -1]].max() + _NO_BARRIER)


def root_of(covariance: Array) -> Array:
    scale, values, vectors = scaled_spectrum(np.nan_to_num(covariance, posinf=0, neginf=0))
    return np.asarray(scale[:, None] * (vectors * np.sqrt(values)) @ vectors.T)
