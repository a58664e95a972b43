"""Each variable's factors, split into those that it always reads and those that it draws."""

from typing import NamedTuple

import numba
import numpy as np

from minibatch_mcmc.alias import alias_arrays
from minibatch_mcmc.arrays import Array

_DRAW_COST = 5.0  # of a drawn factor, in factors read in order
_FIXED_COST = 12.0  # of a minibatch
_LEAST_RATE = 0.25
THRESHOLD, ALIAS, PAYLOAD = 0, 1, 2  # the columns of `entries`

_alias_arrays = numba.njit(cache=True)(alias_arrays)


class Incidence(NamedTuple):
    """Variable `j`'s entries begin at `starts[j]`. Those from `splits[j]` on are drawn."""

    starts: Array
    splits: Array
    entries: Array  # one row each, so that a draw touches one cache line
    ranges: Array  # M
    totals: Array  # L, of the entries that are drawn
    rates: Array  # λ


def build_incidence(
    size: int, owners: Array, ranges: Array, payload: Array, rate: float | None
) -> Incidence:
    """A given `rate` makes every variable draw all its bounded factors."""
    return Incidence(*_build(size, owners, ranges, payload, rate or 0.0))


@numba.njit(cache=True)
def default_rate(total: float) -> float:
    """Half of the paper's, which gave more effective draws per second on Potts fields."""
    return max(total * total / 2, _LEAST_RATE)


@numba.njit(cache=True)
def strong_above(ranges: Array) -> float:
    """The range above which reading a factor always is cheaper than drawing it. -1 for all."""
    limit, total, count = 1e300, 0.0, 0
    for attempt in range(7):
        total, count = 0.0, 0
        for value in ranges:
            if value <= limit:
                total, count = total + value, count + 1
        if attempt < 6:
            limit = 1 / (_DRAW_COST * (2 * total + 1))
            limit = max(
                limit, 2 * total / max(count, 1)
            )  # never merely for being one of many alike
    return limit if _FIXED_COST + _DRAW_COST * (default_rate(total) + total) < count else -1.0


@numba.njit(cache=True)
def _build(
    size: int, owners: Array, ranges: Array, payload: Array, rate: float
) -> tuple[Array, ...]:
    starts = np.zeros(size + 1, np.int64)
    for owner in owners:
        starts[owner + 1] += 1
    starts = np.cumsum(starts)
    order, filled = np.empty(len(owners), np.int32), starts[:-1].copy()
    for at, owner in enumerate(owners):
        order[filled[owner]] = at
        filled[owner] += 1

    entries, placed = (
        np.zeros((len(owners), PAYLOAD + payload.shape[1]), np.int32),
        np.empty(len(owners)),
    )
    splits, totals, rates = np.empty(size, np.int64), np.zeros(size), np.zeros(size)
    for j in range(size):
        own = order[starts[j] : starts[j + 1]]
        values = ranges[own]
        limit = 1e300 if rate else strong_above(values)
        strong, weak = starts[j], starts[j + 1]
        for k in range(len(own)):
            if values[k] <= limit:
                weak -= 1
                at = weak
            else:
                at = strong
                strong += 1
            placed[at] = values[k]
            for column in range(payload.shape[1]):
                entries[at, PAYLOAD + column] = payload[own[k], column]
        splits[j] = strong
        if strong < starts[j + 1]:
            totals[j] = placed[strong : starts[j + 1]].sum()
            rates[j] = rate if rate else default_rate(totals[j])
            threshold, alias = _alias_arrays(placed[strong : starts[j + 1]], totals[j])
            for k in range(len(alias)):
                entries[strong + k, THRESHOLD] = int(min(max(threshold[k], 0.0) * 2**31, 2**31 - 1))
                entries[strong + k, ALIAS] = alias[k]
    return starts, splits, entries, placed, totals, rates


@numba.njit(cache=True, inline="always")
def draw_entry(entries: Array, first: int, count: int, uniform: float) -> int:
    """In proportion to the ranges. One double holds enough bits for the slot and for its coin."""
    slot = int(uniform * count)
    is_kept = (uniform * count - slot) * 2**31 < entries[first + slot, THRESHOLD]
    return first + (slot if is_kept else int(entries[first + slot, ALIAS]))
