"""Split a model into tables of rows, and all the rest, which counts as its prior."""

import contextlib
import functools
from dataclasses import replace
from typing import NamedTuple

from minibatch_mcmc.errors import CannotMinibatch
from minibatch_mcmc.graph import scalars
from minibatch_mcmc.graph.addends import Addend, joined, row_terms
from minibatch_mcmc.graph.nodes import Node
from minibatch_mcmc.graph.operations import Basic
from minibatch_mcmc.model.traced import Site, TracedModel
from minibatch_mcmc.runtime.processes import ALONE, ProcessGroup
from minibatch_mcmc.targets.predictors.affine import MAX_COEFFICIENTS
from minibatch_mcmc.targets.predictors.families import FAMILIES
from minibatch_mcmc.targets.predictors.linear import SiteRows, Source, number_coefficients
from minibatch_mcmc.targets.predictors.linearize import Linearizer
from minibatch_mcmc.targets.predictors.prior import Prior
from minibatch_mcmc.targets.predictors.reader import SiteReader
from minibatch_mcmc.targets.predictors.table import RowTable
from minibatch_mcmc.targets.predictors.unrolling import traced_density

FEWEST_ROWS = 2000  # in a term; with fewer, a pass over all costs less than a draw's overhead
_MOST_ROWS = 2**31 - 1  # an alias table holds 32-bit indices


class Split(NamedTuple):
    prior: Prior
    tables: list[RowTable]
    sources: list[Source]  # of each table


def split(model: TracedModel, processes: ProcessGroup = ALONE, fewest: int = FEWEST_ROWS) -> Split:
    """A sum that the model takes itself, as in a `factor`, is undone."""
    engine, least = model.engine, model.layout.size + 1
    terms = {
        x: row_terms(engine, x.log_prob, model.parts, fewest) for x in model.sites if x.observed
    }
    sizes = {
        x: max(x.rows, *(node.size for _, node in parts)) for x, parts in terms.items() if parts
    }
    sizes = {site: size for site, size in sizes.items() if size >= fewest}
    rest = [site for site in model.sites if site not in sizes]
    _require_cheap(rest, sum(sizes.values()), fewest)
    if max(sizes.values()) > _MOST_ROWS:
        raise ValueError(f"TunaMH takes at most {_MOST_ROWS:,} rows in a site.")
    widest, readings, pieces = max(max(sizes.values()) // 4, least), [], []
    linearizer_for = functools.cache(lambda longest: Linearizer(engine, widest, longest))
    for site in sizes:
        length = max([*site.shape, *(n for _, node in terms[site] for n in node.shape)])
        linearizer = linearizer_for(max(length // 4, min(length, MAX_COEFFICIENTS + 1), least))
        try:
            if reading := _as_family(model, linearizer, site):
                readings.append(reading)
                continue
            for term in terms[site]:
                if term[1].size >= fewest:
                    readings.append(_as_traced(model, linearizer, site, term))
                else:
                    pieces.append((site, term))
        except CannotMinibatch as cause:
            raise CannotMinibatch(
                f"at site '{site.name}', {cause}", cause.node or site.log_prob
            ) from None
    others = rest + [replace(site, log_prob=_scaled(*term)) for site, term in pieces]
    _require_cheap(others, sum(x.source.rows for x in readings), fewest)
    coefficients = number_coefficients(readings)
    return Split(
        Prior(model, others, coefficients.function(engine, model.latent)),
        [reading.table(coefficients, processes) for reading in readings],
        [reading.source for reading in readings],
    )


def _as_family(model: TracedModel, linearizer: Linearizer, site: Site) -> SiteRows | None:
    for family in FAMILIES.get(site.distribution, ()):
        with contextlib.suppress(CannotMinibatch, RecursionError):
            reader = SiteReader(model.engine, linearizer, site)
            source = Source(site, (1.0, site.log_prob), site.shape)
            return SiteRows(model, source, family(reader), reader.weight)
    return None


def _as_traced(model: TracedModel, linearizer: Linearizer, site: Site, term: Addend) -> SiteRows:
    factor, node = term
    if model.is_network:
        raise CannotMinibatch("it is a network, whose weights have too many modes to list")
    try:
        density, counts = traced_density(model.engine, linearizer, node)
        return SiteRows(model, Source(site, term, node.shape), density, factor * counts)
    except RecursionError:
        raise CannotMinibatch("a row's formula is hundreds of operations deep") from None


def _scaled(factor: float, node: Node) -> Node:
    return joined(scalars.multiply, node, Node(Basic.CONSTANT, (), value=factor))


def _require_cheap(prior_sites: list[Site], rows: int, fewest: int) -> None:
    widest = max(prior_sites, key=lambda site: site.log_prob.width)
    if widest.log_prob.width >= max(rows // 4, FEWEST_ROWS):
        raise CannotMinibatch(
            f"site '{widest.name}' works on {widest.log_prob.width:,} numbers at once, and is not a "
            "sum of one term for each row",
            widest.log_prob,
        )
    if rows == 0:
        raise CannotMinibatch(
            f"no observed site has {fewest:,} rows, the fewest for which minibatching pays"
        )
