"""The ellipsoid of coefficients in which the bounds hold, and the lengths that scale them."""

from dataclasses import dataclass

import numpy as np

from minibatch_mcmc.approximation.whitening import scaled_spectrum
from minibatch_mcmc.arrays import Array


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
        variance = np.mean((draws - centre) ** 2, 0) + (1e-14 * centre) ** 2 + 1e-100
        scale, values, vectors = scaled_spectrum(information + np.diag(0.25 / variance))
        root = scale[:, None] * vectors * np.sqrt(values)
        inverse = vectors / np.sqrt(values) / scale[:, None]
        covariance = inverse @ inverse.T
        covariance += np.diag(np.diag(covariance)) * 1e-15 * len(centre)  # covers cancellation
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
    margin = np.sqrt(2 * np.log(max(rows / 300, 20))) * max(unit, 1.4 * lengths.std())
    return float(np.quantile(lengths, 0.95) + margin)
