"""A Swendsen-Wang move for any discrete factors: bond variables, and relabel each cluster as one.

Pair up the labels at random. Each variable then either keeps its state or takes that state's
partner, which leaves a field of bits. This choice is the same from every state of that field.

Bonds. Let g(s) be a factor's log weight at the bits s of its variables, and s' the complement of s.
Choose a pair (t, t') and a J >= 0 from g alone, so that g(s) = r(s) + J [s is t or t']. Then

    exp g(s) = exp r(s) * (1 + (exp J - 1) [s is t or t']),

so a bond that is drawn with probability 1 - exp(-J) if s is t or t', and never otherwise, has the
joint weight exp r(s) without it, and (exp J - 1) exp r(s) [s is t or t'] with it. Given the bonds,
bonded variables flip together, and each cluster takes a Gibbs update under the sum of the r.

Weak factors. Write one as M T(x) with 0 <= T <= 1. As exp(M T) is the sum over n of (M T)^n / n!,
draw n from Poisson(M T(x)), and use the factor n log T in its place. Most n are 0, and all are drawn
together by thinning, at a cost of the sum of the M (Fukui and Todo's method for long-range ties).
"""

import math
from collections.abc import Sequence

import numpy as np

from minibatch_mcmc.arrays import Array
from minibatch_mcmc.kernels.gibbs.alignment import aligned_labels
from minibatch_mcmc.kernels.gibbs.factor_list import FactorList
from minibatch_mcmc.kernels.gibbs.lattices import Lattice
from minibatch_mcmc.kernels.gibbs.tables import IMPOSSIBLE, Tabulated, add_fields, interactions
from minibatch_mcmc.numerics.alias import AliasTable
from minibatch_mcmc.numerics.compiling import compiled

WEAK = 0.25  # a factor with a smaller range is cheaper to draw than to read
_FEWEST_DRAWN = 500  # reading fewer weak factors than this costs less than setting up a draw
# How J is chosen. The first rule bonds a pair wherever a joint flip beats both single flips, which
# suits a one-sided constraint. The second takes the pair's whole Ising coupling, which suits a tie
# that is written as a product and offset by fields.
NO_BONDS, BY_MARGIN, BY_COUPLING = range(3)
_LARGEST_EXPONENT = 700.0  # `exp` overflows from 710


