"""Look for every mode that has mass, in rounds, until a round finds no more."""

import functools
import math
from typing import NamedTuple

import numpy as np

from minibatch_mcmc.approximation import starts as places
from minibatch_mcmc.approximation.climbing import (
    Ends,
    Mode,
    at_starts,
    climb,
    is_same_peak,
    polished,
    root_of,
)
from minibatch_mcmc.approximation.energy import Energies, Energy, finite
from minibatch_mcmc.approximation.hold import Hold
from minibatch_mcmc.approximation.hyperparameters import scales_of
from minibatch_mcmc.approximation.mixture import Component, Mixture
from minibatch_mcmc.approximation.release import MOST_RELEASED, Release
from minibatch_mcmc.approximation.starts import Starts
from minibatch_mcmc.approximation.tails import with_tails
from minibatch_mcmc.approximation.walls import at_walls
from minibatch_mcmc.approximation.whitening import Whitening
from minibatch_mcmc.arrays import Array
from minibatch_mcmc.model.traced import TracedModel

FEW_LATENTS = 20  # up to here, climbs use Hessians, and lines are scanned through each mode
SMALL = 256  # latents, for which a Hessian by differences is affordable
MOST_MODES = 128
NEGLIGIBLE = 9.0  # nats of mass below the best mode
_DOUBT = 25.0  # nats by which a mass may be misjudged before its mode is polished
_ROUNDS, _SCANS, _CLIMBS = 12, 8, 48  # the last two are for each round
_ROUNDS_OF_MANY = 3  # with more than `FEW_LATENTS`
_FRESH = 32, 12, 6  # starts in a round: with few latents, with up to `SMALL`, and with more
_RELEASED_STARTS = 24  # values of a hierarchy's scales and other single latents
_CANDIDATES = 8  # points that are drawn for each such start
_RUGGED = 6  # a landscape is rugged if more than one start in so many finds a new basin
_FIRST_STEPS, _STEPS_EACH, _MOST_STEPS = 100, 5, 250  # of a climb; BFGS needs more for each latent
_FIRST_SPREAD, _LEAST_SIZE = 2e-3, 0.1  # a climb's first guess of a spread, for a latent's size
_MISSED = 10  # nats below the best mode, beyond one for each latent, that show the list to be wrong
_SAME_HEIGHT, _SAME_SLOPE = 0.25, 0.5  # in nats and whitened units, for a mode to explain a point


class Landscape(NamedTuple):
    modes: list[Mode]  # all that were polished, the heaviest first
    listed: list[Mode]  # those with mass, less any that lies in another's tail
    traps: list[Whitening]  # ends of climbs that were too low to polish
    is_complete: bool  # more climbs found no more mass
    held: Array | None = None  # flags the scales, if there are any, at whose values these are modes

    @property
    def has_others(self) -> bool:
        return len(self.modes) + len(self.traps) > 1

    @property
    def is_hierarchical(self) -> bool:
        return self.held is not None

    def components(self, energy: Energy) -> list[Component]:
        """Of the listed modes, with their tails."""
        if self.held is None:
            return [component_of(energy, x) for x in self.listed]
        return [component_of(Hold(self.held, x.frame.mean).on(energy), x) for x in self.listed]

    def unless_below(self, energy: float) -> Landscape:
        """No modes at all, if they miss a region that is known to reach this energy."""
        if self.modes and energy > self.modes[0].energy - len(self.modes[0].frame.mean) - _MISSED:
            return self
        return NO_MODES


NO_MODES = Landscape([], [], [], True)


def is_searchable(model: TracedModel) -> bool:
    """By the host's gradients. A network has far too many modes to list, however few its weights."""
    return model.layout.size <= SMALL and not (model.is_network or model.stream or model.is_random)


def find_modes(
    energies: Energies,
    model: TracedModel,
    starts: Starts,
    frame: Whitening | None = None,
) -> Landscape:
    """`frame` is a fit of one mode, if there is one. It gives a start, and a scale for many latents."""
    prior = starts.from_prior()
    prior = prior[np.isfinite(prior).all(1)]
    if not len(prior):
        prior = np.random.default_rng(0).uniform(-2, 2, (places.PRIOR_DRAWS, model.layout.size))
    scales = scales_of(model)
    holding = functools.partial(_with_held, energies, model, starts.given, prior, frame)
    # Local scales have far too many combinations of values to list.
    if model.layout.size > SMALL or scales.local.any():
        return holding(scales.certain)
    found = holding(is_held := scales.certain | scales.signed)
    if not is_held.any():
        return found
    others = None
    if 0 < len(found.listed) <= MOST_RELEASED:
        release = Release(energies, is_held, scales.effects & ~is_held)
        scattered = places.scattered(prior, _RELEASED_STARTS, np.random.default_rng(0))
        others = release.modes(found.modes[:MOST_RELEASED], scattered)
    if others:
        listed = [x for x in others if x.log_mass >= others[0].log_mass - NEGLIGIBLE]
        return found._replace(modes=others, listed=listed)
    # A scale that stays held would never be tried with its other sign.
    return holding(scales.certain) if others is None and scales.signed.any() else found


