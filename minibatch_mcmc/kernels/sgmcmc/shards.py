"""Refuse a sharded run whose processes would not add up to the model of all the data."""

import numpy as np

from minibatch_mcmc.graph.nodes import ancestors
from minibatch_mcmc.model.validation import InvalidModel
from minibatch_mcmc.targets.rows.target import Target


def check_shards(target: Target) -> None:
    model, runtime, processes = target.model, target.runtime, target.runtime.processes
    if processes.distinct(model.fingerprint) < processes.size:
        raise InvalidModel(
            "Two processes were given the same rows, which would count twice. With "
            "`distributed=True`, pass each process its own share."
        )
    sizes = processes.gathered(np.array([target.size]))
    if np.ptp(sizes):
        raise InvalidModel(f"The processes' models have different sizes: {sizes.ravel().tolist()}.")
    rows = target.terms.rows
    reduces = any(
        rows not in node.shape and not node.latent and any(rows in x.shape for x in node.inputs)
        for node in ancestors(node for _, node in target.terms.per_row)
        if node.size < rows
    )
    theta = runtime.arrays.place(np.random.default_rng(0).uniform(-0.1, 0.1, target.size))
    shared = [*target.terms.whole_at(theta), *model.constrained_sites()(theta).values()]
    totals = (np.sum(model.engine.to_numpy(x), dtype=float) for x in shared)
    sums = processes.gathered(np.array([reduces, *totals]))
    if sums[:, 0].any() or not np.allclose(sums, sums[0], 1e-5, equal_nan=True):
        raise InvalidModel(
            "The model computes something from all its rows, such as a mean or a second observed "
            "site, and each process would get its own value. Compute it beforehand. For a zoo "
            "model, give every process the same `standardise=(X, y)`."
        )
