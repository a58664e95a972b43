"""One formula that many factors share, with the variables and the numbers of each."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from minibatch_mcmc.arrays import Array
from minibatch_mcmc.errors import CannotMinibatch
from minibatch_mcmc.graph import scalars
from minibatch_mcmc.graph.axes import reduced_length
from minibatch_mcmc.graph.expression import COLUMN, VARIABLE, Expression, named
from minibatch_mcmc.graph.intervals import Interval, unknown
from minibatch_mcmc.graph.nodes import Node
from minibatch_mcmc.graph.operations import Basic, Contract, Lookup, Move, Reduce, is_sum
from minibatch_mcmc.graph.scalar_op import ScalarOp
from minibatch_mcmc.numerics.arrays import without_repeats
from minibatch_mcmc.targets.factors.elements import HALVES, Elements, operands, placed

LONGEST_UNROLLED, MOST_VARIABLES, _MOST_LINES = 32, 8, 2000
_GROWING = (scalars.multiply, scalars.power, scalars.square)  # can overflow 32 bits


class Formula:
    """The product of some nodes' elements, over variables `v0...`, columns `c0...` and `tables`."""

    def __init__(self, elements: Elements, product: Sequence[tuple[Node, Array]]) -> None:
        self._elements, self.expression = elements, Expression()
        self._line, self._fold = self.expression.line, self.expression.fold
        self.variables: list[Array] = []  # for each `v`, every factor's place in the latents
        self.columns: list[Array] = []  # for each `c`, every factor's number, or one for all
        self.tables = np.zeros(0)
        self._seen: dict[tuple[Node, int], tuple[str, Array]] = {}
        self.expression.result = self._product(product)
        self._seen.clear()

    def evaluate(self, variables: Sequence[Array], columns: Sequence[Array]) -> Array:
        inputs = named(variables, columns) | {"tables": self.tables}
        return np.asarray(self.expression.evaluate(inputs))

    def interval(self, variables: Sequence[Interval]) -> Interval:
        inputs = named(variables, [(x, x) for x in self.columns]) | {"tables": unknown()}
        return self.expression.interval(inputs)

    def _product(self, pairs: Sequence[tuple[Node, Array]]) -> str:
        return self._fold(scalars.multiply, [self._read(*pair) for pair in pairs])

    def _read(self, node: Node, index: Array) -> str:
        if (node, id(index)) not in self._seen:
            self._seen[node, id(index)] = self._translate(node, index), index  # keeps the id taken
        if len(self.expression.lines) > _MOST_LINES:
            raise CannotMinibatch(f"a factor takes more than {_MOST_LINES:,} operations")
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
                result = self._line(
                    scalars.where, self._column(chosen), self._read(source, at), result
                )
            return result
        if (dtype := elements.dtype(node)) in HALVES:
            raise CannotMinibatch(f"it computes in {dtype}")
        match node.op:
            case Move(lookup=Lookup() as lookup):
                return self._lookup(node, lookup, index)
            case Move(branches, is_choice=True):
                names = self._operands(node, index)
                return self._line(scalars.where, names[0], *(names[at] for at in branches))
            case Move():
                raise CannotMinibatch(
                    f"a latent is an index of `{node.name}` that cannot be followed"
                )
            case Reduce() | Contract() if 0 < reduced_length(node) <= LONGEST_UNROLLED:
                result = self._reduction(node, index)
            case Basic.CAST:
                (result,) = self._operands(node, index)
            case ScalarOp() as op if op.source:
                result = self._elementwise(node, op, index)
            case _:
                cause = f"the operation `{node.name}` is not a formula of a few variables"
                raise CannotMinibatch(cause)
        return self._as_type(result, node, dtype)

    def _as_type(self, name: str, node: Node, dtype: str) -> str:
        """Every line computes in float64. Make the result what the host's type would hold."""
        if node.kind == "b":  # a sum of truths is their OR
            is_number = is_sum(node.op) or node.op in (scalars.add, Basic.CAST)
            return self._truth(name) if is_number else name
        if node.kind == "f":
            # A whole state can lie on the edge of a comparison, where the last digit decides.
            is_rounded = dtype == "float32" and not self._is_smooth(node)
            return self._line(scalars.to_float32, name) if is_rounded else name
        if node.op is Basic.CAST and node.inputs[0].kind == "f":
            name = self._line(scalars.trunc, name)
        op = node.op.combine if isinstance(node.op, Reduce) else node.op
        if dtype == "int64" or (dtype == "int32" and op not in _GROWING):
            return name
        limits = np.iinfo(dtype)
        return self._line(scalars.wrap, name, *map(self._column, (limits.min, 2.0**limits.bits)))

    def _truth(self, name: str) -> str:
        return self._line(scalars.not_equal, name, self._column(0))

    def _operands(self, node: Node, index: Array) -> list[str]:
        return [self._read(*pair) for pair in operands(node, index)]

    def _reduction(self, node: Node, index: Array) -> str:
        parts = [self._product(operands(node, index, at)) for at in range(reduced_length(node))]
        is_test = node.kind == "b" and node.inputs[0].kind != "b"
        combine = node.op.combine if isinstance(node.op, Reduce) else scalars.add
        return self._fold(combine, list(map(self._truth, parts)) if is_test else parts)

    def _elementwise(self, node: Node, op: ScalarOp, index: Array) -> str:
        names = self._operands(node, index)
        if op in scalars.LOGICAL:
            pairs = zip(node.inputs, names, strict=True)
            names = [name if x.kind == "b" else self._truth(name) for x, name in pairs]
        elif self._is_smooth(node):
            if op is scalars.not_equal and names[0] == names[1]:
                return self._column(0)  # a test for NaN would spoil intervals
        elif self._is_in_float32(node):  # a Python number, or an integer, takes that type first
            names = [self._line(scalars.to_float32, name) for name in names]
        return self._line(op, *names)

    def _is_smooth(self, node: Node) -> bool:
        return self._elements.stepped.isdisjoint(node.inputs)

    def _is_in_float32(self, node: Node) -> bool:
        elements = self._elements
        dtypes = {elements.dtype(x) for x in node.inputs if elements.moves(x)}
        return "float32" in dtypes and "float64" not in dtypes

    def _lookup(self, node: Node, lookup: Lookup, index: Array) -> str:
        """The place in the table is linear in the indices, once each has been brought into range."""
        source, line = node.inputs[0], self._line
        base, steps, inside = self._elements.origins(node)[0][index], [], []
        for position, component, axes, axis, last in lookup.indices:
            if (operand := node.inputs[position]).latent:
                at = placed(index, node.shape, operand.shape[: len(axes)], axes)
                at = at if component is None else at * operand.shape[-1] + component
                name, zero, length = (
                    self._read(operand, at),
                    self._column(0),
                    self._column(last + 1),
                )
                if lookup.wraps:
                    wrapped = line(scalars.add, name, length)
                    name = line(scalars.where, line(scalars.less, name, zero), wrapped, name)
                nearest = line(
                    scalars.minimum, line(scalars.maximum, name, zero), self._column(last)
                )
                inside.append(line(scalars.equal, name, nearest))
                steps.append((nearest, math.prod(source.shape[axis + 1 :]), last))
        result = self._entry_at(source, base, steps)
        if lookup.fill is None:
            return result
        is_inside = self._fold(scalars.logical_and, inside)
        return line(scalars.where, is_inside, result, self._column(lookup.fill))

    def _entry_at(self, table: Node, base: Array, steps: Sequence[tuple[str, int, int]]) -> str:
        """Each step is an index, its stride and its largest value."""
        if not self._elements.moves(table):
            first = self._column(base + len(self.tables))
            self.tables = np.concatenate([self.tables, self._elements.value(table).ravel()])
            moves = [
                self._line(scalars.multiply, name, self._column(stride))
                for name, stride, _ in steps
            ]
            return self._line(scalars.take, "tables", self._fold(scalars.add, [first, *moves]))
        (name, stride, last), *others = steps
        if others or last >= LONGEST_UNROLLED:
            raise CannotMinibatch("one latent is indexed by another")
        result = self._read(table, base)
        for state in range(1, last + 1):
            is_state = self._line(scalars.equal, name, self._column(state))
            result = self._line(
                scalars.where, is_state, self._read(table, base + state * stride), result
            )
        return result

    def _variable(self, places: Array) -> str:
        name = _entry(VARIABLE, self.variables, places)
        if len(self.variables) > MOST_VARIABLES:
            raise CannotMinibatch(f"a factor has more than {MOST_VARIABLES} variables")
        return name

    def _column(self, values: Any) -> str:
        return _entry(COLUMN, self.columns, without_repeats(np.atleast_1d(values).astype(float)))


def _entry(letter: str, known: list[Array], values: Array) -> str:
    for at, other in enumerate(known):
        if np.array_equal(other[:8], values[:8]) and np.array_equal(other, values):
            return f"{letter}{at}"
    known.append(values)
    return f"{letter}{len(known) - 1}"
