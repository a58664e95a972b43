"""Where a small model's pilot run begins, and what its other modes ask of the steps."""

import math
from collections.abc import Iterable

import numpy as np

from minibatch_mcmc.approximation.approach import typical_squares
from minibatch_mcmc.approximation.concavity import is_log_concave
from minibatch_mcmc.approximation.energy import finite
from minibatch_mcmc.approximation.host_energy import host_energies
from minibatch_mcmc.approximation.jumps import Jumps, plan_jumps
from minibatch_mcmc.approximation.mixture import Mixture
from minibatch_mcmc.approximation.search import find_modes, is_searchable
from minibatch_mcmc.approximation.starts import Starts
from minibatch_mcmc.approximation.walls import may_have_walls
from minibatch_mcmc.approximation.whitening import Whitening
from minibatch_mcmc.arrays import Array
from minibatch_mcmc.kernels.sgmcmc.warp import Warp
from minibatch_mcmc.targets.rows.passes import Passes

_PILOT_REACH = 4.0  # standard deviations along a tail


def searched(
    passes: Passes, frame: Whitening, starts: Starts, temperature: float
) -> tuple[Whitening, Jumps | None]:
    """`frame`, or the heaviest mode's if that is elsewhere; and the jumps that the others call for."""
    model = passes.target.model
    if not is_searchable(model) or (is_log_concave(model) and not may_have_walls(passes, frame)):
        return frame, None
    energies, spread = host_energies(passes, temperature), math.sqrt(temperature)
    here = finite(energies.exact, frame.mean[None])[0][0]
    landscape = find_modes(energies, model, starts, Whitening(frame.mean, spread * frame.root))
    landscape = landscape.unless_below(here)
    jumps = plan_jumps(energies.exact, landscape)
    for best in landscape.modes[:1]:
        if jumps or here > best.energy + typical_squares(len(frame.mean)) / min(temperature, 1):
            frame = Whitening(best.frame.mean, best.frame.root / spread)
    if jumps and jumps.mixture.redrawn[0].any():  # at a wall, the mixture is not at the peak
        frame = Whitening(jumps.mixture.means[0], jumps.mixture.roots[0] / spread)
    return frame, jumps


def is_near_first(mixture: Mixture, theta: Array) -> bool:
    """The pilot describes the core of the heaviest mode. Jumps see to the rest."""
    along_tails = mixture.positions(theta[None])[0, 0, mixture.redrawn[0] > 0]
    return mixture.owners(np, theta[None])[0] == 0 and (np.abs(along_tails) < _PILOT_REACH).all()


def carried(mixture: Mixture, warp: Warp | None, points: Array, modes: Iterable[int]) -> Array:
    """The counterparts, at these modes, of the pilot's points at the heaviest."""
    pairs = zip(warp.theta(np, points) if warp else points, modes, strict=True)
    thetas = np.array([mixture.counterpart(np, theta, 0, mode) for theta, mode in pairs])
    return np.asarray(warp.x(np, thetas) if warp else thetas)


def are_alike(mixture: Mixture) -> bool:
    """In their widths. A step's small bias is then the same in each, and leaves their masses alone."""
    modes = range(len(mixture.weights))
    return all((np.abs(mixture.stretch(np, 0, mode)) == 1).all() for mode in modes)


def stiffened(frame: Whitening, mixture: Mixture, temperature: float) -> Whitening:
    """Shrunk until no other mode is narrower in any direction, so that one step suits them all."""
    root = frame.root
    for inverse in mixture.inverses[1:]:
        _, steepness, axes = np.linalg.svd(math.sqrt(temperature) * inverse @ root)
        root = root @ (axes.T / np.maximum(steepness, 1)) @ axes
    return Whitening(frame.mean, root)
