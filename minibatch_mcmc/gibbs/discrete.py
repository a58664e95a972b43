"""The compiled sweep over discrete variables."""

import math

import numba
import numpy as np

from minibatch_mcmc.arrays import Array
from minibatch_mcmc.domains import Domains
from minibatch_mcmc.gibbs.incidence import ALIAS, PAYLOAD, THRESHOLD, build_incidence
from minibatch_mcmc.gibbs.lattices import Lattices
from minibatch_mcmc.gibbs.tables import Turned

_GROUP = 32  # variables whose factors are drawn together, so that their cache misses overlap


class DiscreteSweep:
    def __init__(
        self, domains: Domains, turned: Turned, lattices: Lattices, rate: float | None
    ) -> None:
        tables, owners, ranges, payloads = turned.finish()
        size = len(domains.lowest) + len(lattices.geometry)
        self.incidence = build_incidence(size, owners, ranges, payloads, rate)
        self._lowest, self._free = domains.lowest, np.flatnonzero(domains.is_free)
        fields = turned.fields - turned.fields.max(1, keepdims=True)
        # Numba knows a tuple's length when it compiles, and so unrolls the loops over states.
        sizes = (0,) * domains.states, (0,) * payloads.shape[1]
        self._arguments = (
            *sizes,
            fields,
            np.exp(fields),
            tables,
            lattices.geometry,
            lattices.offsets,
        )

    def __call__(self, values: Array, sweeps: int, rng: np.random.Generator) -> tuple[Array, int]:
        """The next values, and the factors read."""
        states = np.clip(values - self._lowest, 0, 255).astype(np.uint8)
        reads = _sweep(states, self._free, sweeps, rng, *self._arguments, *self.incidence)
        return states + self._lowest, reads


@numba.njit(cache=True, error_model="numpy")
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
                total += rng.poisson(rates[owner] + totals[owner])
            ends[g, k] = total
    drawn, uniforms, first = np.empty((3, total), np.int32), rng.random((2, total)), 0
    for g, j in enumerate(group):
        for k in range(1 + len(geometry)):
            owner = size + k - 1 if k else j
            for n in range(first, ends[g, k]):
                spot = uniforms[0, n] * (starts[owner + 1] - splits[owner])
                drawn[0, n], drawn[1, n], uniforms[0, n] = (
                    splits[owner] + int(spot),
                    splits[owner],
                    spot - int(spot),
                )
            first = ends[g, k]
    for n in range(total):
        at = drawn[0, n]
        alias = drawn[1, n] + entries[at, ALIAS]
        drawn[0, n] = alias + (at - alias) * (uniforms[0, n] * 2**31 < entries[at, THRESHOLD])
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


@numba.njit(cache=True, nogil=True, error_model="numpy")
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
    geometry: Array,
    offsets: Array,
    *incidence: Array,
) -> int:
    starts, splits, entries, ranges, totals, rates = incidence
    count, reads, weights = len(per_state), 0, np.empty(len(per_state))
    draws_any = totals.any()
    for step in range(sweeps * -(-len(free) // _GROUP)):
        group = free[step % -(-len(free) // _GROUP) * _GROUP :][:_GROUP]
        if step == 0 or draws_any:
            ends, drawn, coins = _draw_factors(
                group, len(states), rng, geometry, offsets, *incidence
            )
        first, reads = 0, reads + len(coins)
        for g, j in enumerate(group):
            if splits[j] > starts[j]:
                for v in range(count):
                    weights[v] = fields[j, v]
                for at in range(starts[j], splits[j]):
                    row, size = np.int64(states[entries[at, PAYLOAD + 1]]), ranges[at]
                    for column in range(PAYLOAD + 2, PAYLOAD + len(per_payload)):
                        if entries[at, column] >= 0:
                            row = row * count + states[entries[at, column]]
                    row = entries[at, PAYLOAD] + row * count
                    for v in range(count):
                        weights[v] += size * tables[np.uint64(row + v)]
                peak = weights[0]
                for v in range(count):
                    peak = max(peak, weights[v])
                for v in range(count):
                    weights[v] = math.exp(weights[v] - peak)
                reads += splits[j] - starts[j]
            else:
                for v in range(count):
                    weights[v] = chances[j, v]

            for k in range(ends.shape[1]):
                if ends[g, k] == first:
                    continue
                owner = len(states) + k - 1 if k else j
                gain, growth, here = totals[owner] / rates[owner], 1.0, states[j]
                for n in range(first, ends[g, k]):
                    row = np.int64(states[np.uint32(drawn[2, n])])
                    for column in range(PAYLOAD + 2, PAYLOAD + len(per_payload)):
                        if entries[drawn[0, n], column] >= 0:
                            row = row * count + states[entries[drawn[0, n], column]]
                    row = drawn[1, n] + row * count
                    kept = gain * (coins[n] * (1 + gain) < 1 + gain * tables[np.uint64(row + here)])
                    for v in range(count):
                        weights[v] *= 1 + kept * tables[np.uint64(row + v)]
                    growth *= 1 + gain
                    if growth > 1e100:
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
