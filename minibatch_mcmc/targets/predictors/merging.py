"""Equal rows become one row with a count. Categorical predictors can leave only a few thousand."""

from dataclasses import replace

import numpy as np

from minibatch_mcmc.arrays import Array
from minibatch_mcmc.targets.predictors.table import RowTable

_SAMPLE = 2**13  # rows, which show whether it is worth sorting all
_MOST_LEFT = 0.25  # of the rows; with more, little is saved
_CHUNK = 2**16


def merged(table: RowTable) -> RowTable:
    """The same table, unless most of its rows have twins."""
    rows = len(table)
    sample = np.sort(np.random.default_rng(0).choice(rows, min(rows, _SAMPLE), replace=False))
    counts = np.unique_counts(_hashes(table, sample)).counts
    singles, doubles = np.sum(counts == 1), np.sum(counts == 2)
    unseen = (
        singles
        * singles
        / (2 * doubles + singles * len(sample) / max(rows - len(sample), 1) + 1e-9)
    )
    if len(counts) + unseen > _MOST_LEFT * rows:  # Chao and Lin's estimate of the distinct rows
        return table
    chunks = [slice(start, start + _CHUNK) for start in range(0, rows, _CHUNK)]
    hashes = np.concatenate([_hashes(table, chunk) for chunk in chunks])
    _, first, groups = np.unique(hashes, return_index=True, return_inverse=True)
    if len(first) > _MOST_LEFT * rows:
        return table
    distinct = _bits(table, first)
    if not all(np.array_equal(_bits(table, chunk), distinct[groups[chunk]]) for chunk in chunks):
        return table  # two rows share a hash
    weight = np.bincount(groups, np.broadcast_to(table.weight, rows))
    kept = first if isinstance(table.kept, slice) else table.kept[first]
    return replace(table.take(first), weight=weight, kept=kept, processes=table.processes)


def _bits(table: RowTable, rows: Array | slice) -> Array:
    some = table.take(rows)
    parts = some.design.dense, some.design.index, some.design.weight, np.transpose(some.data)
    return np.concatenate(parts, axis=1, dtype=np.float64).view(np.uint64)


def _hashes(table: RowTable, rows: Array | slice) -> Array:
    bits = _bits(table, rows)
    odd = np.random.default_rng(0).integers(2**63, size=bits.shape[1], dtype=np.uint64) * 2 + 1
    return np.asarray((bits ^ (bits >> 32)) @ odd)
