"""One site's rows, and the passes over them. Work is done in chunks, in float64."""

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from minibatch_mcmc.arrays import Array
from minibatch_mcmc.graph.calculus import Envelope, Jet
from minibatch_mcmc.graph.expression import Expression, named
from minibatch_mcmc.numerics.chunks import with_progress
from minibatch_mcmc.numerics.threads import in_parallel
from minibatch_mcmc.runtime.processes import ALONE, ProcessGroup
from minibatch_mcmc.targets.predictors.design import Design, Rows, take_rows

_CHUNK = 2**14  # rows whose temporaries stay in cache
_LEAST_CHUNK = 2048  # with many predictors; a shorter one would spend its time in Python
_MARGIN = 1.00001  # on a bound. It covers rounding, here and on the way to float32


class Expansion(NamedTuple):
    """A log likelihood to second order. `information` is minus the Hessian."""

    value: float
    gradient: Array
    information: Array


def add_expansions(parts: Iterable[Expansion]) -> Expansion:
    return functools.reduce(lambda a, b: Expansion(*map(operator.add, a, b, strict=True)), parts)


@dataclass(frozen=True)
class RowTable:
    """Row `i` has log likelihood `weight[i] * density`, at its predictors and its data."""

    name: str
    density: Expression
    design: Design
    offsets: tuple[Array, ...]
    data: tuple[Array, ...]
    weight: Array
    kept: Rows  # the site's rows that are not masked out
    processes: ProcessGroup = ALONE  # that shares each pass

    def __len__(self) -> int:
        return len(self.design.dense)

    def take(self, rows: Rows) -> RowTable:
        """These rows, in float64."""

        def column(array: Array) -> Array:
            return take_rows(array, rows).astype(np.float64, copy=False)

        offsets, data = tuple(map(column, self.offsets)), tuple(map(column, self.data))
        design, weight = self.design.take(rows), column(self.weight)
        return RowTable(self.name, self.density, design, offsets, data, weight, self.kept)

    def each_chunk[Result](self, work: Callable[[RowTable], Result], task: str) -> Iterable[Result]:
        """Of this process's share of the rows."""
        size, mine = (
            max(_CHUNK // self.design.predictors, _LEAST_CHUNK),
            self.processes.share(len(self)),
        )
        results = in_parallel(
            lambda start: work(self.take(slice(start, min(start + size, mine.stop)))), mine[::size]
        )
        return with_progress(results, len(mine[::size]), task)

    def terms(self, predictors: Sequence[Any] | Array) -> Any:
        """The rows' log likelihoods, given predictors that still lack their offsets."""
        shifted = [
            eta + offset if offset.ndim or offset else eta
            for eta, offset in zip(predictors, self.offsets, strict=True)
        ]
        result = self.density.evaluate(named(shifted, self.data))
        return result * self.weight if self.weight.ndim or self.weight != 1 else result

    def terms_and_slopes(self, predictors: Array) -> tuple[Array, Array]:
        """The same, and their slope in each predictor. Predictors and slopes are (k, ..., rows)."""
        count = len(predictors)
        axes = np.eye(count).reshape(count, count, *[1] * (predictors.ndim - 1))
        jet = self.terms([Jet(eta, (axis,)) for eta, axis in zip(predictors, axes, strict=True)])
        return jet.value, np.broadcast_to(jet.slopes[0], predictors.shape)

    def total(self, coefficients: Array) -> float:
        table = self.design.tables(coefficients[None])[0]
        sums = self.each_chunk(
            lambda rows: rows.terms(rows.design.predict(table)).sum(), "Summing the likelihood"
        )
        return float(self.processes.gathered(np.array([sum(sums)])).sum())

    def slopes(self, coefficients: Array) -> tuple[Array, Array]:
        """The log likelihood and its gradient at several points, which are rows."""
        tables = self.design.tables(coefficients)

        def of_points(chunk: RowTable, tables: Array) -> Array:
            terms, slopes = chunk.terms_and_slopes(chunk.design.predict(tables).swapaxes(0, 1))
            gradients = chunk.design.project(slopes.swapaxes(0, 1).reshape(-1, len(chunk)))
            return np.column_stack([terms.sum(-1), gradients.reshape(len(tables), -1)])

        def of_chunk(chunk: RowTable) -> Array:
            groups = np.array_split(tables, -(-len(tables) // max(_CHUNK // len(chunk), 1)))
            return np.vstack([of_points(chunk, group) for group in groups])

        both = self.processes.gathered(
            np.asarray(sum(self.each_chunk(of_chunk, "Finding the modes")))
        )
        return both[..., 0].sum(0), both[..., 1:].sum(0) @ self.design.mixing

    def expand(self, coefficients: Array) -> Expansion:
        count, features = self.design.predictors, self.design.features
        table = self.design.tables(coefficients[None])[0]
        # Mixed derivatives follow from second derivatives along the axes and their pairwise sums.
        pairs = [(k, k) for k in range(count)] + [(j, k) for k in range(count) for j in range(k)]
        directions = np.array([[k in pair for pair in pairs] for k in range(count)], float)

        def expand_chunk(chunk: RowTable) -> Expansion:
            etas = zip(chunk.design.predict(table), directions[..., None], strict=True)
            jet = chunk.terms([Jet(eta, (direction, None)) for eta, direction in etas])
            first, second = (np.broadcast_to(s, (len(pairs), len(chunk))) for s in jet.slopes)
            hessian = np.zeros((count, features, count, features))
            for (j, k), along in zip(pairs, second, strict=True):
                mixed = along if j == k else (along - second[j] - second[k]) / 2
                hessian[j, :, k] = chunk.design.gram(mixed)
            return Expansion(jet.value.sum(), chunk.design.project(first[:count]), hessian)

        mine = add_expansions(self.each_chunk(expand_chunk, "Finding the mode"))
        value, gradient, hessian = (self.processes.gathered(np.asarray(x)).sum(0) for x in mine)
        for j, k in pairs[count:]:
            hessian[k, :, j] = hessian[j, :, k].T
        mixing = self.design.mixing
        information = -(mixing.T @ (mixing.T @ hessian.reshape(count * features, -1)).T)
        return Expansion(float(value), mixing.T @ gradient.ravel(), information)

    def bounds(self, centre: Array, covariance: Array, radius: float, order: int) -> Array:
        """Bound each row's derivative of the given order, in any direction of unit length.

        Lengths are Mahalanobis lengths under `covariance`, and the bounds hold within `radius` of
        `centre`. A row with no finite bound gets infinity.
        """
        table, spreads = self.design.tables(centre[None])[0], self.design.spreads(covariance)

        def bound_chunk(chunk: RowTable) -> Array:
            predictors = [
                Envelope((eta - radius * sd, eta + radius * sd), (sd, None, None)[:order])
                for eta, sd in zip(
                    chunk.design.predict(table), chunk.design.deviations(spreads), strict=True
                )
            ]
            bound = chunk.terms(predictors).slopes[-1]
            bound = np.where(np.isnan(bound), np.inf, bound * _MARGIN).astype(np.float32)
            return np.broadcast_to(bound, len(chunk))

        if self.processes.distinct(centre.tobytes()) > 1:
            raise RuntimeError("The processes found different modes. Run them on like machines.")
        mine, done = np.empty(len(self.processes.share(len(self))), np.float32), 0
        for part in self.each_chunk(bound_chunk, "Bounding the rows"):
            mine[done : (done := done + len(part))] = part
        return self.processes.joined(mine, len(self))
