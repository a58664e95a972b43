"""Simulation-based calibration (Talts and others, arXiv 1804.06788) of every kernel, with defaults.

Each fit draws a point from a prior, simulates data there, and samples their posterior. Two kinds of
rank must then be uniform, for several quantities of which the log likelihood is one:

- The true point's, among the thinned draws. This needs no reference, but a fit gives only one.
- Each thinned draw's, in the exact posterior, which these small priors let us list. A fit gives
  hundreds, so one fit can show a lost mode, and a few together a spread that is a tenth too wide.

Set the environment variable `REPLICATIONS` to change the number of fits of each problem, which is 3.
Pyro's gradient kernels take a third as many.
"""

import os
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest
from scipy import special

from tests.long import problems
from tests.truth import LEAST_SIZE, TooFewDraws, effective_size, stacked

REPLICATIONS, DRAWS = int(os.environ.get("REPLICATIONS", 3)), 2000
QUANTITIES = ("the first latent", "the last latent", "a weighted sum", "the log likelihood")
# The chance that one test fails a right kernel, if its thinned draws are independent.
FALSE_ALARM = 1e-3
# Distances between distribution functions. A spread that is 5% too wide makes one of 0.024.
GRID_ERROR, UNADJUSTED_BIAS = 0.01, 0.03
EXACT = ("TunaMH", "AMAGOLD", "PoissonGibbs")
# These kernels may get an awkward posterior wrong, so long as `diagnose` says so.
LOCAL = ("SGLD", "SGHMC", "AMAGOLD")


class Sampled(NamedTuple):
    points: np.ndarray
    is_excused: Callable[[], bool] = lambda: False


def quantities(problem, points, data):
    """Rounded, so that equal states tie."""
    total = points @ np.linspace(1, 2, points.shape[1])  # a simplex's plain sum is constant
    values = points[:, 0], points[:, -1], total, problem.log_likelihood(points, *data)
    return np.round(values, 9)


def ranks(values, among, weights, rng):
    """For each quantity, the weight that lies below each value. Ties are broken at random."""
    result = []
    for value, others in zip(values, among, strict=True):
        order = np.argsort(others)
        below = np.append(0, weights[order].cumsum()) / weights.sum()
        ends = (below[np.searchsorted(others[order], value, side)] for side in ("left", "right"))
        result.append(rng.uniform(*ends))
    return np.array(result)


def exact_posterior(problem, data):
    """The listed points that have any mass, and their masses."""
    masses = special.softmax(problem.log_weights + problem.log_likelihood(problem.points, *data))
    return problem.points[masses > 1e-12], masses[masses > 1e-12]


def thinning(uniforms):
    """Twice the autocorrelation time, less one, leaves a correlation of a few percent at most."""
    series = [*uniforms, *np.abs(uniforms - 0.5)]
    size = min(effective_size(values[None], LEAST_SIZE / 2) for values in series)
    return max(round(2 * uniforms.shape[1] / size - 1), 1)


def faults(uniforms, allowance, chance):
    """By the Dvoretzky-Kiefer-Wolfowitz bound, which uniform ranks exceed with at most `chance`."""
    count = uniforms.shape[1]
    gaps = np.abs(np.sort(uniforms) - (np.arange(count) + 0.5) / count).max(1) + 0.5 / count
    limit = np.sqrt(np.log(2 / chance) / (2 * count)) + allowance
    return [
        f"{count} ranks of {name} are {gap:.3f} from uniform, where {limit:.3f} is allowed"
        for name, gap in zip(QUANTITIES, gaps, strict=True)
        if not gap < limit
    ]


