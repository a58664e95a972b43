"""Hand TunaMH's reading of a model to the check against the host."""

from collections.abc import Sequence

import numpy as np

from minibatch_mcmc.approximation.whitening import Whitening
from minibatch_mcmc.arrays import Array
from minibatch_mcmc.model.traced import Site, TracedModel
from minibatch_mcmc.model.verification import NotANumber, Part, Reading, some_terms, verify
from minibatch_mcmc.targets.predictors.prior import Prior
from minibatch_mcmc.targets.predictors.table import RowTable

_CHUNK = 2**14  # rows whose temporaries stay in cache


def crosscheck(
    model: TracedModel,
    prior: Prior,
    tables: Sequence[RowTable],
    whitening: Whitening,
    rng: np.random.Generator,
) -> None:
    """Check a model's tables, and `prior` as the rest of it."""
    sites = {site.name: site for site in model.sites}
    parts = [Part([site := sites.pop(x.name)], subset=some_terms(model, site)) for x in tables]
    has_rest = model.fits_in_memory
    parts += [Part(list(sites.values()), rows=1)] if has_rest else []

    def read(points: Array, weights: Sequence[Array]) -> Reading:
        alone = prior.batch(points)
        results = [
            _terms(x, part.sites[0], part.subset, alone.coefficients, weight)
            for x, part, weight in zip(tables, parts, weights, strict=False)
        ]
        cotangents = np.sum([cotangent for _, cotangent in results], 0)
        gradients = np.array([prior.at(x, cotangents[at]).gradient for at, x in enumerate(points)])
        gradients -= alone.gradient * (1 - weights[-1] if has_rest else 1)
        rest = [alone.log_density[:, None]] if has_rest else []
        return Reading([terms for terms, _ in results] + rest, gradients)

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


def _terms(
    table: RowTable, site: Site, subset: Array | None, coefficients: Array, weights: Array
) -> tuple[Array, Array]:
    """The site's terms at each point, and their weighted sum's gradient in the coefficients."""
    design, event_size = table.design, site.rows // site.log_prob.size  # the host sums each event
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
