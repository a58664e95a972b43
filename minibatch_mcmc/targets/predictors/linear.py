"""Turn a traced model's data sites into row tables over shared coefficients."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from minibatch_mcmc.arrays import Array
from minibatch_mcmc.errors import CannotMinibatch
from minibatch_mcmc.graph.expression import COLUMN, VARIABLE, Expression
from minibatch_mcmc.model.traced import Site, TracedModel
from minibatch_mcmc.runtime.processes import ALONE, ProcessGroup
from minibatch_mcmc.targets.predictors.affine import MAX_COEFFICIENTS, Affine
from minibatch_mcmc.targets.predictors.coefficients import Coefficients
from minibatch_mcmc.targets.predictors.design import Rows, build_design, take_rows
from minibatch_mcmc.targets.predictors.families import FAMILIES, Family
from minibatch_mcmc.targets.predictors.linearize import Linearizer
from minibatch_mcmc.targets.predictors.reader import Linked, RowDensity, SiteReader
from minibatch_mcmc.targets.predictors.table import Expansion, RowTable, add_expansions

_REMEDY = (
    "The fast path needs a supported family whose parameters are linear predictors behind their "
    "usual link, or your own `bounds=`"
)


@dataclass(frozen=True)
class LinearLikelihood:
    """The log likelihood as a function of the coefficients."""

    tables: list[RowTable]

    def __len__(self) -> int:
        return sum(map(len, self.tables))

    def total(self, coefficients: Array) -> float:
        return sum(table.total(coefficients) for table in self.tables)

    def expand(self, coefficients: Array) -> Expansion:
        return add_expansions([table.expand(coefficients) for table in self.tables])

    def estimate(self, rng: np.random.Generator, most: int) -> LinearLikelihood:
        """At most `most` random rows of each site, weighted to stand for all."""
        tables = []
        for table in self.tables:
            part = table.take(np.sort(rng.choice(len(table), min(len(table), most), replace=False)))
            tables.append(replace(part, weight=part.weight * len(table) / len(part)))
        return LinearLikelihood(tables)


class SiteRows:
    """A site's family and arguments, flattened to rows and split into data and predictors."""

    def __init__(self, model: TracedModel, linearizer: Linearizer, site: Site) -> None:
        self.site, self._dtype, self._on_disk = site, model.dtype, model.engine.on_disk
        try:
            families = _families(site.distribution)
            reader = SiteReader(model.engine, linearizer, site)
            terms = _first_that_reads(families, reader)
        except CannotMinibatch as cause:
            raise CannotMinibatch(f"at site '{site.name}', {cause}. {_REMEDY}") from None
        self._weight = self._column(reader.weight)
        self.kept: Rows = slice(None) if self._weight.all() else np.flatnonzero(self._weight)
        self.predictors: list[Affine] = []
        self._data: list[Array] = []
        names: list[str] = []  # of the arguments, as `RowTable.density` has them
        for argument in terms.arguments:
            value = argument.predictor if isinstance(argument, Linked) else argument
            if isinstance(value, Affine) and value.terms:
                names.append(f"{VARIABLE}{len(self.predictors)}")
                self.predictors.append(value.reshape((site.rows,)))
            else:
                names.append(f"{COLUMN}{len(self._data)}")
                self._data.append(
                    self._column(value.offset if isinstance(value, Affine) else value)
                )
        self._density = Expression.of(terms, names)
        if not self.predictors:
            raise CannotMinibatch(f"the rows of site '{site.name}' do not depend on the latents")

    def table(self, coefficients: Coefficients, processes: ProcessGroup = ALONE) -> RowTable:
        offsets = tuple(take_rows(eta.offset.squeeze(), self.kept) for eta in self.predictors)
        return RowTable(
            self.site.name,
            self._density,
            build_design(self.predictors, coefficients, self.kept, self._dtype, self._on_disk),
            offsets,
            tuple(
                np.array(take_rows(x, self.kept), copy=not self._on_disk or None)
                for x in self._data
            ),
            np.array(take_rows(self._weight, self.kept)),
            self.kept,
            processes,
        )

    def _column(self, array: Array) -> Array:
        if array.size == 1:
            return array.reshape(())
        return np.broadcast_to(array, self.site.shape).reshape(-1)


def _families(distribution: str) -> list[Family]:
    if distribution not in FAMILIES:
        name = "a `factor`" if distribution == "Unit" else distribution
        raise CannotMinibatch(f"no bound is known for {name}")
    return FAMILIES[distribution]


def _first_that_reads(families: Sequence[Family], reader: SiteReader) -> RowDensity:
    causes = []
    for entry in families:
        try:
            return entry(reader)
        except CannotMinibatch as cause:
            causes.append(cause)
    raise causes[0]


def read_sites(model: TracedModel, sites: Sequence[Site], small: int) -> list[SiteRows]:
    """Arrays with fewer than `small` elements may become coefficients."""
    linearizer = Linearizer(model.engine, small)
    return [SiteRows(model, linearizer, site) for site in sites]


def number_coefficients(sites: Sequence[SiteRows]) -> Coefficients:
    terms = [term for site in sites for eta in site.predictors for term in eta.terms]
    coefficients = Coefficients((term.block, term.index) for term in terms)
    if coefficients.size > MAX_COEFFICIENTS:
        raise CannotMinibatch(
            f"site '{sites[0].site.name}' depends on {coefficients.size:,} coefficients, and "
            f"minibatching does not pay above {MAX_COEFFICIENTS:,}"
        )
    return coefficients
