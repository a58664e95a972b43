"""Linear changes of variable under which a posterior is roughly a standard normal."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from minibatch_mcmc.arrays import Array

_LEAST_EIGENVALUE = 1e-13  # relative to the largest; float64 cannot resolve a smaller one


@dataclass(frozen=True)
class Whitening:
    """`theta = mean + root @ position`."""

    mean: Array
    root: Array

    @staticmethod
    def identity(size: int) -> Whitening:
        return Whitening(np.zeros(size), np.eye(size))

    @staticmethod
    def from_precision(mean: Array, precision: Array) -> Whitening:
        return Whitening(mean, inverse_root(precision)).aligned()

    def aligned(self) -> Whitening:
        """The same Gaussian, rotated so that each axis is as near to one latent as can be."""
        left, _, right = np.linalg.svd(self.root / self.deviations[:, None])
        return Whitening(self.mean, self.root @ (left @ right).T)

    def refit(self, positions: Array, gradients: Array) -> Whitening:
        """Fit to draws and their log density's gradients, both in the present coordinates.

        The geometric mean of the draws' covariance and the inverse of the gradients' is exact for
        a Gaussian as soon as the draws span the space; the draws' covariance alone needs many more.
        """
        spread, steepness = (_shrunk_covariance(values) for values in (positions, gradients))
        half, inverse_half = _power(steepness, 0.5), _power(steepness, -0.5)
        covariance = inverse_half @ _power(half @ spread @ half, 0.5) @ inverse_half
        return Whitening(self.theta(positions.mean(0)), self.root @ _power(covariance, 0.5))

    @cached_property
    def inverse(self) -> Array:
        return np.linalg.inv(self.root)

    @property
    def precision(self) -> Array:
        return self.inverse.T @ self.inverse

    @cached_property
    def deviations(self) -> Array:
        return np.linalg.norm(self.root, axis=1)

    def theta(self, position: Array) -> Array:
        return np.asarray(self.mean + position @ self.root.T)

    def position(self, theta: Array) -> Array:
        return np.asarray((theta - self.mean) @ self.inverse.T)


def scaled_spectrum(matrix: Array) -> tuple[Array, Array, Array]:
    """Scale a symmetric matrix to a unit diagonal; give its eigenvalues, made positive."""
    scale = np.sqrt(np.abs(np.diag(matrix)))
    scale[scale == 0] = 1
    values, vectors = np.linalg.eigh(matrix / np.outer(scale, scale))
    return scale, np.maximum(np.abs(values), _LEAST_EIGENVALUE), vectors


def inverse_root(precision: Array) -> Array:
    """Negative curvature counts by its magnitude, and columns may be of any scale."""
    scale, values, vectors = scaled_spectrum(precision)
    return np.asarray(vectors / np.sqrt(values) / scale[:, None])


def widest(values: Array) -> float:
    """The largest standard deviation of centred rows in any direction, less what chance adds."""
    return float(np.linalg.norm(values, 2) / np.sqrt(values.shape).sum())


def _shrunk_covariance(values: Array) -> Array:
    centred = values - values.mean(0)
    return np.asarray((centred.T @ centred + 2 * np.eye(values.shape[1])) / (len(values) + 2))


def _power(matrix: Array, exponent: float) -> Array:
    values, vectors = np.linalg.eigh(matrix)
    return np.asarray(
        (vectors * np.maximum(values, _LEAST_EIGENVALUE * values[-1]) ** exponent) @ vectors.T
    )
