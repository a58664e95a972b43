"""Independence proposals. They do not depend on the state, so a whole run is tested at once."""

import math

import numpy as np

from minibatch_mcmc.approximation.mixture import Mixture
from minibatch_mcmc.approximation.whitening import Whitening
from minibatch_mcmc.arrays import Array
from minibatch_mcmc.kernels.tunamh.acceptance import Test
from minibatch_mcmc.kernels.tunamh.steps import Steps

# This share of proposals has a coordinate drawn from twice a Student-t with 2 degrees of freedom.
# Without it a chain sticks in any tail heavier than a Gaussian's, and never leaves a far start.
_WIDE_SHARE = 0.08
_STUCK = 0.15  # the share of draws in which every independence proposal may be rejected
# Jumps between local moves, by acceptance. The rougher the fit, the more often a chain sticks.
_JUMPS = ((0.85, 1023), (0.7, 255), (-1.0, 63))
_BELIEVED_RATES = 0.1, 0.99


def steps_for(acceptance: float) -> int:
    """In a draw, if proposals are accepted at this rate."""
    return math.ceil(math.log(_STUCK) / math.log(1 - np.clip(acceptance, *_BELIEVED_RATES)))


def jumps_for(acceptance: float) -> int:
    return next(count for least, count in _JUMPS if acceptance > least)


def propose(rng: np.random.Generator, count: int, size: int) -> Array:
    positions = rng.standard_normal((count, size))
    wide = rng.choice(positions.size, rng.binomial(positions.size, _WIDE_SHARE / size), False)
    positions.flat[wide] = 2 * rng.standard_t(2, len(wide))
    return positions


def log_proposal_density(positions: Array) -> Array:
    share, squares = _WIDE_SHARE / positions.shape[-1], positions * positions
    narrow = (1 - share) / np.sqrt(2 * np.pi) * np.exp(-squares / 2)
    base = 2 + squares / 4
    return np.asarray(np.log(narrow + share / 2 / (base * np.sqrt(base))).sum(-1))


def jump(
    rng: np.random.Generator,
    test: Test,
    whitening: Whitening,
    position: Array,
    count: int,
    step_size: float,
    mixture: Mixture | None,
) -> Steps:
    """Take `count` independence steps, from the `mixture` or else from the whitening's Gaussian.

    Point 0 is the present one and point `j` is proposed at step `j`. Each point that the chain may
    visit is tested against the later ones in turn, until one is accepted: its successor. Tests are
    independent, so following the successors from point 0 is the sequential chain.
    """
    if mixture:
        positions = np.vstack([position, whitening.position(mixture.sample(rng, count))])
        log_proposal = mixture.log_density(np, whitening.theta(positions))
    else:
        positions = np.concatenate([position[None], propose(rng, count, len(position))])
        log_proposal = log_proposal_density(positions)
    points = test.surrogate.at(whitening.theta(positions))
    # Tests from outside the region read every row, so those wait until the chain is there.
    is_pending = test.is_cheap(points)
    candidate, is_settled = np.arange(1, count + 2), np.zeros(count + 1, bool)
    rows_read = np.full(count + 1, test.surrogate.heavy_rows)
    tests, visited = [], [0]
    while True:
        successors = np.where(is_settled, candidate, 0).tolist()
        while successor := successors[visited[-1]]:
            visited.append(successor)
        if candidate[current := visited[-1]] > count:
            break
        is_pending[:current], is_pending[current] = False, True
        origin = np.flatnonzero(is_pending & ~is_settled & (candidate <= count))
        destination = candidate[origin]
        ratio = log_proposal[origin] - log_proposal[destination]
        decisions = test.decide(rng, points, origin, destination, ratio)
        is_settled[origin] = decisions.accepted
        candidate[origin] += ~decisions.accepted
        np.add.at(rows_read, destination, decisions.rows_read)
        tests.append((origin, destination, decisions.probability))

    state = np.repeat(visited, np.diff([*visited, count + 1]))
    origin, destination, probability = map(np.concatenate, zip(*tests, strict=True))
    on_path = state[destination - 1] == origin
    acceptance = np.bincount(destination[on_path], probability[on_path], count + 1)
    unchanged = np.full(count, step_size), np.zeros(count, bool)
    return Steps(
        positions[state[1:]],
        acceptance[1:],
        rows_read[1:],
        *unchanged,
        points.log_surrogate[state[1:]],
    )
