"""The compiled sweep over bounded continuous variables. Factors are evaluated by generated code.

docs/derivations.md proves that the update is exact.
"""

import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numba
import numpy as np

from minibatch_mcmc.arrays import Array
from minibatch_mcmc.errors import BoundViolation
from minibatch_mcmc.graph.expression import named
from minibatch_mcmc.kernels.gibbs.incidence import PAYLOAD, build_incidence, draw_count, draw_entry
from minibatch_mcmc.kernels.gibbs.slice import slice_move
from minibatch_mcmc.kernels.gibbs.sweep import BROKEN, Sweep
from minibatch_mcmc.model.domains import Domains
from minibatch_mcmc.targets.factors.expansion import Factors

_WEIGHT, _LOW, _RANGE, _COLUMNS = range(
    4
)  # of a factor's numbers; its places are its formula, then its variables
_slice_move = numba.njit(slice_move)
_AUDIT_SHARE = 0.1  # of the factors read, that go to checking every factor's range
_CELLS = {1: 8, 2: 3}  # along each variable, by their number, so that a box has fewer than ten
# Rounding that a bound may show, for its range and its lower end.
_SLACK, _SLACK_OF_LOW = 1e-6, 1e-9


class ContinuousSweep(Sweep):
    def __init__(
        self,
        domains: Domains,
        groups: Sequence[Factors],
        bounds: Mapping[str, Any],
        rate: float | None,
    ) -> None:
        self._domains, self._groups = domains, groups
        self._ends = np.cumsum([0, *(len(group.weights) for group in groups)])
        places = np.full(
            (self._ends[-1], 1 + max([0, *(len(g.formula.variables) for g in groups)])),
            -1,
            np.int32,
        )
        numbers = np.zeros(
            (self._ends[-1], _COLUMNS + max([0, *(len(g.formula.columns) for g in groups)]))
        )
        for number, group in enumerate(groups):
            rows = slice(*self._ends[number : number + 2])
            given = [end[group.terms] for end in bounds.get(group.site, ())]
            low, high = given or derived_bounds(group, domains)
            size = np.nan_to_num(high - low, nan=np.inf, posinf=np.inf)
            for at, values in enumerate([number, *group.formula.variables]):
                places[rows, at] = values
            for at, values in enumerate([group.weights, low, size, *group.formula.columns]):
                numbers[rows, at] = values
        variables = np.sort(places[:, 1:])
        is_first = (variables >= 0) & (np.diff(variables, axis=1, prepend=-1) != 0)
        factor, slot = np.nonzero(is_first)
        # A user's range of zero cannot be drawn, so it is read always, and checked.
        ranges = np.where(numbers[factor, _RANGE] > 0, numbers[factor, _RANGE], np.inf)
        payload = factor.astype(np.int32)[:, None]
        self._incidence = build_incidence(
            len(domains.lowest), variables[factor, slot], ranges, payload, rate
        )
        self.is_minibatch = bool(self._incidence.totals.any())
        self._unbounded = np.flatnonzero(numbers[:, _RANGE] == np.inf)
        self._data = (
            places,
            numbers,
            np.concatenate([np.zeros(1), *(g.formula.tables for g in groups)]),
        )
        self._sweep, self._first_violation, self._are_finite = _compiled(_source(groups))

    def __call__(self, values: Array, sweeps: int, rng: np.random.Generator) -> tuple[Array, int]:
        domains, values, broken = self._domains, values.astype(float), np.full(2, -1.0)
        free, ends = np.flatnonzero(domains.is_free), (domains.lowest, domains.highest)
        reads = self._sweep(values, free, *ends, sweeps, rng, broken, self._data, *self._incidence)
        # A factor whose range is far too small is seldom drawn, so all are checked now and then.
        if rng.random() * len(self._data[0]) < _AUDIT_SHARE * reads:
            self._first_violation(values, broken, self._data)
        self._report(broken)
        return values, reads

    def allows(self, values: Array) -> bool:
        factors = self._unbounded
        return not len(factors) or self._are_finite(factors, values.astype(float), self._data)

    def check_every_factor(self, values: Array) -> None:
        self._first_violation(values, broken := np.full(2, -1.0), self._data)
        self._report(broken)

    def _report(self, broken: Array) -> None:
        if (factor := int(broken[0])) >= 0:
            number = int(np.searchsorted(self._ends, factor, "right")) - 1
            group, (low, size) = self._groups[number], self._data[1][factor, _LOW:_COLUMNS]
            raise BoundViolation(
                f"At site '{group.site}', term {group.terms[factor - self._ends[number]]} "
                f"is {broken[1]:.6g}, "
                f"outside its bounds of {low:.6g} and {low + size:.6g}. The draws would be wrong."
            )


