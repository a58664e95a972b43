"""The Stein test, on independent draws whose scores are known."""

import numpy as np
import pytest
from scipy import special

from minibatch_mcmc.results.diagnosis import gradients

pytestmark = pytest.mark.quick
GRID = np.linspace(-600, 10, 6001)
PLATEAU = special.softmax(-(GRID**2) / 2e4 - 6 * np.logaddexp(0, GRID))


def alarms(repeats, shift=0.0):
    """On three plateaus with a wall, and a normal whose draws are off by `shift`."""
    rng, count = np.random.default_rng(0), 0
    for _ in range(repeats):
        walled, normal = rng.choice(GRID, (600, 3), p=PLATEAU), rng.normal(shift, 1, (600, 1))
        slopes = np.hstack([walled / 1e4 + 6 * special.expit(walled), normal])
        positions, scale = np.hstack([walled, normal]), slopes.std(0)
        count += not gradients.stein_check(positions * scale, -slopes / scale, 3, rng).ok
    return count


def test_a_wall_that_few_draws_touch_raises_no_alarm(monkeypatch):
    assert alarms(150) <= 1
    monkeypatch.setattr(gradients, "_MOST_KURTOSIS", np.inf)
    assert alarms(150) > 2


def test_a_bias_beside_the_walls_is_still_seen():
    assert alarms(10, shift=0.6) == 10


def test_with_no_direction_left_it_says_that_it_did_not_run():
    rng = np.random.default_rng(0)
    scores = 1.0 * (np.arange(600) % 100 == 0)[:, None]
    check = gradients.stein_check(rng.normal(size=(600, 1)), scores, 3, rng)
    assert np.isnan(check.value)
    assert check.finding.startswith("not run")
