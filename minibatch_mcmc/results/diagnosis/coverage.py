"""Checks that the draws cover the posterior's modes and tails. They look where no chain has been."""

import math

import numpy as np

from minibatch_mcmc.approximation.concavity import is_log_concave
from minibatch_mcmc.approximation.energy import Energy, tempered
from minibatch_mcmc.approximation.host_energy import host_energies
from minibatch_mcmc.approximation.jumps import LEAST_ACCEPTANCE
from minibatch_mcmc.approximation.search import Landscape, is_searchable
from minibatch_mcmc.approximation.tails import RUNGS, is_repeated, ridges, rung_masses
from minibatch_mcmc.approximation.weighing import WORST_PARETO_K, fitted, weigh
from minibatch_mcmc.approximation.whitening import Whitening
from minibatch_mcmc.arrays import Array
from minibatch_mcmc.numerics.arrays import evenly_spaced
from minibatch_mcmc.results.diagnosis.check import Check
from minibatch_mcmc.results.diagnosis.mixing import FEWEST_EFFECTIVE, effective_size
from minibatch_mcmc.results.run import Run
from minibatch_mcmc.results.visits import frame_of, search_from, with_minor_modes

_CLIMBS, _PROPOSALS = 8, 512
_RAYS, _MOST_TAILS = 8, 4
_ERRORS = 4.5  # standard errors, that a share of the draws may be off by
_CUTS = 5, 8, 11  # rungs from the centre: about 4, 15 and 50 standard deviations
_PROPOSALS_EACH = 64  # more for each mode
_MODE_SLACK, _TAIL_SLACK = 0.01, 0.002  # shares of the draws that are too small to matter
_ROUGH_MASS = 0.2  # that an unvisited mode must have, where masses are only roughly known
_LEAST_SHARE = 0.25  # of its rough mass, that a hierarchy's mode must have of the draws
_LIGHTEST_TAIL = 0.75  # of its mass, since an approximate kernel may fall a little short


def checks(run: Run, thetas: Array) -> dict[str, Check]:
    """`thetas` are some of the draws, as (chain, draw, latent)."""
    if not is_searchable(run.model):
        return {}
    temperature, result, frame = run.settings["temperature"], {}, frame_of(thetas[0])
    exact = tempered(run.passes, temperature)
    if not is_log_concave(run.model):
        energies = host_energies(run.passes, temperature)
        exact, landscape = energies.exact, search_from(run, energies, thetas, _CLIMBS)
        if landscape.modes:
            result["modes"] = _modes(exact, landscape, thetas)
            frame = _at_one_mode(landscape, thetas[0])
    return result | {"tails": _tails(exact, frame, thetas)}


def _at_one_mode(landscape: Landscape, points: Array) -> Whitening:
    """A hierarchy's scales were held, so only the draws at a mode show its width."""
    if not landscape.is_hierarchical:
        return landscape.modes[0].frame
    owners = np.argmin([mode.distances(points) for mode in landscape.listed], axis=0)
    return frame_of(points[owners == np.bincount(owners).argmax()])


def _modes(energy: Energy, landscape: Landscape, thetas: Array) -> Check:
    remedy = (
        "The chains do not cross between the modes. Leave `step_size` and the starting values to "
        "the kernel, or constrain the model so that one mode is left."
    )
    if not landscape.is_complete:
        return Check(False, math.nan, "there are more than a search can list", remedy)
    rng, points = np.random.default_rng(0), thetas.reshape(-1, thetas.shape[-1])
    components = landscape.components(energy)
    if len(components) > 1 and not landscape.is_hierarchical:
        components = fitted(energy, components, rng)[0]
    _, components, owners = with_minor_modes(landscape, components, points)
    if len(components) == 1:
        return Check(True, 0.0, "one was found to have mass", remedy)
    weighing = weigh(energy, components, _PROPOSALS + _PROPOSALS_EACH * len(components), rng)
    visits = owners.reshape(thetas.shape[:2]) == np.arange(len(components))[:, None, None]
    masses, shares = weighing.masses, visits.mean((1, 2))
    errors = np.hypot(weighing.errors, list(map(_error, masses, visits, strict=True)))
    excess = np.abs(shares - masses) - _ERRORS * errors - _MODE_SLACK
    if landscape.is_hierarchical:  # only the draws can tell the masses, so they must cross often
        masses = weighing.mixture.weights
        is_rare = [not np.ptp(x) or effective_size(x) < FEWEST_EFFECTIVE for x in 1.0 * visits]
        is_short = (shares < _LEAST_SHARE * masses) | (is_rare & (masses < 1 - _ROUGH_MASS))
        excess = np.where(is_short, masses - _ROUGH_MASS, -1)
    elif weighing.pareto_k > WORST_PARETO_K or weighing.acceptance < LEAST_ACCEPTANCE:
        excess = np.where(shares == 0, masses - _ROUGH_MASS, -1)
    worst = int(np.argmax(excess))
    finding = f"of {len(masses)}, {_compared(masses[worst], shares[worst])}"
    return Check(bool(excess[worst] < 0), float(np.abs(shares - masses).sum() / 2), finding, remedy)


def _tails(energy: Energy, frame: Whitening, thetas: Array) -> Check:
    """On the line through a draw, quadrature gives the chance of the tail given all else. If the
    draws are right, the mean of those chances is the share of draws in the tail.
    """
    remedy = "The chains seldom reach a heavy tail. Leave `step_size` unset, or use lighter priors."
    positions, middle = frame.position(thetas), len(RUNGS) // 2
    points = positions.reshape(-1, positions.shape[-1])
    some = points[evenly_spaced(len(points), _RAYS)]
    directions = ridges(energy, frame)
    for direction in directions[~is_repeated(directions)][:_MOST_TAILS]:
        centres = frame.theta(some - np.outer(some @ direction, direction))
        masses = np.array([rung_masses(energy, x, frame.root @ direction) for x in centres])
        masses = np.nan_to_num(masses / masses.sum(1, keepdims=True))
        for cut in _CUTS:
            chances = masses[:, middle + cut + 1 :].sum(1)
            chance = float(chances.mean() - 2 * chances.std())
            visits = positions @ direction > RUNGS[middle + cut : middle + cut + 2].mean()
            if (
                chance > 0
                and visits.mean()
                < _LIGHTEST_TAIL * chance - _ERRORS * _error(chance, visits) - _TAIL_SLACK
            ):
                finding = _compared(chances.mean(), visits.mean())
                return Check(False, float(chances.mean() - visits.mean()), finding, remedy)
    return Check(True, 0.0, "none is too light", remedy)


def _compared(mass: float, share: float) -> str:
    return f"one with {mass:.1%} of the mass has {share:.1%} of the draws"


def _error(chance: float, visits: Array) -> float:
    """Of the share of (chain, draw) `visits`. Rare crossings do not excuse a wrong share."""
    size = effective_size(1.0 * visits) if np.ptp(1.0 * visits) else visits.size
    return math.sqrt(max(chance * (1 - chance), 0) / min(max(size, FEWEST_EFFECTIVE), visits.size))
