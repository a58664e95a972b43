"""Which ends of climbs are one mode."""

import numpy as np
import pytest

from minibatch_mcmc.approximation.climbing import Mode, is_same_peak
from minibatch_mcmc.approximation.whitening import Whitening

pytestmark = pytest.mark.quick
WIDTH = 0.01


def ridges(*crests):
    """Narrow in y around each `crest(x)`, and a standard normal in x."""

    def energy(points):
        x, y = points.T
        across = np.min([(y - crest(x)) ** 2 for crest in crests], 0) / WIDTH**2
        return (x**2 + across) / 2, np.zeros_like(points)

    return energy


def mode(x, y, slope, width=WIDTH):
    return Mode(Whitening(np.array([x, y]), np.array([[1, 0], [slope, width]])), x**2 / 2)


def test_two_ends_on_a_curved_ridge_are_one_peak():
    first, second = mode(0, 0, 1), mode(0.3, 0.3 + 0.3**3, 1 + 0.6 * 0.3)
    assert first.distances(second.frame.mean) > 2
    assert is_same_peak(ridges(lambda x: x + 0.3 * x**2), first, second)


def test_ridges_side_by_side_are_two():
    assert not is_same_peak(ridges(lambda x: x, lambda x: x + 0.1), mode(0, 0, 1), mode(0, 0.1, 1))


def test_a_narrow_peak_inside_a_broad_one_is_its_own():
    def level(points):
        return np.zeros(len(points)), np.zeros_like(points)

    assert not is_same_peak(level, mode(0, 0, 1, width=1.0), mode(0, 0.1, 1))
