"""Stationary kernels of unit variance, and their expansions in basis functions."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from minibatch_mcmc.arrays import HostArray
from minibatch_mcmc.zoo.primitives import Primitives

_SMOOTHNESS = {"matern12": 0.5, "matern32": 1.5, "matern52": 2.5}
KERNELS = ("rbf", *_SMOOTHNESS, "periodic")
_MARGIN = 1.5  # the basis functions' box, relative to the range of the data
_JITTER, _LEAST_JITTER = 4, 1e-9  # the first in rounding errors for each point, which add up


@dataclass(frozen=True)
class Covariance:
    host: Primitives
    kind: str
    lengths: HostArray  # one for each input
    periods: HostArray = None

    def __call__(self, A: HostArray, B: HostArray) -> HostArray:
        """From differences, since expanding the square loses nearby points in float32."""
        xp, gaps = self.host.xp, A[:, None, :] - B[None, :, :]
        if self.kind == "periodic":
            gaps = 2 * xp.sin(math.pi * gaps / self.periods)
        squares = xp.sum((gaps / self.lengths) ** 2, axis=-1)
        if self.kind not in _SMOOTHNESS:
            return xp.exp(-squares / 2)
        # The root has no derivative at zero.
        r = xp.sqrt(2 * _SMOOTHNESS[self.kind] * squares + 1e-20)
        if self.kind == "matern12":
            return xp.exp(-r)
        return (1 + r if self.kind == "matern32" else 1 + r + r * r / 3) * xp.exp(-r)

    def root(self, points: HostArray, nugget: HostArray = 0.0) -> HostArray:
        """The Cholesky factor, with enough jitter for repeated points."""
        xp, count = self.host.xp, len(points)
        jitter = max(_JITTER * count * float(xp.finfo(points.dtype).eps), _LEAST_JITTER)
        identity = self.host.array(np.eye(count, dtype=np.float32), points)
        return xp.linalg.cholesky(self(points, points) + (nugget + jitter) * identity)

    def basis(self, X: HostArray, span: HostArray, count: int) -> tuple[HostArray, HostArray]:
        """`count` functions of each input: their products at `X`, and their weights' deviations.

        A periodic kernel has a Fourier series. The others use the sines of a box around `span`
        (Solin and Särkkä, arXiv 1401.5508), which are zero outside it.
        """
        host, xp, inputs = self.host, self.host.xp, X.shape[1]
        if self.kind == "periodic":
            orders = np.arange(1, count + 1) // 2
            shifts = host.array((np.arange(count) % 2) * math.pi / 2, X)
            angles = (2 * math.pi * X / self.periods)[..., None] * host.array(orders, X) - shifts
            deviations = self._fourier_deviations(orders, X)
            return _products(xp, xp.cos(angles)), _products(xp, deviations[None])[0]
        centre, reach = span[0], _MARGIN * span[1]
        frequencies = host.array(np.arange(1, count + 1) * math.pi / 2, X) / reach[:, None]
        inside = xp.minimum(xp.maximum(X - centre, -reach), reach) + reach
        sines = xp.sin(inside[..., None] * frequencies) / xp.sqrt(reach)[:, None]
        grid = np.indices((count,) * inputs).reshape(inputs, -1).T + 1
        scaled = host.array(grid * math.pi / 2, X) / reach * self.lengths
        log_density = self._log_spectrum(xp.sum(scaled**2, axis=-1), inputs)
        return _products(xp, sines), xp.exp((log_density + xp.sum(xp.log(self.lengths))) / 2)

    def _log_spectrum(self, squares: HostArray, inputs: int) -> HostArray:
        if self.kind == "rbf":
            return inputs / 2 * math.log(2 * math.pi) - squares / 2
        nu, power = _SMOOTHNESS[self.kind], _SMOOTHNESS[self.kind] + inputs / 2
        constant = inputs / 2 * math.log(4 * math.pi) + math.lgamma(power) - math.lgamma(nu)
        return constant + nu * math.log(2 * nu) - power * self.host.xp.log(2 * nu + squares)

    def _fourier_deviations(self, orders: Any, X: HostArray) -> HostArray:
        """By the trapezoid rule, which is all but exact for a smooth periodic function."""
        host, nodes = self.host, 4 * len(orders) + 32
        angles = 2 * math.pi * np.arange(nodes) / nodes
        cosines = np.cos(np.outer(angles, orders)) * (2 - (orders == 0)) / nodes
        values = host.xp.exp(host.array(np.cos(angles) - 1, X) / self.lengths[:, None] ** 2)
        # The floor is above the sum's rounding error.
        return host.xp.sqrt(values @ host.array(cosines, X) + 8 * host.xp.finfo(X.dtype).eps)


def _products(xp: Any, factors: HostArray) -> HostArray:
    """(rows, inputs, count) to (rows, count ** inputs)."""
    result = factors[:, 0]
    for axis in range(1, factors.shape[1]):
        pairs = result[:, :, None] * factors[:, None, axis]
        result = xp.reshape(pairs, (len(factors), pairs.shape[1] * pairs.shape[2]))
    return result
