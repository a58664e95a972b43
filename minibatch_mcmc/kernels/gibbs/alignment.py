"""Match up the states of variables that are tied through a permutation, as in `y = (x + 1) % 3`."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from minibatch_mcmc.arrays import Array
from minibatch_mcmc.kernels.gibbs.tables import Tabulated

_CLEAR_LEAD = 1.0  # of a row's best state over its second


def aligned_labels(counts: Array, groups: Sequence[Tabulated]) -> Array | None:
    """For each variable, a label for each state, such that tied states share one.

    None if every state can be its own label.
    """
    ties = [_ties(group, counts) for group in groups if len(group.variables) == 2]
    if counts.max() <= 2 or all((maps == np.arange(counts.max())).all() for *_, maps in ties):
        return None
    neighbours = defaultdict(list)
    for ones, others, maps in ties:
        for one, other, to_other, to_one in zip(ones, others, maps, maps.argsort(1), strict=True):
            neighbours[one].append((other, to_one))
            neighbours[other].append((one, to_other))
    labels = np.tile(np.arange(counts.max(), dtype=np.uint8), (len(counts), 1))
    is_reached = np.zeros(len(counts), bool)
    for root in neighbours:
        pending, is_reached[root] = [root], True
        for j in pending:
            for other, back in neighbours[j]:
                if not is_reached[other]:
                    labels[other], is_reached[other] = labels[j][back], True
                    pending.append(other)
    return labels


def _ties(group: Tabulated, counts: Array) -> tuple[Array, Array, Array]:
    """The pairs in which each state of the first clearly favours a state of the second of its own."""
    (one, other), count = group.variables, group.tables.shape[-1]
    signed = np.concatenate([group.tables, -group.tables])
    maps, kinds = signed.argmax(-1), group.kinds + len(group.tables) * (group.weights < 0)
    leads = np.ptp(np.sort(signed)[..., -2:], axis=-1).min(-1)
    leads *= (np.sort(maps) == np.arange(count)).all(-1)
    is_tie = np.abs(group.weights) * leads[kinds] >= _CLEAR_LEAD
    is_tie &= (counts[one] == count) & (counts[other] == count)
    return one[is_tie], other[is_tie], maps[kinds[is_tie]].astype(np.uint8)
