"""A target's terms, energy and gradient over many rows: in chunks, summed in float64."""

import functools
from collections.abc import Iterator

import numpy as np

from minibatch_mcmc.arrays import Array, HostArray
from minibatch_mcmc.data.columns import Batch
from minibatch_mcmc.numerics.chunks import with_progress
from minibatch_mcmc.targets.rows.target import Target


class Passes:
    """Takes and returns NumPy arrays. A random model sees the same random numbers at each point."""

    def __init__(self, target: Target) -> None:
        self.target, self.chunk = target, target.chunk
        self._to_numpy = target.model.engine.to_numpy
        self._gather = target.runtime.control.compile(target.columns.take)

    def some_rows(self, rng: np.random.Generator, most: int) -> Array:
        """Without replacement, in random order; all rows if there are at most `most`."""
        rows = max(self.target.rows, 1)
        return rng.choice(rows, min(rows, most), replace=False)

    def thetas(self, points: Array) -> Array:
        """The latents at these points, for a subclass with coordinates of its own."""
        return points

    def __call__(
        self, points: Array, rows: Array | None = None, weights: Array | None = None
    ) -> tuple[Array, Array]:
        """The energy and its gradient at each point, by default from all rows.

        Each of `rows`, times its weight, stands for all rows; by default they are equally likely.
        """
        target, runtime = self.target, self.target.runtime
        count = max(target.rows, 1) if rows is None else len(rows)
        starts = range(0, count, self.chunk)
        thetas = [runtime.arrays.place(theta) for theta in self.thetas(points)]
        energies, gradients = np.zeros(len(points)), np.zeros(np.shape(points))
        for start in with_progress(starts, len(starts), "Reading the rows"):
            places = np.arange(start, start + self.chunk)
            shares = (places < count) * len(starts) / count
            places %= count
            shares = runtime.arrays.place(
                shares * (target.rows if weights is None else weights[places])
            )
            batch, key = (
                self.batch(places if rows is None else rows[places]),
                runtime.random.key(start),
            )
            calls = (
                functools.partial(target.value_and_gradient, x, batch, shares, key) for x in thetas
            )
            results = [
                runtime.random.seeded(call) if target.is_random else call() for call in calls
            ]
            for at, (energy, gradient) in enumerate(results):
                energies[at] += self._to_numpy(energy)
                gradients[at] += self._to_numpy(gradient)
        both = runtime.processes.mean(np.column_stack([energies, gradients])) / len(starts)
        return both[:, 0], both[:, 1:]

    def row_terms(self, points: Array) -> Iterator[Array]:
        """Each row's log likelihood at each point, as (points, rows), a chunk at a time."""
        runtime, rows = self.target.runtime, self.target.rows
        thetas: list[HostArray] = [runtime.arrays.place(theta) for theta in self.thetas(points)]
        for start in range(0, rows, self.chunk):
            batch = self.batch(np.arange(start, start + self.chunk) % rows)
            terms = [
                self.target.row_terms(theta, batch, runtime.random.key(start)) for theta in thetas
            ]
            yield runtime.processes.mean(np.array([self._to_numpy(x) for x in terms]))[
                :, : rows - start
            ]

    def batch(self, rows: Array) -> Batch:
        return self._gather(
            self.target.runtime.arrays.place(rows.astype(np.int64)), self.target.columns.arrays
        )
