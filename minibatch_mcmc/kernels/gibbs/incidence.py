"""Each variable's factors, split into those that it always reads and those that it draws."""

import math
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from minibatch_mcmc.arrays import Array
from minibatch_mcmc.numerics.alias import alias_arrays
from minibatch_mcmc.numerics.compiling import compiled

_DRAW_COST = 5.0  # of a drawn factor, in factors read in order
_FIXED_COST = 12.0  # of a minibatch
_LEAST_RATE, _MOST_RATE = 0.25, 1e5  # the second bounds the memory of an update
LARGEST_DRAWN = 1e3  # a factor with a larger range, such as a constraint, is always read
_REFINEMENTS = 6  # of the limit between read and drawn factors, which depends on the drawn ones
# Inversion pays up to this mean. A count above the second number then has a chance below 1e-90.
_INVERTED_MEAN, _MOST_COUNT = 30, 200
_RECIPROCALS = 1 / np.maximum(np.arange(_MOST_COUNT + 1), 1)
THRESHOLD, ALIAS, PAYLOAD = 0, 1, 2  # the columns of `entries`

_alias_arrays = compiled()(alias_arrays)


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
    """A given `rate` makes every variable draw all its factors but the very largest."""
    # NumPy asks for huge pages, which make random reads cheaper. Numba does not.
    entries = np.empty((len(owners), PAYLOAD + payload.shape[1]), np.int32)
    return Incidence(*_build(size, owners, ranges, payload, rate or 0.0, entries))


@compiled()
def default_rate(total: float) -> float:
    """Half of the paper's, which gave more effective draws per second on Potts fields."""
    return min(max(total * total / 2, _LEAST_RATE), _MOST_RATE)


@compiled()
def strong_above(ranges: Array) -> float:
    """The range above which reading a factor always is cheaper than drawing it. -1 for all."""
    limit, total, count = 1e300, 0.0, 0
    for attempt in range(_REFINEMENTS + 1):
        total, count = 0.0, 0
        for value in ranges:
            if value <= limit:
                total, count = total + value, count + 1
        if attempt < _REFINEMENTS:
            # A factor is never read merely for being one of many alike.
            limit = max(1 / (_DRAW_COST * (2 * total + 1)), 2 * total / max(count, 1))
    return limit if _FIXED_COST + _DRAW_COST * (default_rate(total) + total) < count else -1.0


@compiled()
def _build(
    size: int, owners: Array, ranges: Array, payload: Array, rate: float, entries: Array
) -> tuple[Array, ...]:
    starts = np.zeros(size + 1, np.int64)
    for owner in owners:
        starts[owner + 1] += 1
    starts = np.cumsum(starts)
    order, filled = np.empty(len(owners), np.int32), starts[:-1].copy()
    for at, owner in enumerate(owners):
        order[filled[owner]] = at
        filled[owner] += 1

    placed = np.empty(len(owners))
    splits, totals, rates = np.empty(size, np.int64), np.zeros(size), np.zeros(size)
    for j in range(size):
        own = order[starts[j] : starts[j + 1]]
        values = ranges[own]
        limit = LARGEST_DRAWN if rate else strong_above(values)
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


def _typed_prefetch(typing: Any, array: Any, row: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        view = context.make_array(signature.args[0])(context, builder, arguments[0])
        place = cgutils.get_item_pointer(
            context, builder, array, view, [arguments[1], arguments[1].type(0)]
        )
        word, address = ir.IntType(32), builder.bitcast(place, cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [address.type, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, word(0), word(3), word(1)])  # to read, and keep, data

    return numba.void(array, numba.intp), emit


_prefetch: Any = intrinsic(_typed_prefetch)


@compiled(inline="always")
def propose_entry(entries: Array, first: int, count: int, uniform: float) -> tuple[int, float]:
    """An entry, which starts to load, and its coin. One double holds enough bits for both."""
    slot = int(uniform * count)
    _prefetch(entries, first + slot)
    return first + slot, uniform * count - slot


@compiled(inline="always")
def settle_entry(entries: Array, first: int, at: int, coin: float) -> int:
    """The proposed entry or its alias, so that entries come in proportion to their ranges."""
    alias = first + entries[at, ALIAS]
    at = alias + (at - alias) * (coin * 2**31 < entries[at, THRESHOLD])
    _prefetch(entries, at)
    return at


@compiled()
def draw_count(rng: np.random.Generator, mean: float) -> int:
    """A Poisson number. By inversion, a small one takes half the generator's own time."""
    if mean > _INVERTED_MEAN:
        return rng.poisson(mean)
    count, chance, left = 0, math.exp(-mean), rng.random()
    while left > chance and count < _MOST_COUNT:
        count += 1
        left, chance = left - chance, chance * (mean * _RECIPROCALS[count])
    return count


@compiled(inline="always")
def draw_entry(entries: Array, first: int, count: int, uniform: float) -> int:
    at, coin = propose_entry(entries, first, count, uniform)
    return settle_entry(entries, first, at, coin)
