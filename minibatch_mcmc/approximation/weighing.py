"""Measure the modes' masses, and fit a mixture to them, by importance sampling."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from minibatch_mcmc.approximation.climbing import root_of
from minibatch_mcmc.approximation.energy import Energy, probed
from minibatch_mcmc.approximation.mixture import Component, Mixture
from minibatch_mcmc.approximation.whitening import Whitening
from minibatch_mcmc.arrays import Array

WORST_PARETO_K = 0.7  # the usual limit, above which importance sampling cannot be trusted
_AT_ONCE = 256  # points, to bound the memory of the mixture's density
_FLAT_TAIL = 3  # the largest weight over the tail's median, below which its shape is of no account
_ROUNDS = 3  # of matching moments
_DRAWS_EACH, _DRAWS = 100, (1024, 8192)  # for each latent of each mode, and the limits of their sum
_GOOD_ENOUGH, _LEAST_GAIN = 0.75, 0.02  # in the acceptance rate, to stop matching
_KEPT_MASS = 0.05  # of a mode's old weight, so that one with no draws is not lost
_NO_MASS = 1e-100  # below this, a mode's weights cannot be normalised


class Weighing(NamedTuple):
    """Draws of a mixture, and the weights that make them the posterior's."""

    mixture: Mixture
    points: Array
    weights: Array  # they sum to 1
    owners: Array

    @property
    def masses(self) -> Array:
        return np.bincount(self.owners, self.weights, len(self.mixture.weights))

    @property
    def errors(self) -> Array:
        """The masses' standard errors."""
        offsets = (self.owners == np.arange(len(self.masses))[:, None]) - self.masses[:, None]
        return np.asarray(np.linalg.norm(offsets * self.weights, axis=1))

    @property
    def acceptance(self) -> float:
        """The rate of an independence sampler: the mean of the lesser of two weights."""
        later = np.arange(len(self.weights))[::-1]
        return float(2 * np.sort(self.weights) @ later / (len(later) - 1))

    @property
    def pareto_k(self) -> float:
        """The shape of the weights' tail, as Pareto-smoothed importance sampling fits it."""
        from arviz_stats.base import array_stats  # slow to import, and no kernel needs it

        tail = np.sort(self.weights)[-int(3 * math.sqrt(len(self.weights))) :]
        if tail[-1] < _FLAT_TAIL * np.median(tail):
            return -math.inf
        logs = np.log(self.weights + 1e-300)[None]
        shape = array_stats.pareto_khat(logs, r_eff=1.0, log_weights=True)
        return float(np.nan_to_num(shape, nan=np.inf))


def weigh(
    energy: Energy, components: Sequence[Component], count: int, rng: np.random.Generator
) -> Weighing:
    mixture = Mixture.of(components)
    points = np.vstack([mixture.sample(rng, _AT_ONCE) for _ in range(-(-count // _AT_ONCE))])
    logs = log_joint(mixture, points)
    ratios = np.maximum(-probed(energy, points)[0] - special.logsumexp(logs, 0), -1e300)
    return Weighing(mixture, points, special.softmax(ratios), logs.argmax(0))


def log_joint(mixture: Mixture, points: Array) -> Array:
    groups = np.array_split(points, -(-len(points) // _AT_ONCE))
    return np.hstack([mixture.log_joint(np, group) for group in groups])


def fitted(
    energy: Energy, components: Sequence[Component], rng: np.random.Generator
) -> tuple[list[Component], Weighing]:
    """Where the Laplace approximations fit badly, match the modes' masses and moments instead."""
    best, weighing = list(components), weigh(energy, components, _AT_ONCE, rng)
    count = int(np.clip(_DRAWS_EACH * len(best) * len(best[0].frame.mean), *_DRAWS))
    for _ in range(_ROUNDS):
        if weighing.acceptance > _GOOD_ENOUGH:
            break
        weighing = weigh(energy, best, count, rng)
        trial = [_matched(weighing, at, component) for at, component in enumerate(best)]
        other = weigh(energy, trial, count // 2, rng)
        if other.acceptance < weighing.acceptance + _LEAST_GAIN:
            break
        best, weighing = trial, other
    return best, weighing


def _matched(weighing: Weighing, at: int, component: Component) -> Component:
    """The old fit counts as a few draws, so that a mode with few of its own keeps it."""
    frame, held, is_mine = component.frame, len(component.tails), weighing.owners == at
    mass, size = weighing.masses[at], len(frame.mean) - held
    log_mass = math.log(mass + _KEPT_MASS * weighing.mixture.weights[at] + 1e-300)
    if not (mass > _NO_MASS and size):
        return component._replace(log_mass=log_mass)
    weights, positions = weighing.weights[is_mine] / mass, frame.position(weighing.points[is_mine])
    trust = 1 / (1 + 2 * (size + 2) * (weights @ weights))
    mean = trust * weights @ positions[:, held:]
    offsets = positions[:, held:] - mean
    covariance = trust * (offsets.T * weights) @ offsets + (1 - trust) * np.eye(size)
    root = np.hstack([frame.root[:, :held], frame.root[:, held:] @ root_of(covariance)])
    frame = Whitening(frame.mean + frame.root[:, held:] @ mean, root)
    return Component(frame, log_mass, component.tails)
