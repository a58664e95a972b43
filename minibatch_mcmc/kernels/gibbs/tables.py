"""Factors of discrete variables as tables, turned so that each variable finds its own."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from minibatch_mcmc.arrays import Array
from minibatch_mcmc.errors import CannotMinibatch
from minibatch_mcmc.model.domains import Domains
from minibatch_mcmc.model.validation import InvalidModel
from minibatch_mcmc.numerics.arrays import without_repeats
from minibatch_mcmc.targets.factors.expansion import Factors

_MOST_CELLS = 2**26
_AS_GOOD_AS_FORBIDDEN = 1e12  # a cell this far below its table's best would drown the other factors
IMPOSSIBLE = -1e4  # stands for minus infinity: its exponential is 0, and it can be subtracted


class Tabulated(NamedTuple):
    """Factor `e` is `weights[e] * tables[kinds[e]]` at the states of `variables[:][e]`."""

    variables: list[Array]
    weights: Array
    kinds: Array
    tables: Array

    def take(self, chosen: Array | slice) -> Tabulated:
        variables = [owners[chosen] for owners in self.variables]
        return Tabulated(variables, self.weights[chosen], self.kinds[chosen], self.tables)


def tabulate(factors: Factors, domains: Domains) -> Tabulated:
    """Factors with the same numbers share a table. A forbidden cell is minus infinity."""
    formula, weights, arity = factors.formula, factors.weights, len(factors.formula.variables)
    ends = [
        without_repeats(x[v]) for v in formula.variables for x in (domains.lowest, domains.highest)
    ]
    columns, first = [*ends, *formula.columns], np.zeros(1, int)
    kinds: Array = np.zeros(len(weights), np.int32)
    if varied := [column for column in columns if len(column) > 1]:
        keys = np.ascontiguousarray(np.stack(varied, 1)).view(f"V{8 * len(varied)}").ravel()
        _, first, kinds = np.unique(keys, return_index=True, return_inverse=True)
    shape = (len(first), *[domains.states] * arity)
    if np.prod(shape, dtype=float) > _MOST_CELLS:
        raise CannotMinibatch(f"its tables would have over {_MOST_CELLS:,} cells")
    columns = [(x[first] if len(x) > 1 else x).reshape(-1, *[1] * arity) for x in columns]
    states = np.indices(shape[1:], sparse=True)
    values = [np.minimum(columns[2 * a] + states[a], columns[2 * a + 1]) for a in range(arity)]
    tables = np.broadcast_to(formula.evaluate(values, columns[2 * arity :]), shape)
    if not np.ptp(tables) * np.abs(weights).max() < _AS_GOOD_AS_FORBIDDEN:
        # Which cells are forbidden depends on the weight, so it goes in first.
        pairs, kinds = np.unique(kinds + 1j * weights, return_inverse=True)
        tables = tables[pairs.real.astype(int)] * pairs.imag.reshape(-1, *[1] * arity)
        best = tables.max(tuple(range(1, arity + 1)), keepdims=True)
        tables = np.where(best == -np.inf, best, tables - best)
        tables[tables < -_AS_GOOD_AS_FORBIDDEN] = -np.inf
        weights = np.where(np.isfinite(weights), 1.0, np.nan)
    if not ((tables < np.inf).all() and np.isfinite(weights).all()):
        raise InvalidModel(
            f"At site '{factors.site}', some state has a log density of NaN or infinity, "
            "or takes an index out of range."
        )
    return _merged(Tabulated(formula.variables, weights, kinds, tables), len(domains.lowest))


def _merged(group: Tabulated, size: int) -> Tabulated:
    """A symmetric matrix lists each pair twice."""
    if (
        group.tables.shape[0] > 1
        or len(group.variables) != 2
        or (group.tables[0] != group.tables[0].T).any()
    ):
        return group
    pairs = np.minimum(*group.variables), np.maximum(*group.variables)
    matrix = sparse.csr_array((group.weights, pairs), shape=(size, size)).tocoo()
    return Tabulated(list(matrix.coords), matrix.data, np.zeros(matrix.nnz, np.int32), group.tables)


def interactions(tables: Array) -> tuple[Array, list[Array]]:
    """Split tables into what depends on several variables, and a field for each variable."""
    axes, effects = range(1, tables.ndim), []
    for axis in axes:
        effect = tables.mean(tuple(other for other in axes if other != axis), keepdims=True)
        tables = tables - effect
        effects.append(effect.reshape(len(tables), -1))
    return tables, effects


def add_fields(fields: Array, owners: Array, group: Tabulated) -> None:
    """Add factors whose tables have one axis to the rows of their `owners`."""
    shape = len(fields), len(group.tables)
    fields += sparse.coo_array((group.weights, (owners, group.kinds)), shape) @ group.tables


class Turned:
    """Collects, for each variable of each factor, a table with that variable's states last.

    A table's rows start at 0 and its largest cell is 1, since whatever depends only on the other
    variables cancels in an update. An entry's payload is its table's place, then those variables.
    """

    def __init__(self, domains: Domains) -> None:
        self._states = domains.states
        is_state = np.arange(self._states) <= (domains.highest - domains.lowest)[:, None]
        self.fields = np.where(is_state, 0.0, -np.inf)
        self._tables: list[Array] = [np.zeros(0)]
        self._entries: list[tuple[Array, Array, list[Array]]] = []

    def add(self, group: Tabulated) -> None:
        for slot, owners in enumerate(group.variables):
            # A variable may stand in a factor more than once. It is then handled at its first slot.
            pattern = sum(
                (other == owners).astype(np.uint8) << a for a, other in enumerate(group.variables)
            )
            for own in np.flatnonzero(np.bincount(pattern)):
                if own % (1 << slot) == 0:
                    chosen = np.equal(pattern, own)
                    self._add_turned(group, slice(None) if chosen.all() else chosen, int(own), slot)

    def place(self, tables: Array, kinds: Array, weights: Array) -> tuple[Array, Array]:
        """Store (kinds, rows, states) tables for both signs. Gives each factor's place and range."""
        is_negative = weights < 0
        signed = np.concatenate([tables, -tables]) if is_negative.any() else tables
        signed = signed - signed.min(-1, keepdims=True)
        peaks, start = signed.max((1, 2)), sum(map(len, self._tables))
        if start + signed.size > 4 * _MOST_CELLS:
            raise CannotMinibatch(f"the tables would have over {4 * _MOST_CELLS:,} cells")
        self._tables.append((signed / np.maximum(peaks, 1e-300)[:, None, None]).ravel())
        kinds = kinds + len(tables) * is_negative
        return (start + kinds * signed[0].size).astype(np.int32), np.abs(weights) * peaks[kinds]

    def add_entries(self, owners: Array, ranges: Array, payload: list[Array]) -> None:
        kept = slice(None) if ranges.all() else ranges > 0
        self._entries.append((owners[kept], ranges[kept], [column[kept] for column in payload]))

    def finish(self) -> tuple[Array, Array, Array, Array]:
        """The tables, and the entries' owners, ranges and payloads. A missing variable is -1."""
        width = max((len(payload) for _, _, payload in self._entries), default=2)
        payloads, at = np.full((sum(len(x[0]) for x in self._entries), width), -1, np.int32), 0
        for owners, _, payload in self._entries:
            for column, values in enumerate(payload):
                payloads[at : at + len(owners), column] = values
            at += len(owners)
        owners, ranges = _joined(x[0] for x in self._entries), _joined(x[1] for x in self._entries)
        return np.concatenate(self._tables), owners.astype(np.int32), ranges.astype(float), payloads

    def _add_turned(self, group: Tabulated, chosen: Array | slice, own: int, slot: int) -> None:
        arity = len(group.variables)
        others = [a for a in range(arity) if not own >> a & 1]
        axes = [arity + 1 if own >> a & 1 else a + 1 for a in range(arity)]
        tables = np.einsum(group.tables, [0, *axes], [0, *(a + 1 for a in others), arity + 1])
        group = group.take(chosen)
        if not others:
            add_fields(self.fields, group.variables[slot], group._replace(tables=tables))
            return
        tables = tables.reshape(len(tables), -1, self._states)
        places, ranges = self.place(tables, group.kinds, group.weights)
        payload = [places, *(group.variables[a] for a in others)]
        self.add_entries(group.variables[slot], ranges, payload)


def _joined(parts: Iterable[Array]) -> Array:
    return np.concatenate([np.zeros(0, np.int32), *parts])
