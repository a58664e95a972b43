"""The per-row arrays that a target's batches are taken from."""

from collections.abc import Sequence

import numpy as np

from minibatch_mcmc.arrays import HostArray
from minibatch_mcmc.errors import CannotMinibatch
from minibatch_mcmc.graph.operations import Streamed
from minibatch_mcmc.graph.rows import RowSlice
from minibatch_mcmc.model.traced import TracedModel
from minibatch_mcmc.numerics.arrays import without_repeats
from minibatch_mcmc.runtime.protocols import Runtime, Scalar

Batch = Sequence[HostArray]


class Columns:
    def __init__(self, model: TracedModel, runtime: Runtime, part: RowSlice) -> None:
        engine, self._runtime, self._axes = model.engine, runtime, part.axes
        self.rows, self._on_disk = part.rows, engine.on_disk
        self._stream, self._nodes = model.stream, part.columns
        self._shard_weights: HostArray = None
        place = runtime.batches.mapped if engine.on_disk else runtime.arrays.place
        self.arrays = [place(engine.fold(node)) for node in part.columns]
        for node, axis in zip(part.columns, part.axes, strict=True):
            is_made_here = self._stream and not node.streamed
            if is_made_here and without_repeats(engine.constant(node)).shape[axis] > 1:
                raise CannotMinibatch(
                    "it uses a row's number, or an array that is not in the batch"
                )

    def share(self, rows: int) -> None:
        """Row `i` now stands for that row of each process's shard; the longest has `rows`.

        A batch gains a last array, of weights for which the processes' mean is the whole.
        """
        runtime, is_present = self._runtime, np.arange(rows) < self.rows
        if rows > self.rows and not self._on_disk:  # JAX hangs if the shards' shapes differ
            self.arrays = self.take(runtime.arrays.place(np.arange(rows) * is_present))
        self.rows, self._shard_weights = (
            rows,
            runtime.arrays.place(is_present * float(runtime.processes.size)),
        )

    def take(self, rows: HostArray, arrays: Batch | None = None) -> list[HostArray]:
        runtime, arrays = self._runtime, self.arrays if arrays is None else arrays
        if self._shard_weights is None:
            return runtime.batches.rows_of(arrays, self._axes, rows)
        weights = runtime.arrays.take(self._shard_weights, rows, 0)
        batch = runtime.batches.rows_of(arrays, self._axes, runtime.xp.where(weights > 0, rows, 0))
        return [*batch, weights]

    def window(self, start: Scalar, size: int) -> list[HostArray]:
        runtime = self._runtime
        if self._shard_weights is not None:
            return self.take(start + runtime.arrays.place(np.arange(size)))
        return runtime.batches.window_of(self.arrays, self._axes, start, size)

    def streamed(self) -> tuple[list[HostArray], int]:
        """The stream's next batch, and its length."""
        assert self._stream is not None
        batch, runtime = self._stream.next(), self._runtime
        size = len(batch[0])
        return [
            batch[node.op.place]
            if isinstance(node.op, Streamed)
            else runtime.arrays.take(array, runtime.arrays.place(np.zeros(size, int)), axis)
            for node, array, axis in zip(self._nodes, self.arrays, self._axes, strict=True)
        ], size
