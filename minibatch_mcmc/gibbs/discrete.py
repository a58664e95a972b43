"""The compiled sweep over discrete variables."""

import math
from collections.abc import Sequence

import numba
import numpy as np

from minibatch_mcmc.arrays import Array
from minibatch_mcmc.domains import Domains
from minibatch_mcmc.gibbs.incidence import PAYLOAD, build_incidence, draw_entry
from minibatch_mcmc.gibbs.lattices import Lattices
from minibatch_mcmc.gibbs.tables import Turned

_BURST = 64  # entries are drawn this many at a time, so that their cache misses overlap


class DiscreteSweep:
    def __init__(
        self, domains: Domains, turned: Turned, lattices: Lattices, rate: float | None
    ) -> None:
        tables, *entries = turned.finish()
        size = len(domains.lowest) + len(lattices.geometry)
        self.incidence = build_incidence(size, *entries, rate)  # type: ignore[call-arg, arg-type]
        self._lowest, self._free = domains.lowest, np.flatnonzero(domains.is_free)
        fields = turned.fields - turned.fields.max(1, keepdims=True)
        self._arrays = fields, np.exp(fields), tables, lattices.geometry, lattices.offsets

    def __call__(self, values: Array, sweeps: int, rng: np.random.Generator) -> tuple[Array, int]:
        """The next values, and the factors read."""
        states = np.zeros(len(values), np.uint8)
        states[self._free] = (values - self._lowest)[self._free]
        reads = _sweep(states, self._free, sweeps, rng, *self._arrays, *self.incidence)
        return states + self._lowest, reads


@numba.njit(cache=True, inline="always")
def _row(entries: Array, at: int, states: Array, count: int) -> int:
    """Where an entry's table has the row for the other variables' present states."""
    row = np.int64(states[entries[at, PAYLOAD + 1]])
    for column in range(PAYLOAD + 2, entries.shape[1]):
        if entries[at, column] >= 0:
            row = row * count + states[entries[at, column]]
    return entries[at, PAYLOAD] + row * count


@numba.njit(cache=True, inline="always")
def _neighbour(geometry: Array, k: int, place: Sequence[int], offsets: Array, at: int) -> int:
    """-1 beyond an open edge."""
    flat = 0
    for axis in range(3):
        along = place[axis] + offsets[at, axis]
        along -= geometry[k, 4 + axis] * (along >= geometry[k, 4 + axis])
        if along >= geometry[k, 1 + axis]:
            return -1
        flat = flat * geometry[k, 1 + axis] + along
    return geometry[k, 0] + flat


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _sweep(
    states: Array,
    free: Array,
    sweeps: int,
    rng: np.random.Generator,
    fields: Array,
    chances: Array,
    tables: Array,
    geometry: Array,
    offsets: Array,
    starts: Array,
    splits: Array,
    entries: Array,
    ranges: Array,
    totals: Array,
    rates: Array,
) -> int:
    count, reads = fields.shape[1], 0
    weights, drawn = np.empty(count), np.empty(_BURST, np.int64)
    for _ in range(sweeps):
        for j in free:
            if splits[j] > starts[j]:
                for v in range(count):
                    weights[v] = fields[j, v]
                for at in range(starts[j], splits[j]):
                    row, size = _row(entries, at, states, count), ranges[at]
                    for v in range(count):
                        weights[v] += size * tables[np.uint64(row + v)]
                peak, last, value = -np.inf, 0.0, 1.0
                for v in range(count):
                    peak = max(peak, weights[v])
                for v in range(count):
                    if weights[v] - peak != last:  # many states often share one weight
                        last = weights[v] - peak
                        value = math.exp(last) if last else 1.0
                    weights[v] = value
                reads += splits[j] - starts[j]
            else:
                for v in range(count):
                    weights[v] = chances[j, v]

            for k in range(-1, len(geometry)):
                owner, place = j, (0, 0, 0)
                if k >= 0:
                    owner, flat = len(states) + k, j - geometry[k, 0]
                    plane = geometry[k, 2] * geometry[k, 3]
                    if not 0 <= flat < geometry[k, 1] * plane:
                        continue
                    place = flat // plane, flat % plane // geometry[k, 3], flat % geometry[k, 3]
                if totals[owner] == 0:
                    continue
                first, choices = splits[owner], starts[owner + 1] - splits[owner]
                gain, left = totals[owner] / rates[owner], rng.poisson(rates[owner] + totals[owner])
                reads, growth = reads + left, 1.0
                while left > 0:
                    burst = min(left, _BURST)
                    left -= burst
                    for n in range(burst):
                        drawn[n] = draw_entry(entries, first, choices, rng.random())
                    for n in range(burst):
                        if k < 0:
                            drawn[n] = _row(entries, drawn[n], states, count)
                        else:
                            other = _neighbour(
                                geometry, k, place, offsets, entries[drawn[n], PAYLOAD + 1]
                            )
                            drawn[n] = (
                                -1
                                if other < 0
                                else entries[drawn[n], PAYLOAD] + states[other] * count
                            )
                    for n in range(burst):
                        row = drawn[n]
                        if (
                            row >= 0
                            and rng.random() * (1 + gain) < 1 + gain * tables[row + states[j]]
                        ):
                            for v in range(count):
                                weights[v] *= 1 + gain * tables[np.uint64(row + v)]
                            growth *= 1 + gain
                            if growth > 1e100:
                                weights /= weights.max()
                                growth = 1.0

            total = 0.0
            for v in range(count):
                total += weights[v]
                weights[v] = total
            target, state = rng.random() * total, 0
            for v in range(count - 1):
                state += weights[v] <= target
            states[j] = state
    return reads
