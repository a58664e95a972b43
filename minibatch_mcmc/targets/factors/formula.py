"""One formula that many factors share, with the variables and the numbers of each."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from minibatch_mcmc.arrays import Array
from minibatch_mcmc.errors import CannotMinibatch
from minibatch_mcmc.graph.nodes import Node
from minibatch_mcmc.numerics.arrays import without_repeats
from minibatch_mcmc.targets.factors.elements import (
    HALVES,
    REDUCTIONS,
    Elements,
    placed,
    reduced_from,
    reduced_length,
)
from minibatch_mcmc.targets.factors.operations import BITWISE, OPERATIONS, Interval

LONGEST_UNROLLED, MOST_VARIABLES, _MOST_LINES = 32, 8, 2000
_CASTS = ("convert_element_type", "_to_copy", "stop_gradient")
_GROWING = ("mul", "pow", "integer_pow", "square", "reduce_prod", "prod")  # can overflow 32 bits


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
        dtype, node = elements.dtype(node), elements.semantics.restated(node)
        if dtype in HALVES:
            raise CannotMinibatch(f"it computes in {dtype}")
        if node.op in REDUCTIONS and 0 < reduced_length(node) <= LONGEST_UNROLLED:
            result = self._reduction(node, index)
        elif node.op == "move":
            return self._lookup(node, index) if 0 in node.detail else self._choice(node, index)
        else:
            result = self._elementwise(node, index)
        return self._as_type(result, node, dtype)

    def _as_type(self, name: str, node: Node, dtype: str) -> str:
        """Every line computes in float64. Make the result what the host's type would hold."""
        if node.kind == "b":  # a sum of truths is their OR
            return self._truth(name) if node.op in ("add", "sum", "contract", *_CASTS) else name
        if node.kind == "f":
            # A whole state can lie on the edge of a comparison, where the last digit decides.
            is_rounded = dtype == "float32" and not self._is_smooth(node)
            return self._line("round_to_float32", name) if is_rounded else name
        if node.op == "div" or (node.op in _CASTS and node.inputs[0].kind == "f"):
            name = self._line("trunc", name)
        if dtype == "int64" or (dtype == "int32" and node.op not in _GROWING):
            return name
        limits = np.iinfo(dtype)
        return self._line("wrap", name, self._column(limits.min), self._column(2.0**limits.bits))

    def _truth(self, name: str) -> str:
        return self._line("ne", name, self._column(0))

    def _operands(self, node: Node, index: Array) -> list[str]:
        return [self._read(x, placed(index, node.shape, x.shape)) for x in node.inputs]

    def _reduction(self, node: Node, index: Array) -> str:
        products = (reduced_from(node, index, at) for at in range(reduced_length(node)))
        parts = [self._fold("mul", [self._read(*side) for side in sides]) for sides in products]
        is_test = node.kind == "b" and node.inputs[0].kind != "b"
        return self._fold(REDUCTIONS[node.op], list(map(self._truth, parts)) if is_test else parts)

    def _choice(self, node: Node, index: Array) -> str:
        if node.inputs[0].kind != "b" or len(node.inputs) != 3:
            raise CannotMinibatch("a latent chooses among more than two arrays")
        operands, chosen = self._operands(node, index), self._elements.model.engine.choice_order
        return self._line("where", operands[0], *(operands[at] for at in chosen))

    def _elementwise(self, node: Node, index: Array) -> str:
        op = node.op
        if op == "integer_pow":
            return self._line("pow", *self._operands(node, index), self._column(node.params["y"]))
        if op in _CASTS:
            return self._operands(node, index)[0]
        if op not in OPERATIONS or OPERATIONS[op].arity != len(node.inputs):
            raise CannotMinibatch(f"the operation `{op}` is not a formula of a few variables")
        operands = self._operands(node, index)
        if op.startswith("logical_"):
            operands = list(map(self._truth, operands))
        elif op in BITWISE and node.kind != "b":
            op = BITWISE[op]
        elif self._is_smooth(node):
            if op == "ne" and operands[0] == operands[1]:  # a test for NaN would spoil intervals
                return self._column(0)
        elif self._is_in_float32(node):  # a Python number, or an integer, takes that type first
            operands = [self._line("round_to_float32", name) for name in operands]
        return self._line(op, *operands)

    def _is_smooth(self, node: Node) -> bool:
        return self._elements.stepped.isdisjoint(node.inputs)

    def _is_in_float32(self, node: Node) -> bool:
        elements = self._elements
        dtypes = {elements.dtype(x) for x in node.inputs if elements.moves(x)}
        return "float32" in dtypes and "float64" not in dtypes

    def _lookup(self, node: Node, index: Array) -> str:
        """The place in the table is linear in the indices, once each has been brought into range."""
        elements, source = self._elements, node.inputs[0]
        places, rule = elements.model.engine.index_places(node), elements.semantics.lookup(node)
        base, steps, inside = elements.origins(node)[0][index], [], []
        for (position, axes, component), axis, last in zip(places, *rule[:2], strict=True):
            operand = node.inputs[position]
            if operand.latent:
                at = placed(index, node.shape, operand.shape[: len(axes)], axes)
                name = self._read(
                    operand, at if component < 0 else at * operand.shape[-1] + component
                )
                zero, length = self._column(0), self._column(last + 1)
                if rule.wraps:
                    wrapped = self._line("add", name, length)
                    name = self._line("where", self._line("lt", name, zero), wrapped, name)
                nearest = self._line("min", self._line("max", name, zero), self._column(last))
                inside.append(self._line("eq", name, nearest))
                steps.append((nearest, math.prod(source.shape[axis + 1 :]), last))
        result = self._entry_at(source, base, steps)
        if rule.fill is None:
            return result
        return self._line("where", self._fold("and", inside), result, self._column(rule.fill))

    def _entry_at(self, table: Node, base: Array, steps: Sequence[tuple[str, int, int]]) -> str:
        """Each step is an index, its stride and its largest value."""
        if not self._elements.moves(table):
            first = self._column(base + len(self.tables))
            self.tables = np.concatenate([self.tables, self._elements.value(table).ravel()])
            moves = [self._line("mul", name, self._column(stride)) for name, stride, _ in steps]
            return self._line("lookup", self._fold("add", [first, *moves]))
        (name, stride, last), *others = steps
        if others or last >= LONGEST_UNROLLED:
            raise CannotMinibatch("one latent is indexed by another")
        result = self._read(table, base)
        for state in range(1, last + 1):
            is_state = self._line("eq", name, self._column(state))
            result = self._line("where", is_state, self._read(table, base + state * stride), result)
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