class ClusterMove:
    """`lattices` are the couplings that are too many to list, and so are all drawn."""

    def __init__(
        self, counts: Array, fields: Array, groups: Sequence[Tabulated], lattices: Sequence[Lattice]
    ) -> None:
        self._counts, self._fields, self._lattices = counts, fields.copy(), lattices
        self._labels, read, drawn = aligned_labels(counts, groups), [], []
        self._states = None if self._labels is None else self._labels.argsort(1).astype(np.uint8)
        for group in groups:
            joint, effects = interactions(group.tables)
            is_weak = np.abs(group.weights) * _ranges(joint)[group.kinds] < WEAK
            is_weak &= is_weak.sum() >= _FEWEST_DRAWN
            read.append(group.take(~is_weak))
            if is_weak.any():
                weak = group.take(is_weak)
                drawn.append(_as_logarithms(weak._replace(tables=joint)))
                for owners, effect in zip(weak.variables, effects, strict=True):
                    add_fields(self._fields, owners, weak._replace(tables=effect))
        for lattice in lattices:  # a row for each offset, with the lattice's number for its scope
            rows = np.zeros(len(lattice.weights), np.int32)
            pairs = Tabulated([rows, rows], lattice.weights, rows, lattice.table[None])
            drawn.append(_as_logarithms(pairs))
        self._factors = FactorList.of([*read, *drawn])
        self._read = sum(len(group.weights) for group in read)
        rates = self._factors.weights[self._read :].copy()
        self._firsts = len(rates) - np.cumsum([len(x.weights) for x in lattices[::-1]])[::-1]
        for lattice, first in zip(lattices, self._firsts, strict=True):
            # Each pair of sites is reached from both of its ends.
            rates[first : first + len(lattice.weights)] *= math.prod(lattice.shape) / 2
        self._rates = AliasTable(rates) if rates.any() else None

    def __call__(self, states: Array, rng: np.random.Generator) -> int:
        """Changes `states` in place, and gives the factors read."""
        factors, reads = self._factors.take(slice(self._read)), self._read
        if self._rates:
            rows = self._rates.draw(rng, (rng.poisson(self._rates.total),))
            drawn, reads = self._kept(rows, states, rng), reads + len(rows)
            parts = map(np.concatenate, zip(factors[:3], drawn[:3], strict=True))
            factors = FactorList(*parts, factors.tables)  # type: ignore[call-arg]
        rule = BY_MARGIN if rng.random() < 0.5 else BY_COUPLING
        relabel_clusters(states, self._partners(states, rng), self._fields, rule, rng, *factors)
        return reads

    def _partners(self, states: Array, rng: np.random.Generator) -> Array:
        if self._labels is None or self._states is None:
            return partners_of(states, self._counts, rng)
        rows, partners = np.flatnonzero(self._counts > 1), states.copy()
        labels = partners_of(self._labels[rows, states[rows]], self._counts[rows], rng)
        partners[rows] = self._states[rows, labels]
        return partners

    def _kept(self, rows: Array, states: Array, rng: np.random.Generator) -> FactorList:
        drawn = self._factors.take(self._read + rows)._replace(weights=np.ones(len(rows)))
        exists = np.ones(len(rows), bool)
        for lattice, first in zip(self._lattices, self._firsts, strict=True):
            own = np.flatnonzero((rows >= first) & (rows < first + len(lattice.weights)))
            sites = rng.integers(math.prod(lattice.shape), size=len(own))
            others, exists[own] = lattice.neighbours(sites, rows[own] - first)
            drawn.scopes[own, :2] = lattice.first + np.stack([sites, others], 1)
        chances = np.exp(drawn.values(states, self._fields.shape[1]))
        return drawn.take(exists & (rng.random(len(rows)) < chances))


def _ranges(tables: Array) -> Array:
    return np.ptp(tables.reshape(len(tables), -1), axis=1)


def _as_logarithms(group: Tabulated) -> Tabulated:
    """The same factors up to constants, with M for the weights and log T for the tables."""
    signed = np.concatenate([group.tables, -group.tables])
    flat, ranges = signed.reshape(len(signed), -1), _ranges(signed)
    shares = (flat - flat.min(1, keepdims=True)) / np.maximum(ranges, 1e-300)[:, None]
    with np.errstate(divide="ignore"):
        tables = np.maximum(np.log(shares), IMPOSSIBLE).reshape(signed.shape)
    kinds = group.kinds + len(group.tables) * (group.weights < 0)
    return Tabulated(group.variables, np.abs(group.weights) * ranges[kinds], kinds, tables)


@compiled()
def partners_of(states: Array, counts: Array, rng: np.random.Generator) -> Array:
    """Labels that are adjacent in one random order are partners, among those that a variable has."""
    count = counts.max()
    order, result = np.arange(count), states.copy()
    for at in range(count):
        other = at + int(rng.random() * (count - at))
        order[at], order[other] = order[other], order[at]
    partners = np.full((count + 1, count), -1)
    for j in range(len(states)):
        if counts[j] > 1:
            row = partners[counts[j]]
            if row[0] < 0:
                waiting = -1
                for at in range(count):
                    label = int(order[at])
                    if label < counts[j] and waiting < 0:
                        row[label], waiting = label, label
                    elif label < counts[j]:
                        row[label], row[waiting], waiting = waiting, label, -1
            result[j] = row[states[j]]
    return result


