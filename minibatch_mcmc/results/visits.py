"""Search a finished run's posterior for its modes, and tell which of them each draw lies in."""

from collections.abc import Sequence

import numpy as np

from minibatch_mcmc.approximation.climbing import Mode, root_of
from minibatch_mcmc.approximation.energy import Energies
from minibatch_mcmc.approximation.mixture import Component, Mixture
from minibatch_mcmc.approximation.search import NEGLIGIBLE, Landscape, find_modes
from minibatch_mcmc.approximation.weighing import log_joint
from minibatch_mcmc.approximation.whitening import Whitening
from minibatch_mcmc.arrays import Array
from minibatch_mcmc.numerics.arrays import evenly_spaced
from minibatch_mcmc.results.run import Run

_LEAST_SPREAD, _LEAST_SIZE = 1e-7, 0.1  # float32's resolution, for a latent that never moved


def search_from(run: Run, energies: Energies, thetas: Array, climbs: int) -> Landscape:
    """As a kernel's set-up does, and also from so many of these (chain, draw, latent) points."""
    points = thetas.reshape(-1, thetas.shape[-1])
    given = points[evenly_spaced(len(points), climbs)]
    starts = run.starts._replace(given=given)
    return find_modes(energies, run.model, starts, frame_of(thetas[0]))


def frame_of(points: Array) -> Whitening:
    """A Gaussian fit to one chain's points, which need not span the space."""
    offsets, mean = points - points.mean(0), points.mean(0)
    covariance = offsets.T @ offsets / len(points)
    floor = (
        np.diag(covariance) * points.shape[1] / len(points) ** 2
        + (_LEAST_SPREAD * (_LEAST_SIZE + np.abs(mean))) ** 2
    )
    return Whitening(mean, root_of(covariance + np.diag(floor)))


def with_minor_modes(
    landscape: Landscape, components: Sequence[Component], points: Array
) -> tuple[list[Mode], list[Component], Array]:
    """The listed modes, then those with no mass that hold some point; and each point's mode."""
    least = landscape.modes[0].log_mass - NEGLIGIBLE
    minor = [mode for mode in landscape.modes if mode.log_mass < least]
    floor = max(x.log_mass for x in components) - NEGLIGIBLE
    every = [*components, *(Component(mode.frame, floor) for mode in minor)]
    owners = log_joint(Mixture.of(every), points).argmax(0)
    kept, modes = np.union1d(np.arange(len(components)), owners), [*landscape.listed, *minor]
    return [modes[at] for at in kept], [every[at] for at in kept], np.searchsorted(kept, owners)
