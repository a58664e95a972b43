"""Draw a block of strongly coupled variables from its exact conditional, by variable elimination.

Order the block's variables. The bucket of variable v holds each factor in which v is the block's
first variable, and its separator S is the later variables that the bucket mentions. Going forwards,

    m_v(S) = log of the sum over v of exp(the bucket's factors and messages),

and this message joins the bucket of the first variable of S. By induction, exp(bucket of v) is then
proportional to the law of v given all later variables, with the earlier ones summed out. Drawing
backwards therefore gives the block's joint law given the rest, so the move is a Gibbs update. It
costs the number of joint states of v and S, which is small for chains, trees and small groups.
"""

import heapq
import math
from collections.abc import Iterator

import numpy as np
from scipy import sparse

from minibatch_mcmc.arrays import Array
from minibatch_mcmc.kernels.gibbs.factor_list import FactorList
from minibatch_mcmc.numerics.compiling import compiled

# A block is a connected set under couplings of at least the first of these that keeps it cheap.
_LEVELS = 0.5, 2.0, 8.0, 1000.0
_CELLS_PER_BLOCK, _CELLS_PER_VARIABLE = 2**14, 64  # joint states that elimination may go through
_WIDEST = 14  # variables in a separator; more bits than this have too many joint states
_FREE_READS, _READS_PER_VARIABLE = 2**16, 256  # a move that would read more skips blocks at random

Elimination = list[tuple[int, list[int]]]  # variables in order, each with its separator


def choose_blocks(
    couplings: sparse.csr_array, is_held: Array, counts: Array, most: int
) -> Iterator[Elimination]:
    """Blocks around the variables that are held. At each level, at most `most` are examined."""
    is_open, failed = is_held.copy(), set()
    for level in _LEVELS:
        _, labels = sparse.csgraph.connected_components(couplings >= level, directed=False)
        sizes, by_label = np.bincount(labels), np.argsort(labels, kind="stable")
        wanted = np.unique(labels[is_open & (sizes[labels] > 1)])
        wanted, ends = wanted[np.argsort(sizes[wanted], kind="stable")], np.cumsum(sizes)
        for label in wanted[np.cumsum(sizes[wanted]) <= most]:
            members = by_label[ends[label] - sizes[label] : ends[label]]
            if (members[0], len(members)) in failed:
                continue
            if order := _eliminated(couplings, members, labels, counts):
                is_open[members] = False
                yield order
            else:
                failed.add((members[0], len(members)))


def _eliminated(
    couplings: sparse.csr_array, members: Array, labels: Array, counts: Array
) -> Elimination:
    """The variable with the fewest neighbours goes first. Empty if that costs too much."""
    neighbours, edges = {}, 0
    for j in members.tolist():
        row = couplings.indices[couplings.indptr[j] : couplings.indptr[j + 1]]
        neighbours[j] = set(row[labels[row] == labels[j]].tolist()) - {j}
        if (edges := edges + len(neighbours[j])) > 2 * _WIDEST * len(members):
            return []
    per_variable = max(_CELLS_PER_VARIABLE, 2 * int(counts[members].max()) ** 2)
    cells_left, order = _CELLS_PER_BLOCK + per_variable * len(members), []
    queue = sorted((len(others), j) for j, others in neighbours.items())
    while queue:
        degree, j = heapq.heappop(queue)
        if j in neighbours and degree == len(neighbours[j]):
            separator = neighbours.pop(j)
            cells_left -= math.prod(int(counts[k]) for k in (j, *separator))
            if cells_left < 0 or degree > _WIDEST:
                return []
            order.append((j, sorted(separator)))
            for k in separator:
                neighbours[k] |= separator
                neighbours[k] -= {j, k}
                heapq.heappush(queue, (len(neighbours[k]), k))
    return order


class BlockMove:
    def __init__(
        self, counts: Array, fields: Array, factors: FactorList, blocks: list[Elimination]
    ) -> None:
        order = np.array([j for block in blocks for j, _ in block])
        separators = [separator for block in blocks for _, separator in block]
        lengths = [len(block) for block in blocks]
        # The extra last entry serves the -1 that fills up a scope.
        position, block_of = np.full((2, len(counts) + 1), -1)
        position[order] = np.arange(len(order))
        block_of[order] = np.repeat(np.arange(len(blocks)), lengths)
        cells = np.array([counts[separator].prod() for separator in separators])
        receivers = np.array([position[x].min() if x else len(order) for x in separators])
        keys, rows = _buckets(factors.scopes, position, block_of)
        bucket_starts, by_bucket = _grouped(keys, 2 * len(order))
        outer, inner = np.diff(bucket_starts).reshape(-1, 2).T
        work = int(counts[order] @ (outer + (cells + 1) * (inner + 1)))
        self._chance = min((_FREE_READS + _READS_PER_VARIABLE * len(counts)) / work, 1.0)
        self._reads = round(self._chance * len(rows))
        self._arguments = (
            counts,
            fields[order],
            np.cumsum([0, *lengths]),
            order,
            (np.cumsum([0, *map(len, separators)]), np.array([j for x in separators for j in x])),
            np.cumsum([0, *cells]),
            _grouped(receivers, len(order) + 1),
            bucket_starts,
            tuple(factors.take(rows[by_bucket])),
        )

    def __call__(self, states: Array, rng: np.random.Generator) -> int:
        """Changes `states` in place, and gives the factors read."""
        _draw_blocks(states, self._chance, rng, *self._arguments)
        return self._reads


