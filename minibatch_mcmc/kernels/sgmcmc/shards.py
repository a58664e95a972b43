"""Refuse a sharded run whose processes would not add up to the model of all the data."""

import numpy as np

from minibatch_mcmc.graph.nodes import ancestors, constant_frontier
from minibatch_mcmc.graph.rows import RowSlice
from minibatch_mcmc.model.validation import InvalidModel
from minibatch_mcmc.targets.rows.target import Target

_ROUNDING = 1e-5  # by which their float32 arithmetic may differ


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
    batched, rows = target.terms.slice, target.terms.rows
    data = RowSlice(dict(zip(batched.columns, batched.axes, strict=True)), model.engine, True)
    # Beyond the rules' reach, only its size shows that an array sums up the rows.
    reduces = any(
        node.size < rows <= x.size for node in ancestors(data.columns) for x in node.inputs
    )
    theta = runtime.arrays.place(model.layout.near_zero())
    shared = [*target.terms.whole_at(theta), *model.constrained_sites()(theta).values()]
    fixed = constant_frontier([*batched.shared, *data.shared])
    shared += [model.engine.fold(node) for node in fixed if node.inputs]
    totals = (np.sum(model.engine.to_numpy(x), dtype=float) for x in shared)
    sums = processes.gathered(np.array([reduces, *totals]))
    if sums[:, 0].any() or not np.allclose(sums, sums[0], _ROUNDING, equal_nan=True):
        raise InvalidModel(
            "The model computes something from all its rows, such as a mean or a second observed "
            "site, and each process would get its own value. Compute it beforehand. For a zoo "
            "model, give every process the same `standardise=(X, y)`."
        )
