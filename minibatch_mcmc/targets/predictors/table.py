"""One site's rows, and the passes over them. Work is done in chunks, in float64."""

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from minibatch_mcmc.arrays import Array
from minibatch_mcmc.graph.program import Program
from minibatch_mcmc.numerics.chunks import with_progress
from minibatch_mcmc.numerics.threads import in_parallel
from minibatch_mcmc.runtime.processes import ALONE, ProcessGroup
from minibatch_mcmc.targets.predictors.design import Design, Rows, take_rows
from minibatch_mcmc.targets.predictors.formula import RowFormula

_CHUNK = 2**14  # rows whose temporaries stay in cache
_LEAST_CHUNK = 2048  # with many predictors; a shorter one would spend its time in Python
_LONGEST_SECANT = 0.1  # for a predictor's size, where its slopes all but vanish
_FEW_ROWS = 1000  # which NumPy reads thousands of times before Numba would be loaded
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
    """Row `i` has log likelihood `weight[i] * formula`, at its predictors and its data."""

    name: str
    formula: RowFormula
    design: Design
    data: Sequence[Array] | Array
    weight: Array
    kept: Rows  # the site's rows that are not masked out
    processes: ProcessGroup = ALONE  # that shares each pass

    def __len__(self) -> int:
        return len(self.design.dense)

    def take(self, rows: Rows) -> RowTable:
        """These rows, in float64."""
        design = self.design.take(rows)
        data = np.empty((len(self.data), *design.dense.shape[:-1]))
        for column, array in zip(data, self.data, strict=True):
            column[...] = take_rows(array, rows)
        weight = take_rows(self.weight, rows).astype(np.float64, copy=False)
        return RowTable(self.name, self.formula, design, data, weight, self.kept)

    def for_every_step(self) -> RowTable:
        """For a process that reads all of it at each step of its own chains."""
        formula = self.formula.busy if len(self) > _FEW_ROWS else self.formula
        return replace(self, formula=formula, processes=ALONE)

    def each_chunk[Result](
        self, work: Callable[[RowTable], Result], task: str, size: int = 0
    ) -> Iterable[Result]:
        """Of this process's share of the rows."""
        size = size or max(_CHUNK // self.design.predictors, _LEAST_CHUNK)
        mine = self.processes.share(len(self))
        results = in_parallel(
            lambda start: work(self.take(slice(start, min(start + size, mine.stop)))), mine[::size]
        )
        return with_progress(results, len(mine[::size]), task)

    def run(self, program: Program, variables: Array) -> Array:
        """One of the formula's programs, on rows that were taken. Its results are weighted."""
        shape, data = self.design.dense.shape[:-1], np.asarray(self.data)
        flat = variables.reshape(*variables.shape[: variables.ndim - len(shape)], -1)
        results = program(flat, data.reshape(len(data), flat.shape[-1]))
        results = results.reshape(len(results), *variables.shape[1:])
        if self.weight.ndim or self.weight != 1:
            results *= self.weight
        return results

    def terms(self, predictors: Array) -> Array:
        """The rows' log likelihoods. Predictors are (k, ..., rows)."""
        return self.run(self.formula.value, predictors)[0]

    def terms_and_slopes(self, predictors: Array) -> tuple[Array, Array]:
        """The same, and their slope in each predictor."""
        results = self.run(self.formula.slopes, predictors)
        return results[0], results[1:]

    def total(self, coefficients: Array) -> float:
        table = self.design.tables(coefficients[None])[0]
        sums = self.each_chunk(
            lambda rows: rows.terms(rows.design.predict(table)).sum(), "Summing the likelihood"
        )
        return float(self.processes.gathered(np.array([sum(sums)])).sum())

    def totals(self, coefficients: Array) -> Array:
        """The log likelihood at several points, which are rows. One pass serves them all."""
        tables = self.design.tables(coefficients).swapaxes(0, 1)
        size = max(_CHUNK // _LEAST_CHUNK, _CHUNK // len(self))
        groups = [
            np.ascontiguousarray(tables[:, at : at + size])
            for at in range(0, len(coefficients), size)
        ]

        def of_chunk(chunk: RowTable) -> Array:
            return np.concatenate([chunk.terms(chunk.design.predict(x)).sum(-1) for x in groups])

        sums = self.each_chunk(of_chunk, "Reading the rows", _LEAST_CHUNK)
        return np.asarray(self.processes.gathered(np.asarray(sum(sums))).sum(0))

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

    def expand(self, coefficients: Array, is_smoothed: bool = False) -> Expansion:
        """Kinks hold a curvature that no row's second derivative shows. `is_smoothed` includes it."""
        count, features, pairs = self.design.predictors, self.design.features, self.formula.pairs
        table = self.design.tables(coefficients[None])[0]

        def expand_chunk(chunk: RowTable) -> Expansion:
            etas = chunk.design.predict(table)
            if is_smoothed and self.formula.has_kinks:
                terms, first = chunk.terms_and_slopes(etas)
                second = chunk._secants(etas, first, len(self))
            else:
                results = chunk.run(self.formula.curvatures, etas)
                terms, first, second = np.split(results, [1, 1 + count])
            hessian = np.zeros((count, features, count, features))
            j, k = np.transpose(pairs)
            hessian[j, :, k] = hessian[k, :, j] = chunk.design.grams(second)
            return Expansion(terms.sum(), chunk.design.project(first), hessian)

        mine = add_expansions(self.each_chunk(expand_chunk, "Finding the mode"))
        value, gradient, hessian = (self.processes.gathered(np.asarray(x)).sum(0) for x in mine)
        mixing = self.design.mixing
        information = -(mixing.T @ (mixing.T @ hessian.reshape(count * features, -1)).T)
        return Expansion(float(value), mixing.T @ gradient.ravel(), information)

    def _secants(self, etas: Array, slopes: Array, rows: int) -> Array:
        """Differences of the slopes, over a bandwidth that shrinks with the rows as a quantile's does."""
        weights = np.abs(np.broadcast_to(self.weight, len(self)))
        spreads = np.sqrt((slopes * slopes / weights).sum(1) / weights.sum())
        steps = rows ** (-1 / 3) / np.where(spreads > 0, spreads, 1)
        steps = np.minimum(steps, _LONGEST_SECANT * (1 + np.abs(etas).mean(1)))
        shifts = np.diag(steps)[..., None]
        ahead, behind = (self.terms_and_slopes(etas[:, None] + x)[1] for x in (shifts, -shifts))
        secants = np.nan_to_num((ahead - behind) / (2 * steps[:, None]), posinf=0, neginf=0)
        return np.array([(secants[j, k] + secants[k, j]) / 2 for j, k in self.formula.pairs])

    def bounds(self, centre: Array, covariance: Array, radius: float, order: int) -> Array:
        """Bound each row's derivative of the given order, in any direction of unit length.

        Lengths are Mahalanobis lengths under `covariance`, and the bounds hold within `radius` of
        `centre`. A row with no finite bound gets infinity.
        """
        table, spreads = self.design.tables(centre[None])[0], self.design.spreads(covariance)

        def bound_chunk(chunk: RowTable) -> Array:
            etas, deviations = chunk.design.predict(table), chunk.design.deviations(spreads)
            inputs = np.concatenate([etas, radius * deviations, deviations])
            bound = np.abs(chunk.run(self.formula.bound(order), inputs)[0])
            return np.where(np.isnan(bound), np.inf, bound * _MARGIN).astype(np.float32)

        if self.processes.distinct(centre.tobytes()) > 1:
            raise RuntimeError("The processes found different modes. Run them on like machines.")
        mine, done = np.empty(len(self.processes.share(len(self))), np.float32), 0
        for part in self.each_chunk(bound_chunk, "Bounding the rows"):
            mine[done : (done := done + len(part))] = part
        return self.processes.joined(mine, len(self))