@compiled(inline="always")
def _root(parents: Array, j: int) -> int:
    while parents[j] != j:
        parents[j] = parents[parents[j]]
        j = parents[j]
    return j


@compiled()
def _bond(logs: Array, rule: int) -> tuple[int, float]:
    """The lesser of t and t', and J. `logs` holds g, with a variable's bit set if it flips."""
    full = len(logs) - 1
    if rule == BY_COUPLING and full == 3:
        coupling = (logs[0] + logs[3] - logs[1] - logs[2]) / 2
        return int(coupling < 0), abs(coupling)
    if rule == NO_BONDS or full == 1:
        return 0, 0.0
    best, rest = 0, -math.inf
    for bits in range(1, len(logs) // 2):
        if min(logs[bits], logs[full - bits]) > min(logs[best], logs[full - best]):
            best = bits
    for bits in range(len(logs)):
        if bits != best and bits != full - best:
            rest = max(rest, logs[bits])
    return best, max(min(logs[best], logs[full - best]) - rest, 0.0)


@compiled(nogil=True)
def relabel_clusters(
    states: Array,
    partners: Array,
    fields: Array,
    rule: int,
    rng: np.random.Generator,
    scopes: Array,
    places: Array,
    weights: Array,
    tables: Array,
) -> None:
    size, count = fields.shape
    parents = np.arange(size)
    arities, starts = np.zeros(len(scopes), np.int64), np.zeros(len(scopes) + 1, np.int64)
    for e in range(len(scopes)):
        for j in scopes[e]:
            arities[e] += j >= 0
        starts[e + 1] = starts[e] + (1 << arities[e])
    rests = np.empty(starts[-1])  # r
    for e in range(len(scopes)):
        logs = rests[starts[e] : starts[e + 1]]
        for bits in range(len(logs)):
            cell = 0
            for slot in range(arities[e]):
                j = scopes[e, slot]
                cell = cell * count + (partners[j] if bits >> slot & 1 else states[j])
            logs[bits] = weights[e] * tables[places[e] + cell]
        best, strength = _bond(logs, rule)
        logs[best] -= strength
        logs[len(logs) - 1 - best] -= strength
        if best == 0 and strength > 0 and rng.standard_exponential() < strength:
            for slot in range(1, arities[e]):
                parents[_root(parents, scopes[e, slot])] = _root(parents, scopes[e, 0])

    gains = np.zeros(size)
    for j in range(size):
        parents[j] = _root(parents, j)
        if partners[j] != states[j]:
            gains[parents[j]] += fields[j, partners[j]] - fields[j, states[j]]
    # Each cluster's factors, as a linked list of (next, factor, the bits that the cluster flips).
    heads, links, used = np.full(size, -1), np.empty((arities.sum(), 3), np.int64), 0
    for e in range(len(scopes)):
        for slot in range(arities[e]):
            root, bits = parents[scopes[e, slot]], 0
            for other in range(arities[e]):
                bits |= int(parents[scopes[e, other]] == root) << other
            if bits % (1 << slot) == 0:
                links[used, 0], links[used, 1], links[used, 2] = heads[root], e, bits
                heads[root], used = used, used + 1

    flipped, flips = np.zeros(len(scopes), np.int64), np.zeros(size, np.bool_)
    for root in range(size):
        if parents[root] != root:
            continue
        gain, link = gains[root], heads[root]
        while link >= 0:
            e = links[link, 1]
            gain += rests[starts[e] + (flipped[e] ^ links[link, 2])] - rests[starts[e] + flipped[e]]
            link = links[link, 0]
        flips[root], link = (
            rng.random() * (1 + math.exp(min(-gain, _LARGEST_EXPONENT))) < 1,
            heads[root],
        )
        while flips[root] and link >= 0:
            flipped[links[link, 1]] ^= links[link, 2]
            link = links[link, 0]
    for j in range(size):
        if flips[parents[j]]:
            states[j] = partners[j]
