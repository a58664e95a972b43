"""A target's energy at dozens of points in one call, in float64."""

import numpy as np

from minibatch_mcmc.arrays import Array, HostArray
from minibatch_mcmc.targets.rows.passes import Passes

_MOST_NUMBERS = 2**17  # in one array of a call, which then stays in cache


class ManyPoints:
    """It takes and gives NumPy arrays, so a chain may call it from inside a compiled step.

    Args:
        passes: Of the target.
        rows: Those that stand for all, or None to read all, `length` of them in each call.
        length: See `rows`.
        most: The most points in one call.
        with_gradient: If false, the gradient is given as zero.
    """

    def __init__(
        self, passes: Passes, rows: Array | None, length: int, most: int, with_gradient: bool = True
    ) -> None:
        target, engine = passes.target, passes.target.model.engine
        runtime, terms, xp = target.runtime, target.terms, engine.xp
        self._processes, self._size, self._axes = runtime.processes, target.size, terms.slice.axes
        if rows is None:
            self._columns = [engine.constant(node) for node in terms.slice.columns]
        else:
            self._columns = [np.array(engine.to_numpy(x)) for x in passes.batch(rows)]
        self._rows = max(target.rows, 1) if rows is None else len(rows)
        self._calls = -(-self._rows // length)
        self._length = length = -(-self._rows // self._calls)

        def at_points(
            thetas: HostArray, counts: HostArray, *batch: HostArray
        ) -> tuple[HostArray, ...]:
            def energy(theta: HostArray) -> HostArray:
                parts, key = terms.parts(theta), runtime.random.key(0)
                sums = [by / self._calls * xp.sum(x) for by, x in terms.whole(parts, key, True)]
                if target.rows:
                    per_row = xp.where(counts > 0, terms.of_rows(parts, key, batch, length), 0.0)
                    sums.append(xp.sum(per_row) * (target.rows / self._rows))
                return -sum(sums, 0 * theta[0])

            def total(thetas: HostArray) -> tuple[HostArray, HostArray]:
                values = engine.vmap(energy)(thetas)
                return xp.sum(values), values

            return (
                engine.grad(total)(thetas)[::-1]
                if with_gradient
                else (total(thetas)[1], 0 * thetas)
            )

        width = max(site.log_prob.width for site in target.model.sites) * length
        self._count = int(
            np.clip(_MOST_NUMBERS * max(target.rows, 1) // width, 1, most) if width else 1
        )
        self._compiled = engine.compile(
            at_points, np.zeros((self._count, self._size)), *self._batch(0)
        )

    def __call__(self, points: Array) -> tuple[Array, Array]:
        groups = np.resize(points, (-(-len(points) // self._count), self._count, self._size))
        both = np.zeros((len(groups), self._count, 1 + self._size))
        for call in range(self._calls):
            batch = self._batch(call)
            for total, group in zip(both, groups, strict=True):
                total += np.column_stack(self._compiled(group, *batch))
        both = self._processes.mean(both.reshape(-1, 1 + self._size)[: len(points)])
        return both[:, 0], both[:, 1:]

    def _batch(self, call: int) -> list[Array]:
        """The last overlaps the one before it. The first array says which of its rows count."""
        start = min(call * self._length, self._rows - self._length)
        rows = np.arange(start, start + self._length)
        counts = 1.0 * (rows >= call * self._length)
        if self._calls == 1:
            return [counts, *(np.require(x, requirements="W") for x in self._columns)]
        return [
            counts,
            *(x.take(rows, at) for x, at in zip(self._columns, self._axes, strict=True)),
        ]
