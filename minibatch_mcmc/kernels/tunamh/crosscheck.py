"""Hand TunaMH's reading of a model to the check against the host."""

from collections.abc import Sequence

import numpy as np

from minibatch_mcmc.approximation.whitening import Whitening
from minibatch_mcmc.arrays import Array
from minibatch_mcmc.graph.addends import Addend
from minibatch_mcmc.graph.operations import Reduce
from minibatch_mcmc.model.traced import Site, TracedModel
from minibatch_mcmc.model.verification import NotANumber, Part, Reading, some_terms, verify
from minibatch_mcmc.targets.predictors.splitting import Split
from minibatch_mcmc.targets.predictors.table import RowTable

_CHUNK = 2**14  # rows whose temporaries stay in cache


def crosscheck(
    model: TracedModel, split: Split, whitening: Whitening, rng: np.random.Generator
) -> None:
    """Check a model's tables, and the prior as the rest of it."""
    prior, tables = split.prior, split.tables
    parts = [_part(model, site, term) for site, term, _ in split.sources]
    sizes = [
        x.rows // part.addends[0][1].size for x, part in zip(split.sources, parts, strict=True)
    ]
    # The host shows a site that sums its own rows only as a total, so that joins the rest.
    summed = [at for at, part in enumerate(parts) if part.inside]
    if has_rest := model.fits_in_memory:
        shown = {part.sites[0] for part in parts if not part.inside}
        parts.append(Part([site for site in model.sites if site not in shown], rows=1))

    def read(points: Array, weights: Sequence[Array]) -> Reading:
        alone, in_rest = prior.batch(points), weights[-1] * has_rest
        by_row = [x + in_rest[0] * (at in summed) for at, x in enumerate(weights)]
        results = [
            _terms(x, size, part.subset, alone.coefficients, weight)
            for x, size, part, weight in zip(tables, sizes, parts, by_row, strict=False)
        ]
        cotangents = np.sum([cotangent for _, cotangent in results], 0)
        gradients = np.array([prior.at(x, cotangents[at]).gradient for at, x in enumerate(points)])
        gradients -= alone.gradient * (1 - in_rest[0])
        rest = sum((results[at][0].sum(1) for at in summed), alone.log_density)
        return Reading([terms for terms, _ in results] + [rest[:, None]] * has_rest, gradients)

    # Far enough for each row's predictors to move by about a quarter.
    direction = whitening.root @ rng.standard_normal(prior.size)
    rows = sum(map(len, tables))
    step = direction * min(np.sqrt(rows / prior.size) / 4, 0.5 / np.abs(direction).max())
    for reach in (1.0, 0.01):  # the nearer point is for a density that is NaN at the farther
        points = whitening.mean + np.outer([0, reach], step)
        try:
            return verify(model, parts, read, points, drops_constants=True)
        except NotANumber:
            if reach < 1:
                raise


def _part(model: TracedModel, site: Site, term: Addend) -> Part:
    """The host shows a site's terms, with each event's summed. Other sums hide them."""
    node = site.log_prob
    while node is not term[1]:
        axes, rank = node.op.axes if isinstance(node.op, Reduce) else (), len(node.inputs[0].shape)
        if node.size == 1 or axes != tuple(range(rank - len(axes), rank)):
            return Part([site], subset=some_terms(model, term[1]), inside=[term])
        node = node.inputs[0]
    return Part([site], subset=some_terms(model, site.log_prob))


def _terms(
    table: RowTable, event_size: int, subset: Array | None, coefficients: Array, weights: Array
) -> tuple[Array, Array]:
    """The site's terms at each point, and their weighted sum's gradient in the coefficients."""
    design = table.design
    kept = None if isinstance(table.kept, slice) else table.kept
    if subset is None:
        starts = range(0, len(table), _CHUNK)
        batches = (np.arange(start, min(start + _CHUNK, len(table))) for start in starts)
    else:
        rows = (subset[:, None] * event_size + np.arange(event_size)).ravel()
        if kept is not None:
            found = np.minimum(np.searchsorted(kept, rows), len(kept) - 1)
            rows = found[kept[found] == rows]
        batches = (rows for _ in range(bool(len(rows))))
    tables = design.tables(coefficients)
    terms, cotangents = np.zeros((len(tables), len(weights))), np.zeros(tables.shape)
    for rows in batches:
        batch = table.take(slice(rows[0], rows[-1] + 1) if subset is None else rows)
        events = (rows if kept is None else kept[rows]) // event_size
        events = events if subset is None else np.searchsorted(subset, events)
        for at, values in enumerate(tables):
            of_rows, slopes = batch.terms_and_slopes(batch.design.predict(values))
            np.add.at(terms[at], events, of_rows)
            cotangents[at] += batch.design.project(slopes * weights[events])
    return terms, cotangents.reshape(len(tables), -1) @ design.mixing