def _grouped(keys: Array, count: int) -> tuple[Array, Array]:
    """Where each key's items start, and the items in the order of their keys."""
    return np.append(0, np.bincount(keys, minlength=count).cumsum()), keys.argsort(kind="stable")


def _buckets(scopes: Array, position: Array, block_of: Array) -> tuple[Array, Array]:
    """A key and a factor for each block that the factor touches.

    The key is twice its bucket's position, plus 1 if it has further variables in that block.
    """
    keys, rows = [], []
    for slot, own in enumerate(scopes.T):
        touching = np.flatnonzero(block_of[own] >= 0)
        scope, own = scopes[touching], own[touching, None]
        is_fellow = (block_of[scope] == block_of[own]) & (scope != own)
        is_first = ~(is_fellow & (position[scope] < position[own])).any(1)
        is_first &= (scope[:, :slot] != own).all(1)
        keys.append((2 * position[own[:, 0]] + is_fellow.any(1))[is_first])
        rows.append(touching[is_first])
    return np.concatenate(keys), np.concatenate(rows)


@compiled()
def _sum_of(factors: tuple[Array, ...], first: int, end: int, states: Array, count: int) -> float:
    (scopes, places, weights, tables), total = factors, 0.0
    for e in range(first, end):
        cell = 0
        for slot in range(scopes.shape[1]):
            if scopes[e, slot] >= 0:
                cell = cell * count + states[scopes[e, slot]]
        total += weights[e] * tables[places[e] + cell]
    return total


@compiled(nogil=True)
def _draw_blocks(
    states: Array,
    chance: float,
    rng: np.random.Generator,
    counts: Array,
    fields: Array,
    block_starts: Array,
    order: Array,
    separators: tuple[Array, Array],
    message_starts: Array,
    senders: tuple[Array, Array],
    bucket_starts: Array,
    factors: tuple[Array, ...],
) -> None:
    count, own, messages = fields.shape[1], fields.copy(), np.empty(message_starts[-1])
    (separator_starts, separated), (sender_starts, sent_by) = separators, senders
    sums = np.empty(count)

    def bucket(at: int) -> float:
        """Leaves the running sums of its states' weights in `sums`, and gives their log scale."""
        j, peak, total = order[at], -math.inf, 0.0
        for state in range(counts[j]):
            states[j] = state
            first, end = bucket_starts[2 * at + 1], bucket_starts[2 * at + 2]
            sums[state] = own[at, state] + _sum_of(factors, first, end, states, count)
            for sender in sent_by[sender_starts[at] : sender_starts[at + 1]]:
                cell = 0
                for k in range(separator_starts[sender], separator_starts[sender + 1]):
                    cell = cell * counts[separated[k]] + states[separated[k]]
                sums[state] += messages[message_starts[sender] + cell]
            peak = max(peak, sums[state])
        for state in range(counts[j]):
            total += math.exp(sums[state] - peak)
            sums[state] = total
        return peak

    for block in range(len(block_starts) - 1):
        if rng.random() >= chance:
            continue
        for at in range(block_starts[block], block_starts[block + 1]):
            j = order[at]
            for state in range(counts[j]):
                states[j] = state
                first, end = bucket_starts[2 * at], bucket_starts[2 * at + 1]
                own[at, state] += _sum_of(factors, first, end, states, count)
            for cell in range(message_starts[at + 1] - message_starts[at]):
                left = cell
                for k in range(separator_starts[at + 1] - 1, separator_starts[at] - 1, -1):
                    left, states[separated[k]] = divmod(left, counts[separated[k]])
                peak = bucket(at)
                messages[message_starts[at] + cell] = peak + math.log(sums[counts[j] - 1])
        for at in range(block_starts[block + 1] - 1, block_starts[block] - 1, -1):
            j = order[at]
            bucket(at)
            target, states[j] = rng.random() * sums[counts[j] - 1], 0
            for state in range(counts[j] - 1):
                states[j] += sums[state] <= target
