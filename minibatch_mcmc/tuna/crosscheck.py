"""Compare the rows as we read them with the host's own log density of the full model."""

import numpy as np

from minibatch_mcmc.arrays import Array
from minibatch_mcmc.errors import CannotMinibatch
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
    kept = np.arange(site.rows, dtype=np.int32)[table.kept]
    events = np.unique(rng.choice(kept, _ROWS) // event_size)
    elements = (events[:, None] * event_size + np.arange(event_size)).ravel().astype(np.int32)
    rows = np.minimum(np.searchsorted(kept, elements), len(kept) - 1)
    batch, counts = table.take(rows), kept[rows] == elements

    ours, theirs, rounding = [], [], np.zeros(len(events))
    for theta in thetas:
        terms, size = _terms_and_their_size(batch, prior.at(theta)[1])
        ours.append((terms * counts).reshape(len(events), -1).sum(1))
        theirs.append(model.engine.run([site.log_prob], theta)[0].ravel()[events])
        rounding += size.reshape(len(events), -1).sum(1) + np.abs(theirs[-1]) + 1
    change = ours[1] - ours[0]
    tolerance = 0.01 * np.abs(change) + 100 * np.finfo(model.dtype).eps * rounding
    # The hosts clamp probabilities near 0 and 1, so a few extreme rows may differ.
    if np.mean(np.abs(theirs[1] - theirs[0] - change) > tolerance) > 0.05:
        raise CannotMinibatch(
            f"at site '{site.name}', the terms of a batch differ from those of the full model"
        )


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
