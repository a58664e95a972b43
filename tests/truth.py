"""Independent references, and comparisons whose tolerance is the Monte Carlo error."""

import arviz
import numpy as np
from scipy import optimize, stats

MOST_ERRORS = 4.5  # a right sampler exceeds this once in 150,000 comparisons
LEAST_SIZE = 100  # with as many effective draws, a bias of 0.7 standard deviations fails 99 in 100


class TooFewDraws(Exception):
    """Not an `AssertionError`, so that a test which expects a wrong result cannot settle for it."""


def effective_size(values, least=LEAST_SIZE):
    """Of the mean of (chain, draw) values. The error of a slow chain would excuse any bias."""
    size = float(arviz.ess(np.asarray(values, float), method="mean"))
    if not (size >= least and np.isfinite(values).all()):
        raise TooFewDraws(f"{size:.0f} effective draws, of {least:.0f} finite ones that are needed")
    return size


def standard_error(values, least=LEAST_SIZE):
    """Of the mean of (chain, draw) values."""
    return np.std(values, dtype=float) / np.sqrt(effective_size(values, least))


def z_score(values, support, chances, least=LEAST_SIZE):
    """By the true spread: that of the draws is too small whenever they happen to miss a tail."""
    expected = support @ chances
    variance = (support - expected) ** 2 @ chances / effective_size(values, least)
    return abs(np.mean(values, dtype=float) - expected) / np.sqrt(variance)


class Quadrature:
    """A posterior of up to three dimensions on a grid, from its log density of stacked points."""

    def __init__(self, log_density, size, points=61, reach=9.0, step=1e-4):
        def energy(x):
            return -log_density(x[:, None])[0]

        found = optimize.minimize(energy, np.zeros(size), method="Nelder-Mead", tol=1e-5)
        hessian = optimize.approx_fprime(found.x, optimize.approx_fprime, step, energy, step)
        self.laplace = stats.norm(found.x, np.sqrt(np.diag(np.linalg.inv(np.atleast_2d(hessian)))))
        # Denser in the middle, so that the grid can reach far into the tails.
        nodes = np.linspace(-1, 1, points) * np.arcsinh(reach)
        mesh = np.stack(np.meshgrid(*[nodes] * size)).reshape(size, -1)
        self.grid = found.x[:, None] + self.laplace.std()[:, None] * 2 * np.sinh(mesh)
        with np.errstate(all="ignore"):
            logs = np.concatenate([log_density(part) for part in np.array_split(self.grid, 40, 1)])
        weights = np.nan_to_num(np.exp(logs - np.nanmax(logs))) * np.cosh(mesh).prod(0)
        self.weights = weights / weights.sum()
        self.mean = self.grid @ self.weights
        self.sd = np.sqrt((self.grid - self.mean[:, None]) ** 2 @ self.weights)

    def worst_z_score(self, draws):
        """Over mean, variance, skew and both tails of each axis of (chain, draw, axis) draws."""
        scores = []
        for axis, nodes in enumerate(self.grid):
            grid, drawn = ((x - self.mean[axis]) / self.sd[axis] for x in (nodes, draws[..., axis]))
            for moment in _MOMENTS:
                scores.append(z_score(moment(drawn), moment(grid), self.weights))
        return np.max(scores)


# The tails are smooth steps, which a grid integrates far better than sharp ones.
_MOMENTS = (
    lambda x: x,
    lambda x: x**2,
    lambda x: x**3,
    lambda x: stats.norm.cdf(x, 1.8, 0.3),
    lambda x: stats.norm.sf(x, -1.8, 0.3),
)


def assert_same_posterior(draws, reference, bias=0.0):
    """Means and variances of two runs agree. `bias` allows that share of a standard deviation."""
    for name, theirs in reference.items():
        for at in np.ndindex(theirs.shape[2:]):
            pair = [np.asarray(x[name][(..., *at)], float) for x in (draws, reference)]
            a, b = ((x - pair[1].mean()) / pair[1].std() for x in pair)
            for power in (1, 2):
                error = np.hypot(standard_error(a**power), standard_error(b**power))
                gap = abs(np.mean(a**power) - np.mean(b**power))
                assert gap < MOST_ERRORS * error + power * bias, (name, at, power, gap, error)


def stacked(draws):
    """Sites side by side, as (chain, draw, axis)."""
    return np.concatenate([x.reshape(*x.shape[:2], -1) for x in draws], -1, dtype=float)
