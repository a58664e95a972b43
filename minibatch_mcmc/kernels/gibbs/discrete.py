"""The compiled sweep over discrete variables.

docs/derivations.md proves that the update is exact.
"""

import contextlib
import math
from collections.abc import Sequence

import numpy as np

from minibatch_mcmc.arrays import Array
from minibatch_mcmc.kernels.gibbs.constraints import Constraints, with_penalties
from minibatch_mcmc.kernels.gibbs.incidence import (
    PAYLOAD,
    Incidence,
    build_incidence,
    draw_count,
    propose_entry,
    settle_entry,
)
from minibatch_mcmc.kernels.gibbs.joint import joint_moves
from minibatch_mcmc.kernels.gibbs.lattices import Lattice, add_lattices
from minibatch_mcmc.kernels.gibbs.sweep import NoAllowedState, Sweep
from minibatch_mcmc.kernels.gibbs.tables import Tabulated, Turned
from minibatch_mcmc.model.domains import Domains
from minibatch_mcmc.numerics.compiling import compiled

_GROUP = 32  # variables whose factors are drawn together, so that their cache misses overlap
_MOST_SWEEPS = 8  # between joint moves
# Exponentials are tabulated for a few kinds of factor, while they stay in cache.
_MOST_ENTRIES, _MOST_KINDS, _GLANCE = 2**14, 16, 64
_MOST_EXPONENT = 200  # of a product of them, which must not overflow
_RESCALE_ABOVE = 1e100  # a product of weights, well before it can overflow


class DiscreteSweep(Sweep):
    """`is_single_use` says that it is built anew for each draw, which limits its set-up."""

    search_sweeps = 20

    def __init__(
        self,
        domains: Domains,
        groups: Sequence[Tabulated],
        lattices: Sequence[Lattice],
        rate: float | None,
        is_single_use: bool,
    ) -> None:
        self._constraints, turned = Constraints(domains, groups), Turned(domains)
        lattice_range = sum(x.size * np.abs(x.weights).sum() * np.ptp(x.table) for x in lattices)
        groups = with_penalties(groups, lattice_range)
        for group in groups:
            turned.add(group)
        geometry, offsets = add_lattices(turned, lattices, rate)
        tables, owners, ranges, payloads = turned.finish()
        size = len(domains.lowest) + len(geometry)
        self._incidence = build_incidence(size, owners, ranges, payloads, rate)
        self.is_minibatch = bool(self._incidence.totals.any())
        self._domains, self._free = domains, np.flatnonzero(domains.is_free)
        fields = turned.fields - turned.fields.max(1, keepdims=True)
        # Numba knows a tuple's length when it compiles, and so unrolls the loops over states.
        sizes = (0,) * domains.states, (0,) * payloads.shape[1]
        powers = _exponentiated(tables, self._incidence)
        self._arguments = *sizes, fields, np.exp(fields), tables, powers, geometry, offsets
        del turned, owners, ranges, payloads
        self.moves = joint_moves(domains, groups, lattices, self._incidence, is_single_use)

    def __call__(self, values: Array, sweeps: int, rng: np.random.Generator) -> tuple[Array, int]:
        states, reads, most = self._states(values), 0, _MOST_SWEEPS if self.moves else sweeps
        for done in range(0, sweeps, most):
            count = min(most, sweeps - done)
            reads += _sweep(states, self._free, count, rng, *self._arguments, *self._incidence)
            reads += sum(move(states, rng) for move in self.moves)
        return states + self._domains.lowest, reads

    def allows(self, values: Array) -> bool:
        return self._constraints.hold(self._states(values))

    def search(self, values: Array, rng: np.random.Generator) -> Array:
        with contextlib.suppress(NoAllowedState):
            return super().search(values, rng)
        self._constraints.satisfy(states := self._states(values), rng)
        return states + self._domains.lowest

    def _states(self, values: Array) -> Array:
        return np.clip(values - self._domains.lowest, 0, 255).astype(np.uint8)


def _exponentiated(tables: Array, incidence: Incidence) -> Array:
    """If the factors that are always read have few sizes: exp(size * tables) for each, end to end.

    Their entries then point there, and an update multiplies and takes no exponentials.
    """
    starts, splits, entries, ranges = incidence[:4]
    counts = splits - starts[:-1]
    if (
        not counts.any()
        or len(tables) > _MOST_ENTRIES
        or len(set(ranges[starts[counts.argmax()] :][:_GLANCE].tolist())) > _MOST_KINDS
    ):
        return np.zeros(0)
    strong = np.repeat(splits - counts.cumsum(), counts) + np.arange(counts.sum())
    sizes, which = np.unique(ranges[strong], return_inverse=True)
    if len(sizes) > _MOST_KINDS or sizes[-1] * counts.max() > _MOST_EXPONENT:
        return np.zeros(0)
    entries[strong, PAYLOAD] += which * len(tables)
    return np.exp(np.outer(sizes, tables)).ravel()


@compiled(inline="always")
def _table_row(states: Array, entries: Array, at: int, other: int, width: int, count: int) -> int:
    """How far into its table an entry's row is. `other` is its first other variable."""
    row = np.int64(states[np.uint32(other)])
    for column in range(PAYLOAD + 2, PAYLOAD + width):
        if entries[at, column] >= 0:
            row = row * count + states[entries[at, column]]
    return int(row * count)


