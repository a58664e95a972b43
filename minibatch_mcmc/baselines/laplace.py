"""A normal at the mode, over the latents that a normal can describe together.

Where latents multiply each other, as layers do, or a scale and its weights, the data fix only
their product. The posterior then lies along a thin curved ridge. A normal follows the ridge's
tangent, so its draws fall off the ridge and predict far too widely. Holding one factor at its mode
costs the predictions nothing, since the other can still give the product any value.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from minibatch_mcmc.approximation.curvature import rewhitened
from minibatch_mcmc.approximation.whitening import Whitening
from minibatch_mcmc.arrays import Array
from minibatch_mcmc.graph.layers import hidden_units
from minibatch_mcmc.graph.nodes import ancestors
from minibatch_mcmc.model.traced import TracedModel
from minibatch_mcmc.targets.rows.passes import Passes
from minibatch_mcmc.targets.rows.target import Target

_CURVATURE_WORK = 2**24  # rows times latents
_FIRST_SPREAD, _MOST_REFITS = 0.03, 4
_PROBES = 16  # pairs of draws, at which the true gradient is compared with the normal's
_CLOSE = 0.2  # the relative error in those gradients below which the curvature is not refitted
_MOST_MISFIT = 0.1  # for each latent; it adds about half that share to a prediction's spread
_SKEW_ALLOWANCE = 4  # times the misfit of sites apart, which does not count against them together


def hidden_sites(model: TracedModel) -> set[str]:
    """Those that feed a hidden layer, whatever their shapes and the order of their drawing."""
    terms = [site.log_prob for site in model.sites if site.observed]
    feeding = set(ancestors(hidden_units(terms, is_first=lambda node: node.latent)))
    parts = zip(model.layout.shapes, model.parts, strict=True)
    return {name for name, part in parts if part in feeding}


def draw_near(target: Target, mode: Array, count: int, rng: np.random.Generator) -> Array:
    """Draws of the unconstrained latents. If all do not fit, sites join the largest one by one."""
    sizes = {name: part.stop - part.start for name, part in target.model.layout.slices.items()}
    largest, *others = sorted((x for x in sizes if sizes[x]), key=lambda name: -sizes[name])
    passes = Passes(target)
    rows = passes.some_rows(rng, max(_CURVATURE_WORK // target.size, passes.chunk))
    probes = rng.standard_normal((_PROBES, target.size))

    @functools.cache
    def normal_of(*names: str) -> _Normal:
        return _fitted(_Section(target, mode, names), rows, probes)

    def can_join(name: str, *names: str) -> bool:
        apart, joint = normal_of(*names).misfit + normal_of(name).misfit, normal_of(*names, name)
        return joint.misfit < _SKEW_ALLOWANCE * apart + _MOST_MISFIT * len(joint.section.free)

    normal = normal_of(largest, *others)
    if not normal.misfit < _MOST_MISFIT * target.size:
        kept = [largest]
        for name in sorted(others, key=lambda name: normal_of(largest, name).misfit):
            if can_join(name, largest) and can_join(name, *kept):
                kept.append(name)
        normal = normal_of(*kept)
    noise = rng.standard_normal((count, len(normal.section.free)))
    return normal.section.embedded(normal.whitening.theta(noise))


class _Section(Passes):
    """The energy as a function of some sites, with the others at the mode."""

    def __init__(self, target: Target, mode: Array, names: Sequence[str]) -> None:
        super().__init__(target)
        slices = target.model.layout.slices
        self.mode, self.names, self.free = mode, names, np.r_[tuple(map(slices.get, names))]

    def embedded(self, points: Array) -> Array:
        thetas = np.tile(self.mode, (len(points), 1))
        thetas[:, self.free] = points
        return thetas

    def __call__(
        self, points: Array, rows: Array | None = None, weights: Array | None = None
    ) -> tuple[Array, Array]:
        energies, gradients = super().__call__(self.embedded(points), rows, weights)
        return energies, gradients[:, self.free]


class _Normal(NamedTuple):
    section: _Section
    whitening: Whitening
    # The mean squared error of the normal's gradient at its own draws, in whitened units. On a
    # ridge, that is the draws' squared distance from the crest, or more.
    misfit: float


def _fitted(section: _Section, rows: Array, probes: Array) -> _Normal:
    centre, z = section.mode[section.free], probes[:, section.free]
    whitening = Whitening(centre, _FIRST_SPREAD * np.eye(len(centre)))
    slope = section(centre[None], rows)[1]  # of an inexact mode, or of a sample of the rows
    for _ in range(_MOST_REFITS):
        whitening, _ = rewhitened(section, whitening, centre[None], rows)
        ahead, behind = (
            (section(whitening.theta(x), rows)[1] - slope) @ whitening.root - x for x in (z, -z)
        )
        # Only the error that changes sign with the draw is one of curvature.
        if np.linalg.norm(ahead - behind) / 2 < _CLOSE * np.linalg.norm(z):
            break
    misfit = np.mean(np.vecdot(ahead, ahead) + np.vecdot(behind, behind)) / 2
    return _Normal(section, whitening, float(np.nan_to_num(misfit, nan=np.inf)))
