"""A site's predictors as one design matrix: dense columns, and lookups that stay sparse."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from minibatch_mcmc.arrays import Array
from minibatch_mcmc.numerics.chunks import allocate, chunks
from minibatch_mcmc.targets.predictors.affine import Affine
from minibatch_mcmc.targets.predictors.coefficients import Coefficients

Rows = slice | Array


@dataclass(frozen=True)
class Design:
    """Predictor `k` of a row is `features(row) @ table[:, k]`, where `table = mixing @ w`.

    The features are the columns of `dense`, then a sparse part with `weight` at `index`. Rows may
    have several leading axes. All predictors share the features, so softmax stores `X` once.
    """

    dense: Array
    index: Array
    weight: Array
    mixing: sparse.csr_array  # (features * predictors, coefficients)
    predictors: int

    @property
    def features(self) -> int:
        return int(self.mixing.shape[0]) // self.predictors

    def take(self, rows: Rows) -> Design:
        """These rows, in float64."""
        dense, weight = (
            np.asarray(take_rows(a, rows), np.float64) for a in (self.dense, self.weight)
        )
        return replace(self, dense=dense, index=take_rows(self.index, rows), weight=weight)

    def tables(self, coefficients: Array) -> Array:
        """(points, coefficients) to (points, predictors, features)."""
        flat = (self.mixing @ coefficients.T).T
        return np.ascontiguousarray(flat).reshape(-1, self.predictors, self.features)

    def predict(self, tables: Array) -> Array:
        """Rows (groups, n) and tables (groups, k, features) give (groups, k, n); or no groups."""
        result = tables[..., : self.dense.shape[-1]] @ np.swapaxes(self.dense, -1, -2)
        if self.index.shape[-1]:
            starts = np.arange(0, tables.size, self.features).reshape(*tables.shape[:-1], 1)
            for column in range(self.index.shape[-1]):
                found = tables.take(starts + self.index[..., None, :, column])
                result += found * self.weight[..., None, :, column]
        return np.asarray(result)

    def matrix(self) -> sparse.csr_array:
        """The sparse part, as (rows, features)."""
        rows, width = self.index.shape
        parts = self.weight.ravel(), self.index.ravel(), np.arange(rows + 1) * width
        return sparse.csr_array(parts, shape=(rows, self.features))

    def project(self, values: Array) -> Array:
        """The transpose of `predict`: (k, rows) to (k, features)."""
        result = np.zeros((len(values), self.features))
        result[:, : self.dense.shape[1]] = values @ self.dense
        return result + values @ self.matrix() if self.index.size else result

    def grams(self, values: Array) -> Array:
        """`features.T @ diag(x) @ features`, for each row `x` of the values."""
        rows, width = self.dense.shape
        if self.index.size or len(values) < width:
            return np.array([self._gram(x) for x in values])
        products = (self.dense.T[:, None] * self.dense.T).reshape(-1, rows)
        return np.asarray(values @ products.T).reshape(-1, width, width)

    def _gram(self, values: Array) -> Array:
        width = self.dense.shape[1]
        result = np.zeros((self.features, self.features))
        result[:width] = self.project(self.dense.T * values)
        if self.index.size:
            lookups = self.matrix()
            result[width:, :width] = result[:width, width:].T
            result += (lookups.T @ lookups.multiply(values[:, None])).toarray()
        return result

    def spreads(self, covariance: Array) -> Array:
        """Each predictor's covariance over the features, as (predictors, features, features)."""
        blocks = [
            self.mixing[k * self.features : (k + 1) * self.features] for k in range(self.predictors)
        ]
        return np.stack([block @ (block @ covariance).T for block in blocks])

    def deviations(self, spreads: Array) -> Array:
        """The standard deviation of each predictor in each row, as (predictors, rows)."""
        width, index = self.dense.shape[1], self.index
        result = []
        for spread in spreads:
            through_dense = self.dense @ spread[:width, :width]
            variance = np.einsum("ij,ij->i", through_dense, self.dense)
            for at, weight in zip(index.T, self.weight.T, strict=True):
                cross = 2 * np.einsum("ij,ij->i", spread[at, :width], self.dense)
                cross += np.einsum("ij,ij->i", spread[at[:, None], index], self.weight)
                variance += weight * cross
            result.append(variance)
        return np.sqrt(np.maximum(result, 0))


