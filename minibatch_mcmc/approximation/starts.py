"""The places from which modes are looked for."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from minibatch_mcmc.approximation.climbing import Mode
from minibatch_mcmc.approximation.energy import Energy, finite
from minibatch_mcmc.arrays import Array
from minibatch_mcmc.graph.nodes import constant_frontier
from minibatch_mcmc.model.layout import Layout
from minibatch_mcmc.model.traced import TracedModel

PRIOR_DRAWS = 64
_MOST_LANDMARKS = 64
_SCANNED = 1536  # points through a mode, over all its latents
_ON_A_LINE = 96, 512  # the limits of one latent's share of those
# How far a line goes past the mode's own size: in the latent's units, and in the mode's widths.
_LINE_REACH, _LINE_WIDTHS = 30, 100
_NEAR, _BOX, _WIDE = 0.1, 2.0, 6.0  # radii of starts. The hosts draw theirs from the box
_TRIES_NEAR, _TRIES_IN_BOX = 20, 80  # together as many as the hosts make
_LARGEST_LANDMARK = 1e30  # a larger number stands for infinity
_PAIRED_SITES = 32  # whose signs are changed two at a time


class Starts(NamedTuple):
    """What only the host knows. Points are rows, in unconstrained space."""

    given: Array  # by the user
    from_prior: Callable[[], Array]  # `PRIOR_DRAWS` draws; a flat prior gives uniform ones


def finite_start(
    is_finite: Callable[[Array], bool], starts: Starts, radius: float, rng: np.random.Generator
) -> Array | None:
    """For a single climb: within `radius` of the origin if it can be, so that all chains agree."""
    size = starts.given.shape[1]

    def candidates() -> Iterator[Array]:
        if len(starts.given) and not is_finite(np.zeros(size)):
            yield from starts.given
        for reach in [radius, *[_NEAR] * _TRIES_NEAR, *[_BOX] * _TRIES_IN_BOX]:
            yield rng.uniform(-reach, reach, int(size))
        yield from starts.from_prior()

    return next(filter(is_finite, candidates()), None)


def scattered(prior: Array, count: int, rng: np.random.Generator) -> Array:
    """Half from the prior, and half from the hosts' own box, at times shrunk or widened."""
    size, half = prior.shape[1], count // 2
    radii = rng.choice([_NEAR, _BOX, _BOX, _WIDE], (count - half, 1))
    # Each latent comes from a draw of its own, which gives more combinations than there are draws.
    mixed = prior[rng.integers(len(prior), size=(half, size)), np.arange(size)]
    mixed[::2] = prior[rng.integers(len(prior), size=len(mixed[::2]))]
    return np.vstack([mixed, radii * rng.uniform(-1, 1, (count - half, size))])


def landmarks(model: TracedModel) -> Array:
    """Numbers that are written in the model. A spike that a `factor` makes stands at one of them."""
    nodes = constant_frontier(site.log_prob for site in model.sites)
    arrays = model.constants(node for node in nodes if node.size <= _MOST_LANDMARKS)
    numbers = np.concatenate(
        [[0.0], *(x.ravel() for x in arrays if x.dtype.kind == "f" and x.size <= _MOST_LANDMARKS)]
    )
    return np.unique(numbers[np.abs(numbers) < _LARGEST_LANDMARK])[:_MOST_LANDMARKS]


def scanned(energy: Energy, mode: Mode, prior: Array, known: Array) -> tuple[Array, Array]:
    """The dips on a line through the mode along each latent, and their energies.

    A line has points across the prior, at growing distances from the mode, and at `known` points.
    """
    centre, size = mode.frame.mean, len(mode.frame.mean)
    count = int(np.clip(_SCANNED // size, *_ON_A_LINE))
    across = np.quantile(prior, np.linspace(0, 1, count // 2), axis=0)
    width = 1 / np.linalg.norm(mode.frame.inverse, axis=0)
    reach = np.arcsinh((_LINE_REACH + 3 * np.abs(centre)) / width + _LINE_WIDTHS)
    around = centre + width * np.sinh(np.linspace(-1, 1, count // 2)[:, None] * reach)
    levels = np.sort(np.vstack([across, around, known, -centre]), axis=0).T
    points = np.where(np.eye(size, dtype=bool)[:, None], levels[..., None], centre)
    values = finite(energy, points.reshape(-1, size))[0].reshape(levels.shape)
    is_dip = (values[:, 1:-1] < values[:, :-2]) & (values[:, 1:-1] <= values[:, 2:])
    return points[:, 1:-1][is_dip], values[:, 1:-1][is_dip]


def mirrored(centre: Array, layout: Layout) -> Array:
    """A point's images under the symmetries that models often have: changes of sign."""
    sites = np.zeros((len(layout.slices), layout.size), bool)
    for flags, at in zip(sites, layout.slices.values(), strict=True):
        flags[at] = True
    first, second = np.triu_indices(min(len(sites), _PAIRED_SITES))
    flips = [np.eye(layout.size, dtype=bool), sites[first] | sites[second], sites.any(0)]
    return np.asarray(np.where(np.unique(np.vstack(flips), axis=0), -centre, centre))


def relabelled(centre: Array, layout: Layout) -> Array:
    """The same for two labels exchanged, in every site that has an axis of their number."""
    images = [np.empty((0, layout.size))]
    for labels in sorted({n for shape in layout.shapes.values() for n in shape if n > 1}):
        for first in range(labels - 1):
            order = np.arange(labels)
            order[[first, first + 1]] = first + 1, first
            parts = {
                name: x.take(order, x.shape.index(labels)) if labels in x.shape else x
                for name, x in layout.split(centre).items()
            }
            images.append(layout.join(np, parts)[None])
    return np.vstack(images)
