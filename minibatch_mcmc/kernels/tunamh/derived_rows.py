"""Rows whose bounds were derived from their formula."""

from dataclasses import replace

import numpy as np

from minibatch_mcmc.arrays import Array
from minibatch_mcmc.kernels.tunamh.minibatch import BoundedRows, RowTerms
from minibatch_mcmc.kernels.tunamh.surrogate import Points
from minibatch_mcmc.runtime.processes import ALONE
from minibatch_mcmc.targets.predictors.table import RowTable


class PlainRows(BoundedRows):
    """Each row's whole log likelihood, as in the paper."""

    def __init__(self, table: RowTable, bounds: Array) -> None:
        super().__init__(table.name, bounds)
        self.table = replace(table, processes=ALONE)  # each process runs chains of its own

    def log_likelihood(self, theta: Array, coefficients: Array) -> float:
        return self.table.total(coefficients)

    def row_number(self, row: int) -> int:
        kept = self.table.kept
        return row if isinstance(kept, slice) else int(kept[row])

    def between(self, points: Points, origin: Array, destination: Array) -> RowTerms:
        design = self.table.design
        stacked = self._stack(points.coefficients[origin], points.coefficients[destination])
        tables = design.tables(stacked.reshape(-1, stacked.shape[-1]))
        tables = tables.reshape(len(origin), -1, design.features)

        def row_terms(owner: Array, rows: Array) -> Array:
            batch = self.table.take(rows)
            etas = batch.design.predict(tables.take(owner, axis=0))
            etas = etas.reshape(len(owner), -1, design.predictors, rows.shape[1])
            return self._terms(batch, etas.transpose(2, 1, 0, 3))

        return row_terms

    def _stack(self, before: Array, after: Array) -> Array:
        return np.stack([before, after], 1)

    def _terms(self, batch: RowTable, etas: Array) -> Array:
        """`etas` is (predictors, points of `_stack`, groups, rows)."""
        return batch.terms(etas)


class RemainderRows(PlainRows):
    """What is left of each row's log likelihood after its second-order expansion."""

    def __init__(self, table: RowTable, bounds: Array, centre: Array) -> None:
        super().__init__(table, bounds)
        self._centre = centre

    def _stack(self, before: Array, after: Array) -> Array:
        centre = np.broadcast_to(self._centre, before.shape)
        return np.stack([before - centre, after - centre, centre], 1)

    def _terms(self, batch: RowTable, etas: Array) -> Array:
        inputs = np.empty((2, len(etas), 2, *etas.shape[2:]))
        inputs[0], inputs[1] = etas[:, :2], etas[:, 2:]
        return batch.run(batch.formula.remainder, inputs.reshape(-1, *inputs.shape[2:]))[0]
