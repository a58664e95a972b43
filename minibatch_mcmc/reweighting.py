"""Give each mode that a run found its true mass, by importance sampling around the modes."""

import math
from typing import NamedTuple

import numpy as np
from scipy import optimize, special, stats

from minibatch_mcmc.arrays import Array
from minibatch_mcmc.numerics import numerics
from minibatch_mcmc.passes import Passes
from minibatch_mcmc.run import Run

MOST_LATENTS = 20
_PATIENCE = 8  # climbs in a row that find no new mode
_STARTS, _ROUNDS, _PROPOSALS, _PER_MODE, _WORST_K = 100, 8, 4000, 400, 0.7


class Reweighting(NamedTuple):
    """If not `ok`, `message` says why, and the weights are not to be trusted."""

    ok: bool
    message: str
    weights: Array  # (chain, draw), summing to 1
    modes: dict[str, Array]  # by site, along the first axis
    masses: Array
    pareto_k: float


class _Mode(NamedTuple):
    centre: Array
    precision: Array

    def distances(self, thetas: Array) -> Array:
        offsets = thetas - self.centre
        return np.asarray(np.sqrt(np.vecdot(offsets @ self.precision, offsets)))


def reweight(run: Run) -> Reweighting:
    """Weights for the draws under which each mode has its true mass. Modes never visited stay unknown."""
    size, temperature = run.model.layout.size, run.settings["temperature"] or 1.0
    if size > MOST_LATENTS or run.model.is_raw or run.passes.target.is_random:
        raise ValueError(
            f"Reweighting needs a fixed density over at most {MOST_LATENTS} continuous latents; "
            f"this model has {size:,}."
        )
    rng, thetas = np.random.default_rng(0), run.thetas(np.ndindex(run.shape))
    with numerics():
        scale = stats.iqr(thetas, axis=0) / 1.35 + 1e-12
        modes = _more_modes(run.passes, [], rng.permutation(thetas)[:_STARTS], scale, temperature)
        if not modes:
            raise ValueError("Reweighting found no mode with a positive curvature near any draw.")
        heights = _log_densities(run.passes, thetas, temperature)
        for _ in range(_ROUNDS):
            laws = [stats.multivariate_t(m.centre, np.linalg.inv(m.precision), df=5) for m in modes]
            count = max(_PER_MODE, _PROPOSALS // len(modes))
            proposals = np.vstack([law.rvs(count, rng).reshape(count, size) for law in laws])
            points = np.vstack([proposals, thetas])
            densities = np.array([law.logpdf(points) for law in laws])
            log_ratios = np.concatenate(
                [_log_densities(run.passes, proposals, temperature), heights]
            )
            log_ratios -= special.logsumexp(densities, 0)
            # A mode that is still unknown shows as points that the mixture explains worst.
            worst = points[np.argsort(-log_ratios)[:_PATIENCE]]
            modes = _more_modes(run.passes, modes, worst, scale, temperature)
            # One that the chains only passed through shows as draws that belong to no mode.
            strays = thetas[np.min([mode.distances(thetas) for mode in modes], 0) > size**0.5 + 4]
            modes = _more_modes(
                run.passes, modes, _spread_out(strays / scale) * scale, scale, temperature, _STARTS
            )
            if len(modes) == len(laws):
                break
    modes, ratios = modes[: len(laws)], special.softmax(log_ratios[: len(proposals)])
    nearest, owners = np.split(densities.argmax(0), [len(proposals)])
    masses = np.bincount(nearest, ratios, len(modes))
    counts = np.bincount(owners, minlength=len(modes))
    weights = masses[owners] / counts[owners]
    k, lost = _pareto_k(ratios), masses[counts == 0].sum()
    message = f"{len(modes)} modes; Pareto k is {k:.2f}."
    if not k < _WORST_K:
        message += " That is too high: the modes are far from Gaussian, or mass lies between them."
    if lost > 0.01:
        message += f" Modes with {lost:.0%} of the mass hold no draw: run more cycles."
    constrained, engine = run.model.constrained_sites(), run.model.engine
    centres = [constrained(run.bound.runtime.array(mode.centre)) for mode in modes]
    by_site = {name: np.array([engine.to_numpy(x[name]) for x in centres]) for name in centres[0]}
    weights = (weights / weights.sum()).reshape(run.shape)
    return Reweighting(bool(k < _WORST_K and lost <= 0.01), message, weights, by_site, masses, k)


def _spread_out(points: Array) -> Array:
    """One point from each cell of a coarse grid over the bulk, the fullest cells first."""
    _, first, counts = np.unique(
        np.round(points * 2.5), axis=0, return_index=True, return_counts=True
    )
    return np.asarray(points[first[np.argsort(-counts, kind="stable")][: (counts > 1).sum()]])


def _log_densities(passes: Passes, thetas: Array, temperature: float) -> Array:
    return np.asarray(np.fmax(-passes(thetas)[0] / temperature, -np.inf))


def _more_modes(
    passes: Passes,
    known: list[_Mode],
    starts: Array,
    scale: Array,
    temperature: float,
    patience: int = _PATIENCE,
) -> list[_Mode]:
    modes, fruitless = list(known), 0

    def energy(x: Array) -> tuple[float, Array]:
        (value,), (gradient,) = passes(x[None] * scale)
        return float(value), gradient * scale

    for start in starts:
        if any(mode.distances(start) < math.sqrt(len(start)) + 1 for mode in modes):
            continue
        if (fruitless := fruitless + 1) > patience:
            break
        # A plain line search would often leap into another basin.
        centre = start / scale
        for _ in range(20):
            box = optimize.Bounds(centre - 0.05, centre + 0.05)
            last, centre = centre, optimize.minimize(energy, centre, jac=True, bounds=box).x
            if np.abs(centre - last).max() < 0.049:
                break
        centre, shifts = centre * scale, np.diag(3e-3 * scale)
        if not any(mode.distances(centre) < 1 for mode in modes):
            ahead, behind = np.split(passes(centre + np.vstack([shifts, -shifts]))[1], 2)
            hessian = (ahead - behind) / (2 * shifts.diagonal()[:, None] * temperature)
            hessian, slope = (hessian + hessian.T) / 2, (ahead + behind).mean(0) / (2 * temperature)
            is_convex = np.isfinite(hessian).all() and np.linalg.eigvalsh(hessian)[0] > 0
            if is_convex and slope @ np.linalg.solve(hessian, slope) < 0.1:
                modes, fruitless = [*modes, _Mode(centre, hessian)], 0
    return modes


def _pareto_k(ratios: Array) -> float:
    tail = np.sort(ratios)[-int(3 * math.sqrt(len(ratios))) :]
    if not tail[-1] > tail[0] * 1.001:
        return -math.inf
    return float(stats.genpareto.fit((tail[1:] - tail[0]) / (tail[-1] - tail[0]), floc=0)[0])
