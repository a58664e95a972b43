"""Compare the rows as we read them with the host's own log density of the full model."""

import contextlib

import numpy as np

from minibatch_mcmc.arrays import Array
from minibatch_mcmc.errors import SHAPE_ERRORS, CannotMinibatch
from minibatch_mcmc.graph.by_rows import for_some_rows
from minibatch_mcmc.graph.nodes import Node
from minibatch_mcmc.likelihood.calculus import Jet
from minibatch_mcmc.likelihood.table import RowTable
from minibatch_mcmc.model import TracedModel
from minibatch_mcmc.tuna.prior import Prior
from minibatch_mcmc.whitening import Whitening

_ROWS = 2000


def crosscheck(
    model: TracedModel,
    prior: Prior,
    table: RowTable,
    whitening: Whitening,
    rng: np.random.Generator,
) -> None:
    """Families drop constants, so what is compared is the change between two points."""
    site = next(site for site in model.sites if site.name == table.name)
    direction = whitening.root @ rng.standard_normal(prior.size)
    step = direction * min(np.sqrt(len(table) / prior.size) / 4, 0.5 / np.abs(direction).max())
    thetas = (whitening.mean + np.outer([0, 1], step)).astype(model.dtype).astype(np.float64)

    # The host sums each event, so whole events are compared.
    event_size = site.rows // site.log_prob.size
    kept = table.kept
    chosen = rng.choice(len(table), _ROWS)
    events = np.unique((chosen if isinstance(kept, slice) else kept[chosen]) // event_size)
    rows = elements = (events[:, None] * event_size + np.arange(event_size)).ravel()
    counts = np.ones(len(rows), bool)
    if not isinstance(kept, slice):
        rows = np.minimum(np.searchsorted(kept, elements), len(kept) - 1)
        counts = kept[rows] == elements
    batch = table.take(rows)

    ours, theirs, rounding = [], [], np.zeros(len(events))
    for theta in thetas:
        terms, size = _terms_and_their_size(batch, prior.at(theta)[1])
        ours.append((terms * counts).reshape(len(events), -1).sum(1))
        theirs.append(_host_terms(model, site.log_prob, events, theta))
        rounding += size.reshape(len(events), -1).sum(1) + np.abs(theirs[-1]) + 1
    change = ours[1] - ours[0]
    tolerance = 0.01 * np.abs(change) + 100 * np.finfo(model.dtype).eps * rounding
    # The hosts clamp probabilities near 0 and 1, so a few extreme rows may differ.
    if np.mean(np.abs(theirs[1] - theirs[0] - change) > tolerance) > 0.05:
        raise CannotMinibatch(
            f"at site '{site.name}', the terms of a batch differ from those of the full model"
        )


def _host_terms(model: TracedModel, terms: Node, events: Array, theta: Array) -> Array:
    """From a run on all rows, which trusts nothing of ours, unless that would not fit in memory."""
    if model.engine.on_disk and len(terms.shape) == 1:
        with contextlib.suppress(CannotMinibatch, *SHAPE_ERRORS):
            return for_some_rows(model.engine, terms, theta)(events)
    return model.engine.run([terms], theta)[0].ravel()[events]


def _terms_and_their_size(batch: RowTable, coefficients: Array) -> tuple[Array, Array]:
    """The size is that of the numbers whose rounding the host's result inherits."""
    design = batch.design
    table = design.tables(coefficients[None])[0]
    axes = np.eye(design.predictors)[..., None]
    jet = batch.terms(
        [Jet(eta, (axis,)) for eta, axis in zip(design.predict(table), axes, strict=True)]
    )
    addends = np.abs(table[:, : design.dense.shape[1]]) @ np.abs(design.dense.T)
    addends += np.abs(design.predict(table)) + np.abs(
        np.broadcast_arrays(*batch.offsets, jet.value)[:-1]
    )
    return jet.value, np.abs(jet.value) + (np.abs(jet.slopes[0]) * addends).sum(0)
