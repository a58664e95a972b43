"""Checks that compare the draws with the true gradient. They see a bias that all chains share."""

import math

import numpy as np

from minibatch_mcmc.approximation.whitening import Whitening
from minibatch_mcmc.arrays import Array
from minibatch_mcmc.numerics.arrays import evenly_spaced
from minibatch_mcmc.results.diagnosis.check import Check
from minibatch_mcmc.results.diagnosis.mixing import temperature_check
from minibatch_mcmc.results.run import Run

_MOST_DRAWS = 600
_MOST_WORK = 2**34  # rows times latents times draws
_MOST_LATENTS = 100  # for the checks that look in every direction
_MOST_STEIN_DRAWS = 200
_MOST_KURTOSIS = 20  # of a direction's gradients, for a bootstrap of 200 draws to hold
_FEWEST_DRAWS, _FEWEST_STEIN_DRAWS = 8, 10  # of each chain, and of all
_RIDGE = 1e-9  # relative, since a stuck chain's gradients have a singular covariance
_FALSE_ALARMS, _RESAMPLES = 0.001, 5000  # the Stein test's level, and enough signs to resolve it


def checks(run: Run, thetas: Array, effective_size: float) -> dict[str, Check]:
    """`thetas` are some of the draws, as (chain, draw, latent)."""
    chains, rng = len(thetas), np.random.default_rng(0)
    size, count = thetas.shape[-1], min(thetas.shape[1], max(_FEWEST_DRAWS, _MOST_DRAWS // chains))
    thetas = thetas[:, evenly_spaced(thetas.shape[1], count)].reshape(-1, size)
    passes, most_rows = run.passes, max(_MOST_WORK // thetas.size, run.passes.chunk)
    is_exact = passes.target.rows <= most_rows and not passes.target.is_random
    if is_exact:
        energies, gradients = passes(thetas)
    else:
        pairs = [passes(x[None], passes.some_rows(rng, most_rows)) for x in thetas]
        energies, gradients = map(np.concatenate, zip(*pairs, strict=True))
    if not np.isfinite(np.square(gradients).sum()):
        return {"gradients": _without_gradients(run, bool(np.isfinite(energies).all()))}
    gradients /= run.settings["temperature"]
    thetas -= thetas.mean(0)

    # Integrating by parts, a latent's offset times the energy's slope along it has mean 1.
    slices = {"all weights": slice(0, size)} if run.model.is_network else run.model.layout.slices
    readings = {
        name: (thetas[:, at] * gradients[:, at]).mean(1)
        for name, at in slices.items()
        if name not in run.model.layout.empty
    }
    readings = {name: x.reshape(chains, count) for name, x in readings.items()}
    if not (is_exact and size <= min(_MOST_LATENTS, len(thetas) // 4)):
        return {"configurational temperature": temperature_check(readings)}
    precision = np.atleast_2d(np.cov(gradients.T))
    precision += _RIDGE * np.diag(np.diag(precision))
    frame = Whitening.from_precision(np.zeros(size), precision)
    positions, slopes = frame.position(thetas), gradients @ frame.root
    readings["the hottest direction"] = _hottest(
        positions.reshape(chains, count, -1), slopes.reshape(chains, count, -1)
    )
    step = math.ceil(
        len(thetas) / min(_MOST_STEIN_DRAWS, max(effective_size / 2, _FEWEST_STEIN_DRAWS))
    )
    return {
        "configurational temperature": temperature_check(readings),
        "Stein discrepancy": stein_check(positions, -slopes, step, rng),
    }


def _without_gradients(run: Run, has_density: bool) -> Check:
    """A gradient can be 0/0 at a likely point, as in the branch of a `where` that is not taken."""
    if not has_density:
        remedy = "The draws have left the posterior. Lower `step_size`, or check the model there."
        return Check(False, math.nan, "not finite at some draws", remedy)
    if run.settings.get("route") in ("minibatch", "whole-pass"):
        return Check(True, math.nan, "not finite at some draws, but this kernel takes none", "")
    remedy = "No step can follow them there. Use TunaMH, float64, or narrower priors."
    return Check(False, math.nan, "not finite at some draws, although the density is", remedy)


def _hottest(positions: Array, slopes: Array) -> Array:
    """The direction comes from each chain's first half and the reading from its second."""
    half = positions.shape[1] // 2
    cross = np.einsum("cdi,cdj->ij", positions[:, :half], slopes[:, :half])
    direction = np.linalg.eigh(cross + cross.T)[1][:, -1]
    return np.asarray((positions[:, half:] @ direction) * (slopes[:, half:] @ direction))


def stein_check(positions: Array, scores: Array, step: int, rng: np.random.Generator) -> Check:
    """On every `step`th draw: the inverse multiquadric kernel, and a bootstrap of random signs.

    Along a plateau, the few draws that touch its wall balance all the others. A sample with too few
    of them looks biased, so the Stein operator leaves such directions out.
    """
    is_tested = np.mean(scores**4, 0) <= _MOST_KURTOSIS * np.mean(scores**2, 0) ** 2
    if not is_tested.any():
        return Check(True, math.nan, "not run: a few draws hold nearly all of each gradient", "")
    positions, scores = positions[::step], scores[::step] * is_tested
    count, size = positions.shape
    gaps = positions[:, None] - positions[None]
    base = size + np.vecdot(gaps, gaps)
    across = np.vecdot(scores[:, None] - scores[None], gaps) + is_tested.sum()
    kernel = (
        scores @ scores.T / base**0.5 + across / base**1.5 - 3 * (gaps**2 @ is_tested) / base**2.5
    )
    np.fill_diagonal(kernel, 0)
    signs = rng.choice([-1.0, 1.0], (_RESAMPLES, count))
    chance = float(np.mean(np.vecdot(signs @ kernel, signs) >= kernel.sum()))
    value = math.sqrt(max(kernel.sum() / (count * (count - 1)), 0))
    return Check(
        chance > _FALSE_ALARMS,
        value,
        f"{value:.3f} (p = {chance:.3f})",
        "The draws are not from this posterior. Lower `step_size`, or use an exact kernel.",
    )
