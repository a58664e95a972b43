"""Newton's method, on log densities whose modes are known."""

import numpy as np
import pytest

from minibatch_mcmc.approximation.newton import Quadratic, newton
from minibatch_mcmc.approximation.whitening import Whitening, inverse_root

pytestmark = pytest.mark.quick


def climbed(density, start, steps):
    """Where the climb ends, and the number of fits. `density` gives two derivatives too."""
    fits = []

    def fit(last):
        value, gradient, hessian = density(last.mean)
        frame = Whitening(last.mean, inverse_root(-hessian))
        slope = gradient @ frame.root
        is_close = slope @ slope < 1e-8
        fits.append(Quadratic(frame, slope, lambda x: density(x)[0] - value, is_close, True))
        return fits[-1]

    with np.errstate(all="ignore"):
        end = newton(fit, Whitening(np.array(start, float), np.eye(len(start))), steps)
    return end.frame.mean, len(fits)


def counts(x):
    return (7 * x - np.exp(x))[0], 7 - np.exp(x), -np.exp(x)[None]


def heavy(x):
    return -np.log1p(x @ x), -2 * x / (1 + x @ x), np.diag(2 * (x * x - 1) / (1 + x * x) ** 2)


def positive(x):
    return (np.log(x) - x)[0], 1 / x - 1, -(x[None] ** -2)


@pytest.mark.parametrize(
    ("density", "start", "mode"),
    [(counts, 200, np.log(7)), (counts, -50, np.log(7)), (heavy, 300, 0), (positive, 30, 1)],
)
def test_it_passes_walls_plateaus_convex_tails_and_undefined_places(density, start, mode):
    end, fits = climbed(density, [start], 300)
    assert end[0] == pytest.approx(mode, abs=1e-3)
    assert fits < 20  # plain Newton descends an exponential wall by one unit a step