def derived_bounds(group: Factors, domains: Domains) -> tuple[Array, Array]:
    """Interval arithmetic on a few cells of the variables' box, which is tighter than on the whole."""
    variables = group.formula.variables
    cuts = np.linspace(0, 1, 1 + _CELLS.get(len(variables), 1))
    ends = [(domains.lowest[v], domains.highest[v] - domains.lowest[v]) for v in variables]
    low, high = np.full(len(group.weights), np.inf), np.full(len(group.weights), -np.inf)
    for cell in itertools.product(itertools.pairwise(cuts), repeat=len(variables)):
        box = [
            (start + a * width, start + b * width)
            for (start, width), (a, b) in zip(ends, cell, strict=True)
        ]
        for end in group.formula.interval(box):
            low, high = np.minimum(low, group.weights * end), np.maximum(high, group.weights * end)
    return low, high


def _source(groups: Sequence[Factors]) -> str:
    lines, start = ["def term(e, x, data):", "    places, numbers, every_table = data"], 1
    for number, formula in enumerate(group.formula for group in groups):
        body = [
            f"{name} = {source}"
            for name, source in named(
                [f"x[places[e, {at + 1}]]" for at in range(len(formula.variables))],
                [f"numbers[e, {at + _COLUMNS}]" for at in range(len(formula.columns))],
            ).items()
        ]
        body += [f"tables = every_table[{start}:{start + len(formula.tables)}]"] * bool(
            len(formula.tables)
        )
        body += formula.expression.source()
        body += [f"return numbers[e, {_WEIGHT}] * {formula.expression.result}"]
        lines += [f"    if places[e, 0] == {number}:", *(f"        {line}" for line in body)]
        start += len(formula.tables)
    return "\n".join([*lines, "    return 0.0"])


@functools.lru_cache(16)
def _compiled(source: str) -> tuple[Any, Any, Any]:
    scope: dict[str, Any] = {
        "np": np,
        "pick": numba.njit(lambda condition, a, b: a if condition else b),
        "within": numba.njit(lambda place, size: min(max(int(place), 0), size - 1)),
    }
    exec(source, scope)
    term = numba.njit(error_model="numpy", inline="always")(scope["term"])

    @numba.njit(error_model="numpy")
    def checked(e: int, x: Array, broken: Array, data: Any) -> float:
        value, low, size = term(e, x, data), data[1][e, _LOW], data[1][e, _RANGE]
        rounding = _SLACK * size + _SLACK_OF_LOW * abs(low)
        if (
            size < math.inf
            and not low - rounding <= value <= low + size + rounding
            and broken[0] < 0
        ):
            broken[0], broken[1] = e, value
        return value

    @numba.njit(error_model="numpy")
    def share(e: int, x: Array, broken: Array, data: Any) -> float:
        return min(
            max((checked(e, x, broken, data) - data[1][e, _LOW]) / data[1][e, _RANGE], 0.0), 1.0
        )

    @numba.njit(error_model="numpy")
    def log_density(value: float, arguments: Any) -> float:
        j, x, always, kept, gain, broken, data = arguments
        x[j], total = value, 0.0
        for e in always:
            part = checked(e, x, broken, data)
            total += part if part > BROKEN else BROKEN
        for e in kept:
            total += math.log1p(gain * share(e, x, broken, data))
        return total

    @numba.njit(error_model="numpy")
    def sweep(  # type: ignore[no-untyped-def]
        x,
        free,
        lowest,
        highest,
        sweeps,
        rng,
        broken,
        data,
        starts,
        splits,
        entries,
        _,
        totals,
        rates,
    ):
        reads = 0
        for step in range(sweeps * len(free)):
            j = free[step % len(free)]
            gain = totals[j] / rates[j] if totals[j] else 0.0
            kept, count = np.empty(draw_count(rng, rates[j] + totals[j]), np.int32), 0
            for _draw in range(len(kept)):
                e = entries[
                    draw_entry(entries, splits[j], starts[j + 1] - splits[j], rng.random()), PAYLOAD
                ]
                if rng.random() * (1 + gain) < 1 + gain * share(e, x, broken, data):
                    kept[count], count = e, count + 1
            always = entries[starts[j] : splits[j], PAYLOAD]
            arguments = j, x, always, kept[:count], gain, broken, data
            x[j], _count = _slice_move(log_density, arguments, x[j], lowest[j], highest[j], rng)
            reads += len(kept) + len(always)
        return reads

    @numba.njit
    def first_violation(x: Array, broken: Array, data: Any) -> None:
        for e in range(len(data[0])):
            checked(e, x, broken, data)

    @numba.njit(error_model="numpy")
    def are_finite(factors: Array, x: Array, data: Any) -> bool:
        count = 0
        for e in factors:
            count += term(e, x, data) > BROKEN
        return count == len(factors)

    return sweep, first_violation, are_finite
