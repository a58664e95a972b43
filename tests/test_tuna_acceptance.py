"""Detailed balance of TunaMH's accept-or-reject decision, one pair of points at a time."""

import numpy as np
import pytest

from minibatch_mcmc.kernels.tunamh.acceptance import AcceptanceTest
from minibatch_mcmc.kernels.tunamh.minibatch import BoundedRows
from minibatch_mcmc.kernels.tunamh.region import Region
from minibatch_mcmc.kernels.tunamh.surrogate import Points
from tests.truth import MOST_ERRORS

TRIALS, RADIUS = 40_000, 7.0
DEPTH = 30.0  # in nats, down to which the screen's uniform is sampled

pytestmark = pytest.mark.quick


class CubicRows(BoundedRows):
    """Row `i` adds `weights[i] * x**3 / 6` to a quadratic, so its third derivative is known."""

    def __init__(self, weights):
        super().__init__("y", 3 * np.abs(weights))  # a tight bound makes the flows noisy
        self.weights = weights

    def between(self, points, origin, destination):
        ends = points.coefficients[[origin, destination], 0]
        return lambda moves, rows: self.weights[rows] * ends[:, moves, None] ** 3 / 6

    def log_likelihood(self, theta, coefficients):
        return -(coefficients[0] ** 2) / 4 + self.weights.sum() * coefficients[0] ** 3 / 6


class DeepFirstDraw(np.random.Generator):
    """A screen may pass once in millions. So its uniform, the first, is importance sampled."""

    weights = None

    def random(self, size):
        values = super().random(size)
        if self.weights is None:
            values[::2] = np.exp(-DEPTH * values[::2])
            self.weights = 2 / (1 + 1 / (DEPTH * values))
        return values


def log_prior(x):
    return -0.3 * abs(x - 1)


# Two ends, the log of q(y to x) / q(x to y), and whether the rows are read as a minibatch.
PAIRS = {
    "no screen": (0.3, -1.5, 0.0, True),
    "equally far out": (2.0, -2.0, 0.4, True),
    "screened": (0.5, 3.6, 0.0, True),
    "screened across the centre": (1.0, -3.2, 0.0, True),
    "screened for its proposal": (0.5, 1.5, -5.0, True),
    "outwards but likelier": (0.5, 1.5, 3.0, True),
    "capped": (1.0, 4.0, -12.0, True),
    "screened and leaving the region": (6.5, 7.4, -0.5, False),
    "capped and leaving the region": (0.5, 7.1, 0.0, False),
    "capped and more than repaid by the data": (0.5, 12.0, 40.0, False),
    "screened and more than repaid by the data": (7.5, 9.0, 5.0, False),
    "both outside the region": (-7.2, 8.2, 1.0, False),
}


@pytest.mark.parametrize("chi", [0.0, 0.05])
@pytest.mark.parametrize("name", PAIRS)
def test_the_flows_between_two_points_are_equal(name, chi):
    (*ends, log_proposal_ratio, is_batched), rng = PAIRS[name], np.random.default_rng(0)
    # The remainder makes the right tail far heavier than the surrogate's, as the screen must allow.
    sources = [CubicRows(rng.normal(0.05, 0.05, rows) / rows) for rows in (200, 300)]
    test = AcceptanceTest(None, sources, Region(np.zeros(1), np.eye(1), np.eye(1), RADIUS, 3), chi)
    x = np.array(ends)
    points = Points(x[:, None], x[:, None], log_prior(x), log_prior(x) - x**2 / 2)
    log_density = log_prior(x) - x**2 / 2 + sum(s.weights.sum() for s in sources) * x**3 / 6

    def log_flow(origin, log_ratio):
        """The log of `π(x) q(x to y) a(x, y)`, up to a constant, and its standard error."""
        rng, origins = DeepFirstDraw(np.random.PCG64(origin)), np.full(TRIALS, origin)
        decisions = test.decide(rng, points, origins, 1 - origins, log_ratio)
        assert (0 < decisions.rows_read.max() < test.rows) == is_batched
        chances, share = rng.weights * decisions.probability, decisions.probability.mean()
        assert abs(decisions.accepted.mean() - share) <= MOST_ERRORS * np.sqrt(share / TRIALS)
        error = chances.std() / chances.mean() / np.sqrt(TRIALS)
        return log_density[origin] - log_ratio / 2 + np.log(chances.mean()), error

    (there, first), (back, second) = (
        log_flow(0, log_proposal_ratio),
        log_flow(1, -log_proposal_ratio),
    )
    assert abs(there - back) < MOST_ERRORS * np.hypot(first, second) < 0.2
