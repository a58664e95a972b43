"""Unbiased estimates of the energy's gradient, in the coordinates that the chain moves in."""

import functools
from typing import Any, NamedTuple

import numpy as np

from minibatch_mcmc.arrays import HostArray, HostFunction
from minibatch_mcmc.data.columns import Batch
from minibatch_mcmc.kernels.sgmcmc.importance import ImportanceSampledRows
from minibatch_mcmc.kernels.sgmcmc.warp import Warp
from minibatch_mcmc.runtime.protocols import Key
from minibatch_mcmc.targets.rows.target import Target


class Frame(NamedTuple):
    """A dense preconditioner: `x = mean + root @ position`. The latents are `x`, or its warp."""

    mean: HostArray
    root: HostArray
    inverse: HostArray


class Anchors(NamedTuple):
    """The control variates' points, one for each mode, as rows; and the full gradients there."""

    points: HostArray
    positions: HostArray
    gradients: HostArray

    def nearest(self, xp: Any, position: HostArray) -> tuple[HostArray, HostArray]:
        """Its point and gradient. Any anchor gives an unbiased estimate; this one, a quiet one."""
        if len(self.points) == 1:
            return self.points[0], self.gradients[0]
        at = xp.argmin(xp.sum((self.positions - position) ** 2, axis=1))[None]
        return self.points[at][0], self.gradients[at][0]


class Estimator:
    """Rows are drawn with replacement, which takes O(batch) time and keeps AMAGOLD reversible.

    A batch of the target's size means each row once. `anchors` turn on control variates.
    """

    def __init__(
        self,
        target: Target,
        batch_size: int,
        frame: Frame | None = None,
        warp: Warp | None = None,
        importance: ImportanceSampledRows | None = None,
        anchors: Anchors | None = None,
    ) -> None:
        self.target, self.batch_size, self.frame, self._warp = target, batch_size, frame, warp
        self._importance, self._anchors = importance, anchors
        self._equal_weights = functools.cache(
            lambda size: target.runtime.arrays.place(np.full(size, target.rows / max(size, 1)))
        )
        self._weights = self._equal_weights(batch_size)
        estimate: HostFunction = self._from_batch if target.model.stream else self._from_tickets
        self._estimate = (
            estimate if target.model.untraceable else target.runtime.control.compile(estimate)
        )

    def __call__(self, position: HostArray, key: Key) -> HostArray:
        target, runtime, tickets = self.target, self.target.runtime, None
        if target.model.stream:
            batch, size = target.columns.streamed()
            return self._estimate(position, batch, self._equal_weights(size), key)
        random = runtime.cheap_random
        if self.tickets:
            tickets = random.integers(random.fold(key, 0), self.batch_size, self.tickets)
        return self.from_tickets(position, tickets, random.fold(key, 1))

    @property
    def tickets(self) -> int:
        """How many a batch is drawn from. Each names a row. There are none if all rows are read."""
        if self.batch_size >= self.target.rows:
            return 0
        return len(self._importance.rows) if self._importance else self.target.rows

    def from_tickets(self, position: HostArray, tickets: HostArray | None, key: Key) -> HostArray:
        """The estimate is affine in the rows' gradient, so the shards' mean is that of the whole."""
        return self.target.runtime.processes.averaged(self._estimate(position, tickets, key))

    def theta(self, position: HostArray) -> HostArray:
        x = self._unwhitened(position)
        return self._warp.theta(self.target.runtime.xp, x) if self._warp else x

    def position(self, theta: HostArray) -> HostArray:
        x = self._warp.x(self.target.runtime.xp, theta) if self._warp else theta
        return self.frame.inverse @ (x - self.frame.mean) if self.frame else x

    def log_jacobian(self, theta: HostArray) -> HostArray:
        xp = self.target.runtime.xp
        return xp.sum(self._warp.log_stretch(xp, theta)) if self._warp else 0.0

    def _unwhitened(self, position: HostArray) -> HostArray:
        return self.frame.mean + self.frame.root @ position if self.frame else position

    def _from_tickets(self, position: HostArray, tickets: HostArray | None, key: Key) -> HostArray:
        target, take, weights = self.target, self.target.runtime.arrays.take, self._weights
        if tickets is not None and self._importance:
            weights = take(self._importance.weights, tickets, 0) / self.batch_size
            tickets = take(self._importance.rows, tickets, 0)
        columns = target.columns
        batch = columns.window(0, columns.rows) if tickets is None else columns.take(tickets)
        return self._from_batch(position, batch, weights, key)

    def _from_batch(self, position: HostArray, *arguments: Any) -> HostArray:
        gradient = self._gradient(self._unwhitened(position), *arguments)
        if self._anchors:
            anchor, full = self._anchors.nearest(self.target.runtime.xp, position)
            gradient = gradient - self._gradient(anchor, *arguments) + full
        return gradient @ self.frame.root if self.frame else gradient

    def _gradient(self, x: HostArray, batch: Batch, weights: HostArray, key: Key) -> HostArray:
        if not self._warp:
            return self.target.gradient(x, batch, weights, key)
        xp = self.target.runtime.xp
        gradient = self.target.gradient(self._warp.theta(xp, x), batch, weights, key)
        return self._warp.pulled_back(xp, x, gradient)