def calibrate(sample, cases, bias=0.0, replications=REPLICATIONS):
    """What is wrong with `sample(problem, data, seed)`, as a list of sentences."""
    fits = len(cases) * replications
    chance, allowance = FALSE_ALARM / len(QUANTITIES) / (fits + 2), GRID_ERROR + bias
    found, of_truths, of_draws = [], [], []
    for seed, problem in enumerate(cases * replications):
        rng = np.random.default_rng(seed)
        truth = problem.from_prior(rng)
        data = problem.simulate(truth, rng)
        sampled, (points, masses) = sample(problem, data, seed), exact_posterior(problem, data)
        drawn = quantities(problem, sampled.points, data)
        uniforms = ranks(drawn, quantities(problem, points, data), masses, rng)
        try:
            step = thinning(uniforms)
            wrong = faults(uniforms[:, ::step], allowance, chance)
        except TooFewDraws as error:
            step, wrong = DRAWS, [str(error)]
        if wrong and sampled.is_excused():
            continue
        found += [f"{type(problem).__name__}, seed {seed}: {fault}" for fault in wrong[:1]]
        of_draws.append(uniforms[:, ::step])
        if problem.is_well_specified:
            true = quantities(problem, truth[None], data)
            among = np.hstack([drawn[:, ::step], true])  # its tie with itself fills in the ranks
            of_truths.append(ranks(true, among, np.ones(among.shape[1]), rng))
    if len(of_draws) < fits / 2:
        return [*found, f"`diagnose` disowned {fits - len(of_draws)} of {fits} fits"]
    for name, pooled in (("all draws", of_draws), ("the true points", of_truths)):
        found += [f"{name}: {fault}" for fault in faults(np.hstack(pooled), allowance, chance)]
    return found


@pytest.mark.filterwarnings("ignore::minibatch_mcmc.errors.FullDataWarning")
@pytest.mark.parametrize("kernel", [*EXACT, "SGLD", "SGHMC", "CyclicalSGLD", "CyclicalSGHMC"])
def test_ranks_are_uniform(host, kernel):
    cases, minibatched = problems.BOUNDED if kernel == "PoissonGibbs" else problems.CONTINUOUS, []

    # In Pyro a gradient step is many times slower, and these kernels take dozens for a draw.
    is_slow = host.name == "pyro" and kernel not in ("TunaMH", "PoissonGibbs")
    draws, replications = (DRAWS // 2, -(-REPLICATIONS // 3)) if is_slow else (DRAWS, REPLICATIONS)

    def sample(problem, data, seed):
        sampler = getattr(host.ext, kernel)(problem.model(host), **problem.options)
        mcmc = host.fit(sampler, *data, seed=seed, draws=draws)
        minibatched.append(host.ext.to_arviz(mcmc).posterior.attrs["minibatch"])
        points = stacked(map(host.draws(mcmc).get, problem.sites))[0]
        return Sampled(points, lambda: kernel in LOCAL and not host.ext.diagnose(mcmc).ok)

    found = calibrate(sample, cases, UNADJUSTED_BIAS * (kernel not in EXACT), replications)
    assert not found, "\n".join(found)
    share = 1 / 3 if kernel == "PoissonGibbs" else 1 / 2
    assert np.mean(minibatched) >= share, "too few fits took the minibatch path to test it"


def changed_exact_sampler(change):
    def sample(problem, data, seed):
        points, masses = exact_posterior(problem, data)
        rng = np.random.default_rng([seed, 1])
        return Sampled(change(rng.choice(points, DRAWS, p=masses / masses.sum())))

    return sample


def test_exact_draws_pass():
    sample = changed_exact_sampler(lambda points: points)
    assert not calibrate(sample, problems.CONTINUOUS + problems.BOUNDED, replications=2)


def test_a_sampler_that_is_stuck_in_one_mode_fails_by_both_kinds_of_rank():
    found = calibrate(changed_exact_sampler(np.abs), [problems.SQUARE], UNADJUSTED_BIAS, 100)
    assert found[0].startswith("Square, seed 0")
    assert any(fault.startswith("the true points") for fault in found)


@pytest.mark.parametrize(("spread", "bias"), [(1.1, 0.0), (1.2, UNADJUSTED_BIAS)])
def test_a_spread_that_is_too_wide_fails(spread, bias):
    sample = changed_exact_sampler(lambda x: x.mean(0) + spread * (x - x.mean(0)))
    found = calibrate(sample, [problems.WAVE], bias, replications=6)
    assert any(fault.startswith("all draws") for fault in found)
