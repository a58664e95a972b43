"""Give each mode that a run visited its true mass, by importance sampling around the modes."""

from typing import Any, NamedTuple

import numpy as np

from minibatch_mcmc.approximation.host_energy import host_energies
from minibatch_mcmc.approximation.mixture import Component
from minibatch_mcmc.approximation.search import FEW_LATENTS
from minibatch_mcmc.approximation.weighing import WORST_PARETO_K, weigh
from minibatch_mcmc.arrays import Array
from minibatch_mcmc.numerics.threads import numerics
from minibatch_mcmc.results.host import Host
from minibatch_mcmc.results.visits import search_from, with_minor_modes

_CLIMBS, _PROPOSALS, _PER_MODE = 32, 4000, 400
_MOST_LOST = 0.01  # of the mass, in modes that hold no draw


class Reweighting(NamedTuple):
    """If not `ok`, `message` says why, and the weights are not to be trusted."""

    ok: bool
    message: str
    weights: Array  # (chain, draw), summing to 1
    modes: dict[str, Array]  # by site, along the first axis
    masses: Array
    pareto_k: float


def reweight(host: Host, mcmc: Any, /) -> Reweighting:
    """Weights for the draws under which each mode has its true mass.

    The modes are searched for again, and weighed by importance sampling on all rows. A draw's weight
    is its mode's mass, shared equally among that mode's draws. The result is not `ok` if Pareto k
    is above 0.7, or if a mode with mass has no draw.

    Args:
        mcmc: The host's `MCMC`, after a run with one of this package's kernels. The model may have
            up to 20 latents, all continuous.

    Example:
        $fitted
        >>> result = $package.reweight(mcmc)
        >>> result.ok, len(result.masses), result.weights.shape
        (True, 1, (1, 400))
    """
    run = host.read_run(mcmc)
    size, temperature = run.model.layout.size, run.settings["temperature"] or 1.0
    if size > FEW_LATENTS or run.model.is_raw or run.passes.target.is_random:
        raise ValueError(
            f"Reweighting needs a fixed density over at most {FEW_LATENTS} continuous latents; "
            f"this model has {size:,}."
        )
    rng, thetas = np.random.default_rng(0), run.thetas(np.ndindex(run.shape))
    if not np.isfinite(thetas).all():
        raise ValueError("Some draws are not finite, or lie on the edge of their support.")
    with numerics():
        energies = host_energies(run.passes, temperature)
        landscape = search_from(run, energies, thetas.reshape(*run.shape, size), _CLIMBS)
        if not landscape.modes:
            raise ValueError("Reweighting found no mode with a positive curvature.")
        components = [Component(mode.frame, mode.log_mass) for mode in landscape.listed]
        modes, components, owners = with_minor_modes(landscape, components, thetas)
        count = max(_PROPOSALS * (len(modes) > 1), _PER_MODE * len(modes))
        weighing = weigh(energies.exact, components, count, rng)
    masses, counts = weighing.masses, np.bincount(owners, minlength=len(modes))
    weights = masses[owners] / counts[owners] + 1e-300
    k, lost = weighing.pareto_k, masses[counts == 0].sum()
    message = f"{len(modes)} modes; Pareto k is {k:.2f}."
    if not k < WORST_PARETO_K:
        message += " That is too high: the modes are far from Gaussian, or mass lies between them."
    if lost > _MOST_LOST:
        message += f" Modes with {lost:.0%} of the mass hold no draw: run more cycles."
    if not landscape.is_complete:
        message += " There are more modes than the search could list."
    constrained, engine = run.model.constrained_sites(), run.model.engine
    centres = [constrained(run.bound.runtime.arrays.place(mode.frame.mean)) for mode in modes]
    by_site = {name: np.array([engine.to_numpy(x[name]) for x in centres]) for name in centres[0]}
    is_ok = bool(k < WORST_PARETO_K and lost <= _MOST_LOST and landscape.is_complete)
    return Reweighting(
        is_ok, message, (weights / weights.sum()).reshape(run.shape), by_site, masses, k
    )
