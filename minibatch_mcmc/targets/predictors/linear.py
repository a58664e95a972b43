"""Turn a traced model's data sites into row tables over shared coefficients."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from minibatch_mcmc.arrays import Array, Shape
from minibatch_mcmc.errors import CannotMinibatch
from minibatch_mcmc.graph.addends import Addend
from minibatch_mcmc.graph.algebra.rules import FAR
from minibatch_mcmc.graph.expression import COLUMN, VARIABLE, Expression, Symbol
from minibatch_mcmc.model.traced import Site, TracedModel
from minibatch_mcmc.numerics.arrays import without_repeats
from minibatch_mcmc.runtime.processes import ALONE, ProcessGroup
from minibatch_mcmc.targets.predictors.affine import MAX_COEFFICIENTS, Affine
from minibatch_mcmc.targets.predictors.coefficients import Coefficients
from minibatch_mcmc.targets.predictors.design import Rows, build_design, take_rows
from minibatch_mcmc.targets.predictors.formula import RowFormula
from minibatch_mcmc.targets.predictors.merging import merged
from minibatch_mcmc.targets.predictors.reader import Linked, RowDensity
from minibatch_mcmc.targets.predictors.table import Expansion, RowTable, add_expansions


@dataclass(frozen=True)
class LinearLikelihood:
    """The log likelihood as a function of the coefficients."""

    tables: list[RowTable]
    rows: int  # before equal ones were merged

    @staticmethod
    def of(tables: Sequence[RowTable]) -> LinearLikelihood:
        return LinearLikelihood([merged(x) for x in tables if len(x)], sum(map(len, tables)))

    def __len__(self) -> int:
        return self.rows

    def total(self, coefficients: Array) -> float:
        return sum(table.total(coefficients) for table in self.tables)

    def expand(self, coefficients: Array) -> Expansion:
        """For a fit: the curvature includes that of any kinks."""
        return add_expansions(
            [table.expand(coefficients, is_smoothed=True) for table in self.tables]
        )

    def estimate(self, rng: np.random.Generator, most: int) -> LinearLikelihood:
        """At most `most` random rows of each site, weighted to stand for all."""
        tables = []
        for table in self.tables:
            part = table.take(np.sort(rng.choice(len(table), min(len(table), most), replace=False)))
            tables.append(replace(part, weight=part.weight * len(table) / len(part)))
        return replace(self, tables=tables)


class Source(NamedTuple):
    """What a table stands for: a factor times an array, which is a site's log density or part of it."""

    site: Site
    term: Addend
    shape: Shape  # of the rows. The array may sum them over its last axes

    @property
    def rows(self) -> int:
        return math.prod(self.shape)


class SiteRows:
    """A density and its arguments, flattened to rows and split into data and predictors."""

    def __init__(
        self, model: TracedModel, source: Source, density: RowDensity, weight: Array
    ) -> None:
        self.source, self._dtype, self._on_disk = source, model.dtype, model.engine.on_disk
        self._weight = self._column(weight)
        self.kept: Rows = slice(None) if self._weight.all() else np.flatnonzero(self._weight)
        self.predictors: list[Affine] = []
        self._data: list[Array] = []
        expression = Expression()
        arguments = [self._argument(expression, x) for x in density.arguments]
        expression.result = expression.name_of(density(*arguments))
        if not self.predictors:
            raise CannotMinibatch("its rows do not depend on the latents")
        self._formula = RowFormula(expression, len(self.predictors), len(self._data))

    def table(self, coefficients: Coefficients, processes: ProcessGroup = ALONE) -> RowTable:
        data = (
            np.array(take_rows(x, self.kept), copy=not self._on_disk or None) for x in self._data
        )
        weight = without_repeats(np.asarray(take_rows(self._weight, self.kept)))
        return RowTable(
            self.source.site.name,
            self._formula,
            build_design(self.predictors, coefficients, self.kept, self._dtype, self._on_disk),
            tuple(data),
            np.array(weight.reshape(()) if weight.size == 1 else weight),
            self.kept,
            processes,
        )

    def _argument(self, expression: Expression, argument: Array | Affine | Linked) -> Any:
        value = argument.predictor if isinstance(argument, Linked) else argument
        if isinstance(value, Affine) and value.terms:
            self.predictors.append(value.reshape((self.source.rows,)))
            eta = Symbol(expression, f"{VARIABLE}{len(self.predictors) - 1}")
            return eta + self._argument(expression, np.maximum(value.offset, -FAR))
        column = self._column(value.offset if isinstance(value, Affine) else value)
        if not column.ndim:
            return Symbol(expression, expression.number(column.item()))
        self._data.append(column)
        return Symbol(expression, f"{COLUMN}{len(self._data) - 1}")

    def _column(self, array: Array) -> Array:
        if array.size == 1:
            return array.reshape(())
        return np.broadcast_to(array, self.source.shape).reshape(-1)


def number_coefficients(sites: Sequence[SiteRows]) -> Coefficients:
    terms = [term for site in sites for eta in site.predictors for term in eta.terms]
    coefficients = Coefficients((term.block, term.index) for term in terms)
    if coefficients.size > MAX_COEFFICIENTS:
        raise CannotMinibatch(
            f"the rows of site '{sites[0].source.site.name}' depend on {coefficients.size:,} "
            f"values that are computed from the latents, and the limit is {MAX_COEFFICIENTS:,}"
        )
    return coefficients