def take_rows(array: Array, rows: Rows) -> Array:
    """`array[rows]`, by the faster call. A scalar stands for all rows."""
    if array.ndim == 0:
        return array
    return array[rows] if isinstance(rows, slice) else array.take(rows, axis=0)


def build_design(
    predictors: Sequence[Affine],
    coefficients: Coefficients,
    rows: Rows,
    dtype: np.dtype[np.floating],
    on_disk: bool,
) -> Design:
    """The design of the given rows of flat `predictors`, without their offsets."""
    count = predictors[0].shape[0]
    dense: list[Array] = []
    lookups: list[tuple[Array, Array]] = []
    dense_entries, lookup_entries = [], []
    for k, predictor in enumerate(predictors):
        for term in predictor.terms:
            position = coefficients.position(term.block, term.index)
            position = np.broadcast_to(position, (len(position), term.width))
            weight = np.broadcast_to(term.weight, (len(term.weight), term.width))
            if len(position) > 1:
                lookup_entries.append((k, _slot(lookups, (position, weight)), term.factor))
            elif len(weight) > 1:
                columns = np.arange(term.width)
                dense_entries.append((k, _slot(dense, weight), columns, position[0], term.factor))
            else:
                intercept, columns = _slot(dense, np.ones((1, 1))), np.zeros(term.width, int)
                dense_entries.append((k, intercept, columns, position[0], term.factor * weight[0]))

    dense_starts = np.cumsum([0, *(block.shape[1] for block in dense)])
    used = [np.flatnonzero(np.bincount(position.ravel())) for position, _ in lookups]
    lookup_starts = dense_starts[-1] + np.cumsum([0, *map(len, used)])
    mixing = np.zeros((len(predictors), lookup_starts[-1], coefficients.size))
    for k, slot, columns, position, factor in dense_entries:
        np.add.at(mixing[k], (dense_starts[slot] + columns, position), factor)
    for k, slot, factor in lookup_entries:
        mixing[k, lookup_starts[slot] + np.arange(len(used[slot])), used[slot]] += factor
    indices = [
        start + np.searchsorted(levels, position)
        for start, levels, (position, _) in zip(lookup_starts, used, lookups, strict=False)
    ]

    def joined(blocks: Sequence[Array], dtype: np.typing.DTypeLike) -> Array:
        if on_disk and len(blocks) == 1 and len(blocks[0]) == count and isinstance(rows, slice):
            return blocks[0][rows]
        blocks = [np.broadcast_to(b, (count, b.shape[1])) for b in [np.ones((1, 0)), *blocks]]
        length = len(blocks[0][rows])
        result = allocate((length, sum(block.shape[1] for block in blocks)), dtype, on_disk)
        for chunk in chunks(result.shape, "Joining the columns"):
            some = [b[rows][chunk] if isinstance(rows, slice) else b[rows[chunk]] for b in blocks]
            np.concatenate(some, axis=1, out=result[chunk], casting="unsafe")
        return result

    return Design(
        joined(dense, dtype),
        joined(indices, np.int32),
        joined([weight for _, weight in lookups], dtype),
        sparse.csr_array(mixing.reshape(-1, coefficients.size)),
        len(predictors),
    )


def _slot(seen: list, item: Array | tuple[Array, ...]) -> int:  # type: ignore[type-arg]
    """Where an equal item stands in `seen`, after adding it if there is none."""

    def equal(a: Array, b: Array) -> bool:
        some = [slice(64), *chunks(a.shape, "Comparing the columns")]
        return a.shape == b.shape and all(np.array_equal(a[x], b[x], equal_nan=True) for x in some)

    for slot, other in enumerate(seen):
        if (
            all(map(equal, item, other, strict=True))
            if isinstance(item, tuple)
            else equal(item, other)
        ):
            return slot
    seen.append(item)
    return len(seen) - 1