@compiled(error_model="numpy")
def _draw_factors(
    group: Array,
    size: int,
    rng: np.random.Generator,
    geometry: Array,
    offsets: Array,
    *incidence: Array,
) -> tuple[Array, Array, Array]:
    """For each variable and source, the end of its draws; each draw's entry, table and neighbour; coins.

    Source 0 is the variable's own list, and the others are the lattices. None of this depends on states.
    """
    starts, splits, entries, _, totals, rates = incidence
    ends, total = np.zeros((len(group), 1 + len(geometry)), np.int64), 0
    for g, j in enumerate(group):
        for k in range(1 + len(geometry)):
            owner = size + k - 1 if k else j
            is_member = k == 0 or 0 <= j - geometry[k - 1, 0] < geometry[k - 1, 7]
            if is_member and totals[owner] > 0:
                total += draw_count(rng, rates[owner] + totals[owner])
            ends[g, k] = total
    drawn, uniforms, first = np.empty((3, total), np.int32), rng.random((2, total)), 0
    for g, j in enumerate(group):
        for k in range(1 + len(geometry)):
            owner = size + k - 1 if k else j
            for n in range(first, ends[g, k]):
                begin, count = splits[owner], starts[owner + 1] - splits[owner]
                drawn[0, n], uniforms[0, n] = propose_entry(entries, begin, count, uniforms[0, n])
                drawn[1, n] = begin
            first = ends[g, k]
    for n in range(total):
        drawn[0, n] = settle_entry(entries, drawn[1, n], drawn[0, n], uniforms[0, n])
    for n in range(total):
        drawn[1, n], drawn[2, n] = entries[drawn[0, n], PAYLOAD], entries[drawn[0, n], PAYLOAD + 1]
    for k in range(len(geometry)):
        base, depth, height, width = geometry[k, 0], geometry[k, 1], geometry[k, 2], geometry[k, 3]
        turn_a, turn_b, turn_c = geometry[k, 4], geometry[k, 5], geometry[k, 6]
        for g, j in enumerate(group):
            a0, b0, c0 = (
                (j - base) // (height * width),
                (j - base) // width % height,
                (j - base) % width,
            )
            for n in range(ends[g, k], ends[g, k + 1]):
                at = drawn[2, n]
                a, b, c = a0 + offsets[at, 0], b0 + offsets[at, 1], c0 + offsets[at, 2]
                a, b, c = (
                    a - turn_a * (a >= turn_a),
                    b - turn_b * (b >= turn_b),
                    c - turn_c * (c >= turn_c),
                )
                is_inside = (a < depth) & (b < height) & (c < width)
                drawn[2, n] = base + is_inside * ((a * height + b) * width + c)
                uniforms[1, n] += 1 - is_inside  # beyond an open edge, the coin always fails
    return ends, drawn, uniforms[1]


@compiled(nogil=True, error_model="numpy")
def _sweep(
    states: Array,
    free: Array,
    sweeps: int,
    rng: np.random.Generator,
    per_state: tuple[int, ...],
    per_payload: tuple[int, ...],
    fields: Array,
    chances: Array,
    tables: Array,
    powers: Array,
    geometry: Array,
    offsets: Array,
    *incidence: Array,
) -> int:
    starts, splits, entries, ranges, totals, rates = incidence
    count, reads, weights = len(per_state), 0, np.empty(len(per_state))
    width, draws_any = len(per_payload), totals.any()
    for step in range(sweeps * -(-len(free) // _GROUP)):
        group = free[step % -(-len(free) // _GROUP) * _GROUP :][:_GROUP]
        if step == 0 or draws_any:
            ends, drawn, coins = _draw_factors(
                group, len(states), rng, geometry, offsets, *incidence
            )
        first, reads = 0, reads + len(coins)
        for g, j in enumerate(group):
            reads += splits[j] - starts[j]
            if splits[j] > starts[j] and not len(powers):
                for v in range(count):
                    weights[v] = fields[j, v]
                for at in range(starts[j], splits[j]):
                    row = _table_row(states, entries, at, entries[at, PAYLOAD + 1], width, count)
                    row, size = row + entries[at, PAYLOAD], ranges[at]
                    for v in range(count):
                        weights[v] += size * tables[np.uint64(row + v)]
                peak = weights[0]
                for v in range(count):
                    peak = max(peak, weights[v])
                for v in range(count):
                    weights[v] = math.exp(weights[v] - peak)
            else:
                for v in range(count):
                    weights[v] = chances[j, v]
                for at in range(starts[j], splits[j]):
                    row = _table_row(states, entries, at, entries[at, PAYLOAD + 1], width, count)
                    for v in range(count):
                        weights[v] *= powers[np.uint64(entries[at, PAYLOAD] + row + v)]

            for k in range(ends.shape[1]):
                if ends[g, k] == first:
                    continue
                owner = len(states) + k - 1 if k else j
                gain, growth, here = totals[owner] / rates[owner], 1.0, states[j]
                for n in range(first, ends[g, k]):
                    row = drawn[1, n] + _table_row(
                        states, entries, drawn[0, n], drawn[2, n], width, count
                    )
                    kept = gain * (coins[n] * (1 + gain) < 1 + gain * tables[np.uint64(row + here)])
                    for v in range(count):
                        weights[v] *= 1 + kept * tables[np.uint64(row + v)]
                    growth *= 1 + gain
                    if growth > _RESCALE_ABOVE:
                        weights /= weights.max()
                        growth = 1.0
                first = ends[g, k]

            total = 0.0
            for v in range(count):
                total += weights[v]
                weights[v] = total
            target, state = rng.random() * total, 0
            for v in range(count - 1):
                state += weights[v] <= target
            states[j] = state
    return reads
