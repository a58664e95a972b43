"""One formula that many factors share, with the variables and the numbers of each."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from minibatch_mcmc.arrays import Array, without_repeats
from minibatch_mcmc.errors import CannotMinibatch
from minibatch_mcmc.factors.elements import (
    REDUCTIONS,
    Elements,
    placed,
    reduced_from,
    reduced_length,
)
from minibatch_mcmc.factors.operations import BITWISE, OPERATIONS, Interval
from minibatch_mcmc.graph.nodes import Node

LONGEST_UNROLLED, MOST_VARIABLES, _MOST_LINES = 32, 8, 2000
_CASTS = ("convert_element_type", "_to_copy", "stop_gradient")


class Formula:
    """The product of some nodes' elements, as lines over variables `v0...` and columns `c0...`."""

    def __init__(self, elements: Elements, product: Sequence[tuple[Node, Array]]) -> None:
        self._elements = elements
        self.variables: list[Array] = []  # for each `v`, every factor's place in the latents
        self.columns: list[Array] = []  # for each `c`, every factor's number, or one for all
        self.lines: dict[tuple[str, ...], str] = {}  # (operation, *operands) -> its name
        self.tables = np.zeros(0)
        self._seen: dict[tuple[Node, int], tuple[str, Array]] = {}
        self.result = self._fold("mul", [self._read(node, index) for node, index in product])
        self._seen.clear()

    def source(self) -> list[str]:
        return [
            f"{name} = {OPERATIONS[op].source.format(*x)}" for (op, *x), name in self.lines.items()
        ]

    def evaluate(self, variables: Sequence[Array], columns: Sequence[Array]) -> Array:
        """Arrays broadcast. Only this module's own names and templates enter the code that is run."""
        scope = {"np": np, "pick": np.where, "within": _within, "tables": self.tables}
        scope |= _named(variables, columns)
        exec("\n".join(self.source()), scope)
        return np.asarray(scope[self.result])

    def interval(self, variables: Sequence[Interval]) -> Interval:
        """NaN where nothing is known."""
        scope = _named(variables, [(column, column) for column in self.columns])
        for (op, *operands), name in self.lines.items():
            rule = OPERATIONS[op].interval
            scope[name] = rule(*map(scope.get, operands)) if rule else (np.nan, np.nan)
        return scope[self.result]

    def _read(self, node: Node, index: Array) -> str:
        if (node, id(index)) not in self._seen:
            self._seen[node, id(index)] = self._translate(node, index), index  # keeps the id taken
        return self._seen[node, id(index)][0]

    def _translate(self, node: Node, index: Array) -> str:
        elements = self._elements
        if not elements.moves(node):
            return self._column(elements.values(node, index))
        if node in elements.starts:
            return self._variable(index + elements.starts[node])
        if sources := elements.copied_from(node, index):
            result = self._read(*sources[0][:2])
            for source, at, chosen in sources[1:]:
                result = self._line("where", self._column(chosen), self._read(source, at), result)
            return result
        if node.op in REDUCTIONS and reduced_length(node) <= LONGEST_UNROLLED:
            products = (reduced_from(node, index, at) for at in range(reduced_length(node)))
            parts = [self._fold("mul", [self._read(*side) for side in sides]) for sides in products]
            return self._fold(REDUCTIONS[node.op], parts)
        if node.op == "move" and node.inputs[0].kind != "b":
            return self._lookup(node, index)
        return self._elementwise(node, index)

    def _elementwise(self, node: Node, index: Array) -> str:
        op = node.op
        if op not in (*OPERATIONS, *_CASTS, "move", "integer_pow") or (
            op in BITWISE and node.kind != "b"
        ):
            raise CannotMinibatch(f"the operation `{op}` is not a formula of a few variables")
        operands = [self._read(x, placed(index, node.shape, x.shape)) for x in node.inputs]
        if op == "move":  # a choice by a condition
            chosen = self._elements.model.engine.choice_order
            return self._line("where", operands[0], *(operands[at] for at in chosen))
        if op == "integer_pow":
            return self._line("pow", operands[0], self._column(node.params["y"]))
        if op in _CASTS:
            if node.kind == "b":
                return self._line("ne", operands[0], self._column(0))
            return (
                self._line("trunc", *operands)
                if node.kind + node.inputs[0].kind == "if"
                else operands[0]
            )
        if op == "ne" and operands[0] == operands[1]:  # a test for NaN, which would spoil intervals
            return self._column(0)
        result = self._line(op, *operands)
        return self._line("trunc", result) if (op, node.kind) == ("div", "i") else result

    def _lookup(self, node: Node, index: Array) -> str:
        """The place in the table is linear in the indices; serial numbers show its coefficients."""
        elements, source = self._elements, node.inputs[0]
        base, steps = elements.origins(node, {})[0], []
        for position, axes, component in elements.model.engine.index_places(node):
            operand = node.inputs[position]
            if operand.latent:
                at = placed(index, node.shape, operand.shape[: len(axes)], axes)
                at = at if component < 0 else at * operand.shape[-1] + component
                stride = int(elements.origins(node, {position: component})[0][0]) - int(base[0])
                steps.append((self._read(operand, at), max(stride, 0)))
        if not elements.moves(source):
            first = self._column(base[index] + len(self.tables))
            self.tables = np.concatenate([self.tables, elements.value(source).ravel()])
            moves = [self._line("mul", name, self._column(stride)) for name, stride in steps]
            return self._line("lookup", self._fold("add", [first, *moves]))
        if len(steps) > 1 or steps[0][1] != 1 or source.shape[-1] > LONGEST_UNROLLED:
            raise CannotMinibatch("one latent is indexed by another")
        result = self._read(source, base[index])
        for state in range(1, source.shape[-1]):
            is_state = self._line("eq", steps[0][0], self._column(state))
            result = self._line("where", is_state, self._read(source, base[index] + state), result)
        return result

    def _variable(self, places: Array) -> str:
        name = _entry("v", self.variables, places)
        if len(self.variables) > MOST_VARIABLES:
            raise CannotMinibatch(f"a factor has more than {MOST_VARIABLES} variables")
        return name

    def _column(self, values: Any) -> str:
        return _entry("c", self.columns, without_repeats(np.atleast_1d(values).astype(float)))

    def _fold(self, op: str, names: Sequence[str]) -> str:
        return functools.reduce(functools.partial(self._line, op), names)

    def _line(self, op: str, *operands: str) -> str:
        if len(self.lines) > _MOST_LINES:
            raise CannotMinibatch(f"a factor takes more than {_MOST_LINES:,} operations")
        return self.lines.setdefault((op, *operands), f"t{len(self.lines)}")


def _entry(letter: str, known: list[Array], values: Array) -> str:
    for at, other in enumerate(known):
        if np.array_equal(other[:8], values[:8]) and np.array_equal(other, values):
            return f"{letter}{at}"
    known.append(values)
    return f"{letter}{len(known) - 1}"


def _named(variables: Sequence[Any], columns: Sequence[Any]) -> dict[str, Any]:
    return {
        f"{letter}{at}": x
        for letter, part in (("v", variables), ("c", columns))
        for at, x in enumerate(part)
    }


def _within(place: Array, size: int) -> Array:
    return np.clip(place, 0, size - 1).astype(int)