def _with_held(
    energies: Energies,
    model: TracedModel,
    given: Array,
    prior: Array,
    frame: Whitening | None,
    is_held: Array,
) -> Landscape:
    hold = Hold(is_held, frame.mean if frame else np.median(prior, axis=0))
    if not is_held.any():
        return _Search(energies, model, given, prior, frame, hold).run()
    held = hold.on_all(energies), model, hold.placed(given), hold.placed(prior)
    found = _Search(*held, frame and hold.narrowed(frame), hold).run()
    modes, listed = ([x._replace(frame=hold.released(x.frame)) for x in some] for some in found[:2])
    return found._replace(modes=modes, listed=listed, held=is_held)


def component_of(energy: Energy, mode: Mode) -> Component:
    plain = Component(mode.frame, mode.log_mass)
    return at_walls(energy, plain) or with_tails(energy, plain)


class _Search:
    def __init__(
        self,
        energies: Energies,
        model: TracedModel,
        given: Array,
        prior: Array,
        frame: Whitening | None,
        hold: Hold,
    ) -> None:
        self._energies, self._layout, self._frame = energies, (layout := model.layout), frame
        self._given, self._prior = np.vstack([given, *([frame.mean] if frame else [])]), prior
        self._landmarks, self._hold = np.outer(places.landmarks(model), np.ones(layout.size)), hold
        self._is_small, self._rng = layout.size <= FEW_LATENTS, np.random.default_rng(0)
        self._steps = min(_FIRST_STEPS + _STEPS_EACH * layout.size, _MOST_STEPS)
        self._modes: list[Mode] = []
        self._components: dict[int, Component] = {}  # by the `id` of a mode
        self._near: dict[int, Energy] = {}  # likewise
        self._rough_ends: list[Whitening] = []
        self._traps: list[Whitening] = []

    def run(self) -> Landscape:
        self._polish(self._begun(self._energies.exact, self._given), is_wanted=True)
        explored: set[int] = set()
        fresh = _FRESH[(not self._is_small) + (self._layout.size > SMALL)]
        for _ in range(_ROUNDS if self._is_small else _ROUNDS_OF_MANY):
            known = max(self._basins, 1)
            self._climb(self._scattered(fresh))
            # With many latents there are no scans, so only the climbs can vouch for the list.
            is_rugged = not self._is_small and self._basins - known > fresh // _RUGGED
            pending = [mode for mode in self._listed() if id(mode) not in explored]
            self._explore(pending)
            explored |= set(map(id, pending))
            if len(self._listed()) > MOST_MODES:
                break
            if self._basins <= 1 or not (pending or is_rugged):
                return Landscape(self._modes, self._listed(), self._traps, True)
        return Landscape(self._modes, self._listed()[:MOST_MODES], self._traps, False)

    @property
    def _basins(self) -> int:
        return len(self._modes) + len(self._traps)

    def _scattered(self, count: int) -> Array:
        """The lowest quarter of many, which finds narrow basins; and the others by chance."""
        points = self._rng.permutation(
            places.scattered(self._prior, _CANDIDATES * count, self._rng)
        )
        points = self._hold.placed(points)
        values = finite(self._energies.rough, points)[0]
        lowest = np.argsort(values, kind="stable")[: count // 4]
        others = np.setdiff1d(np.flatnonzero(np.isfinite(values)), lowest)
        return np.asarray(points[[*lowest, *others[: count - len(lowest)]]])

    def _explore(self, modes: list[Mode]) -> None:
        """Around these modes: their mirror images, and the dips on lines through the first few."""
        rough = self._energies.rough
        for mode in modes:
            self._polish(self._begun(self._energies.exact, self._mirrored(mode)))
        if not (self._is_small and modes):
            return
        images = np.vstack([places.relabelled(x.frame.mean, self._layout) for x in modes])
        known = np.vstack([self._landmarks, *(x.frame.mean for x in self._modes[:_CLIMBS])])
        scans = [places.scanned(rough, x, self._prior, known) for x in modes[:_SCANS]]
        dips, values = map(np.concatenate, zip(*scans, strict=True))
        self._climb(dips[np.lexsort([values, self._is_inside(dips)])][:_CLIMBS])
        if self._basins > 1:
            self._climb(images[~self._is_inside(images)])

    def _mirrored(self, mode: Mode) -> Array:
        """Its images that are about as low, and lie beyond a ridge. On few rows, a weak effect's two
        signs may have none between them.
        """
        centre = mode.frame.mean
        images = self._hold.placed(places.mirrored(centre, self._layout))
        images = images[~self._is_inside(images)]
        values = finite(self._energies.rough, np.vstack([centre, images]))[0]
        order = np.argsort(values[1:], kind="stable")[: 4 * _SCANS]
        images = images[order[values[1:][order] < values[0] + _DOUBT]]
        points = np.vstack([images, (images + centre) / 2])
        beyond, between = np.split(finite(self._near[id(mode)], points)[0], 2)
        return np.asarray(images[between > beyond])

    def _is_inside(self, points: Array) -> Array:
        """Of some known mode."""
        distances = np.min([mode.distances(points) for mode in self._modes], axis=0)
        return np.asarray(distances < math.sqrt(points.shape[1]) + 2)

    def _begun(self, energy: Energy, points: Array) -> Ends:
        if self._frame and not self._is_small:
            root = (self._modes[0].frame if self._modes else self._frame).root
            covariances = np.array([root @ root.T] * len(points))
        else:
            spreads = _FIRST_SPREAD * (_LEAST_SIZE + np.abs(points[:, None]))
            covariances = np.eye(points.shape[1]) * spreads**2
        return at_starts(energy, points, covariances.reshape(*points.shape, points.shape[1]))

    def _climb(self, points: Array) -> None:
        """On the rough energy; then polish the ends that are new."""
        rough = self._energies.rough
        ends, new = climb(rough, self._begun(rough, points), self._steps, self._is_small), []
        for at, point in enumerate(ends.points):
            if not _is_among(self._rough_ends, point, ends.covariances[at]):
                self._rough_ends.append(Whitening(point, root_of(ends.covariances[at])))
                new.append(at)
        ends = ends.take(np.array(new, int))
        self._polish(at_starts(self._energies.exact, ends.points, ends.covariances))

    def _polish(self, starts: Ends, is_wanted: bool = False) -> None:
        """On all rows, the most promising first. Those with no hope of mass go, unless wanted."""
        gains = np.vecdot(starts.gradients, np.matvec(starts.covariances, starts.gradients))
        hopes = np.linalg.slogdet(starts.covariances)[1] / 2 - starts.values + 2 * gains
        for at in np.argsort(-hopes, kind="stable"):
            is_low = (
                self._modes and starts.values[at] - 2 * gains[at] > self._modes[0].energy + _DOUBT
            )
            if is_low and hopes[at] < self._modes[0].log_mass - _DOUBT and not is_wanted:
                self._traps.append(Whitening(starts.points[at], root_of(starts.covariances[at])))
            elif not any(_explains(mode, starts.take(at)) for mode in self._modes):
                self._settle(starts.take(np.array([at])))

    def _settle(self, start: Ends) -> None:
        for mode, near in polished(self._energies, start, is_known=self._is_known):
            if self._is_new(mode):
                self._modes = sorted([*self._modes, mode], key=lambda mode: -mode.log_mass)
                self._near[id(mode)] = near

    def _is_new(self, mode: Mode) -> bool:
        is_known = self._is_known(mode.frame.mean, mode.frame.root @ mode.frame.root.T)
        return not (
            is_known or any(is_same_peak(self._energies.exact, mode, x) for x in self._modes)
        )

    def _is_known(self, point: Array, covariance: Array) -> bool:
        return _is_among([mode.frame for mode in self._modes], point, covariance)

    def _listed(self) -> list[Mode]:
        listed: list[Mode] = []
        parts: list[Component] = []
        for mode in self._modes:
            if mode.log_mass < self._modes[0].log_mass - NEGLIGIBLE:
                break
            if not any(_covers(part, mode) for part in parts if part.tails):
                if id(mode) not in self._components:
                    self._components[id(mode)] = component_of(self._near[id(mode)], mode)
                listed.append(mode)
                parts.append(self._components[id(mode)])
        return listed


def _explains(mode: Mode, start: Ends) -> bool:
    """Whether its Laplace approximation has the start's energy and slope, so that no climb is due."""
    position = mode.frame.position(start.points)
    is_as_high = abs(start.values - mode.energy - position @ position / 2) < _SAME_HEIGHT
    return bool(
        is_as_high and np.linalg.norm(start.gradients @ mode.frame.root - position) < _SAME_SLOPE
    )


def _is_among(frames: list[Whitening], point: Array, covariance: Array) -> bool:
    """A narrow mode may lie well inside a broad one, so each must be near the other."""
    near = [x.mean for x in frames if np.linalg.norm(x.position(point)) < 1]
    return any((np.abs(mean - point) < 3 * np.sqrt(np.diag(covariance))).all() for mean in near)


def _covers(component: Component, mode: Mode) -> bool:
    """Whether the component is about as high at the mode as the posterior is."""
    height = Mixture.of([component]).log_density(np, mode.frame.mean[None])[0]
    return bool(height + component.log_mass > -mode.energy - 1)
