"""Hold a hierarchy's scales during a search. Its joint density has a funnel or a ridge, not a mode."""

import functools
from typing import NamedTuple

import numpy as np

from minibatch_mcmc.approximation.climbing import root_of
from minibatch_mcmc.approximation.concavity import is_affine
from minibatch_mcmc.approximation.energy import Energies, Energy
from minibatch_mcmc.approximation.whitening import Whitening
from minibatch_mcmc.arrays import Array
from minibatch_mcmc.graph import scalars
from minibatch_mcmc.graph.nodes import ancestors
from minibatch_mcmc.graph.operations import Contract
from minibatch_mcmc.model.traced import TracedModel

_PLAY = 1e-3  # the standard deviation that is left to a scale, in unconstrained space
_GUESSED_SPREAD = 0.03
_FEWEST_EFFECTS = 4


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
        precision = frame.inverse.T @ frame.inverse + np.diag(self.is_held / _PLAY**2)
        return Whitening.from_precision(frame.mean, precision)

    def released(self, frame: Whitening) -> Whitening:
        """Only roughly as wide as the posterior, since the scales' spread is not known."""
        covariance = frame.root @ frame.root.T + np.diag(self.is_held * _GUESSED_SPREAD**2)
        return Whitening(frame.mean, root_of(covariance))

    def _energy(self, energy: Energy, points: Array) -> tuple[Array, Array]:
        values, gradients = energy(points)
        offsets = self.is_held * (points - self.centre) / _PLAY
        return values + np.vecdot(offsets, offsets) / 2, gradients + offsets / _PLAY


def scales_of(model: TracedModel) -> Array:
    """Flags the constrained latents that set the prior of a vector of effects, or multiply one."""
    latents = [site for site in model.sites if not site.observed]
    vectors = [site for site in latents if site.value.size >= _FEWEST_EFFECTS]
    effects, scaling = (
        {x.value for x in vectors},
        [x for s in vectors for x in s.parameters.values()],
    )
    for node in ancestors(site.log_prob for site in model.sites):
        is_product = node.op is scalars.multiply or isinstance(node.op, Contract)
        if is_product and all(x.latent for x in node.inputs):
            for factor, other in zip(node.inputs, node.inputs[::-1], strict=True):
                is_vector = other.size >= _FEWEST_EFFECTS and effects.intersection(
                    ancestors([other])
                )
                scaling += [factor] if is_vector and is_affine(other) else []
    sources, is_scale = set(ancestors(scaling)), np.zeros(model.layout.size, bool)
    for site in latents:
        is_scale[model.layout.slices[site.name]] = site.value in sources and not is_affine(
            site.value
        )
    return is_scale


def possible_scales(model: TracedModel) -> Array:
    """Flags every single latent and every positive one, for a caller that measures which matter."""
    is_possible = np.zeros(model.layout.size, bool)
    for site in (site for site in model.sites if not site.observed):
        is_positive = any(node.op is scalars.exp for node in (site.value, *site.value.inputs))
        is_possible[model.layout.slices[site.name]] = site.value.size == 1 or is_positive
    return is_possible
