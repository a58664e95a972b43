"""The suite's own judges must fail wrong chains, and pass right ones."""

import numpy as np
import pytest
from scipy import signal, special

from tests.cases import assert_standard
from tests.truth import MOST_ERRORS, TooFewDraws, assert_same_posterior, z_score

NODES = np.linspace(-8, 8, 401)
TRIALS = 60

pytestmark = pytest.mark.quick


def chains(correlation, draws):
    """Stationary autoregressions whose every draw is a standard normal, as (trial, 1, draw)."""
    noise = np.random.default_rng(0).standard_normal((TRIALS, 1, draws))
    noise[..., 1:] *= np.sqrt(1 - correlation**2)
    return signal.lfilter([1], [1, -correlation], noise)


def by_z_score(values):
    assert z_score(values, NODES, special.softmax(-(NODES**2) / 2)) < MOST_ERRORS


def by_another_run(values):
    assert_same_posterior({"x": values}, {"x": np.random.default_rng(1).normal(size=(1, 4000))})


def share_passed(judge, trials):
    def passes(values):
        try:
            judge(values)
        except AssertionError, TooFewDraws:
            return False
        return True

    return np.mean([passes(values) for values in trials])


every_judge = pytest.mark.parametrize("judge", [by_z_score, assert_standard, by_another_run])


@every_judge
def test_a_right_chain_passes(judge):
    assert share_passed(judge, chains(0.5, 2000)) == 1


@every_judge
@pytest.mark.parametrize("correlation", [0.0, 0.8, 0.95, 0.99])
def test_a_bias_of_a_standard_deviation_fails_however_slow_the_chain(judge, correlation):
    assert share_passed(judge, 1 + chains(correlation, 1000)) == 0


@pytest.mark.parametrize("draws", [200, 600, 2000])
@pytest.mark.parametrize("spread", [0.8, 1.2])
def test_a_spread_that_is_wrong_by_a_fifth_fails_however_short_the_chain(spread, draws):
    assert share_passed(assert_standard, spread * chains(0.0, draws)) < 0.1


@every_judge
def test_a_nan_gets_no_verdict(judge):
    values = chains(0.0, 1000)[0]
    values[0, 5] = np.nan
    with pytest.raises(TooFewDraws):
        judge(values)
