"""Draw influential rows more often, and weight them less. Rare categories otherwise set the step."""

from typing import NamedTuple

import numpy as np

from minibatch_mcmc.approximation.whitening import Whitening
from minibatch_mcmc.arrays import HostArray
from minibatch_mcmc.targets.rows.passes import Passes

_DIRECTIONS = 6
_UNEVEN = 10  # tickets of the most influential row, below which importance sampling gains little


class ImportanceSampledRows(NamedTuple):
    """Each ticket names a row. The weights make one random ticket stand for all rows."""

    rows: HostArray
    weights: HostArray


def by_influence(
    passes: Passes, frame: Whitening, rng: np.random.Generator
) -> ImportanceSampledRows | None:
    """A row's influence is its term's curvature across the posterior, which its noise follows."""
    target = passes.target
    if not target.rows or target.is_random or target.model.engine.on_disk:
        return None
    shifts = rng.standard_normal((_DIRECTIONS, target.size))
    thetas = frame.theta(np.vstack([0 * shifts[:1], shifts, -shifts]))
    influence = np.concatenate(
        [
            np.abs(terms[1:].reshape(2, _DIRECTIONS, -1).sum(0) - 2 * terms[0]).mean(0)
            for terms in passes.row_terms(thetas)
        ]
    )
    influence = np.nan_to_num(influence, posinf=0)
    tickets = np.maximum(np.round(2 * influence / (influence.mean() + 1e-30)), 1).astype(np.int32)
    if tickets.max() < 2 * _UNEVEN:
        return None
    rows = np.repeat(np.arange(target.rows, dtype=np.int32), tickets)
    return ImportanceSampledRows(rows, (len(rows) / tickets).astype(target.model.dtype)[rows])
