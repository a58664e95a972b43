"""The ellipsoid of coefficients in which the bounds hold, and the lengths that scale them."""

from dataclasses import dataclass

import numpy as np

from minibatch_mcmc.approximation.whitening import scaled_spectrum
from minibatch_mcmc.arrays import Array

# Over a coefficient's variance: small beside the data's, where they have any.
_FREE_PRECISION = 0.25
_RELATIVE_SPREAD, _LEAST_VARIANCE = 1e-14, 1e-100  # for a coefficient that never changes
_CANCELLATION = 1e-15  # for each coefficient, in a quadratic form of the covariance
_ROWS_IN_A_STEP = 300  # what a step costs, so the region may be left once in `rows` / 300 steps
_LEAST_RARITY = 20  # and at most once in so many
_BULK = 0.95  # the quantile of the draws' lengths that the margin is added to
_SPREAD_TO_UNIT = 1.4  # a standard normal's length has a spread of 1 / √2


@dataclass(frozen=True)
class Region:
    """`z = (coefficients - centre) @ root` has length at most `radius` inside.

    `order` is that of the derivative which the bounds limit: 3 with control variates, else 1.
    """

    centre: Array
    root: Array
    covariance: Array  # the inverse of `root @ root.T`, or slightly more
    radius: float
    order: int

    @staticmethod
    def euclidean(centre: Array, radius: float) -> Region:
        return Region(centre, np.eye(len(centre)), np.eye(len(centre)), radius, order=1)

    @staticmethod
    def around(centre: Array, information: Array, draws: Array, rows: int) -> Region:
        """Fit to draws of the coefficients. Their variances cover what the data leave free."""
        variance = (
            np.mean((draws - centre) ** 2, 0) + (_RELATIVE_SPREAD * centre) ** 2 + _LEAST_VARIANCE
        )
        scale, values, vectors = scaled_spectrum(information + np.diag(_FREE_PRECISION / variance))
        root = scale[:, None] * vectors * np.sqrt(values)
        inverse = vectors / np.sqrt(values) / scale[:, None]
        covariance = inverse @ inverse.T
        covariance += np.diag(np.diag(covariance)) * _CANCELLATION * len(centre)
        radius = covering_radius(np.linalg.norm((draws - centre) @ root, axis=1), rows, 1.0)
        return Region(centre, root, covariance, radius, order=3)

    def coordinates(self, coefficients: Array) -> Array:
        return np.asarray((coefficients - self.centre) @ self.root)

    def spans(self, before: Array, after: Array) -> Array:
        """The symmetric factor M of the bound, between `coordinates`. See docs/derivations.md."""
        distance = np.sqrt(np.vecdot(after - before, after - before))
        if self.order == 1:
            return np.asarray(distance)
        a, b = np.vecdot(before, before), np.vecdot(after, after)
        through_centre, direct = a**1.5 + b**1.5, distance * (a + b + np.vecdot(before, after))
        return np.asarray(np.minimum(through_centre, direct) / 6)


def covering_radius(lengths: Array, rows: int, unit: float) -> float:
    """Leaving the region costs a pass over all rows, so more rows call for a wider margin."""
    rarity = max(rows / _ROWS_IN_A_STEP, _LEAST_RARITY)
    margin = np.sqrt(2 * np.log(rarity)) * max(unit, _SPREAD_TO_UNIT * lengths.std())
    return float(np.quantile(lengths, _BULK) + margin)
