"""A scalar formula, as a list of lines from the table of operations."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from minibatch_mcmc.graph import scalars
from minibatch_mcmc.graph.intervals import Interval
from minibatch_mcmc.graph.number import Number
from minibatch_mcmc.graph.scalar_op import ScalarOp

type Line = tuple[ScalarOp, tuple[str, ...]]  # an operation, and the names of its operands
# An input is named by a letter and its number: one letter for what the latents change, one for data.
VARIABLE, COLUMN = "v", "c"
_NEUTRAL = {scalars.add: 0.0, scalars.multiply: 1.0}


class Expression:
    """Gives values, derivatives, bounds and compiled code. Equal lines are computed once.

    A name is an input's, a line's, or a number written out.
    """

    def __init__(self) -> None:
        self.lines: dict[Line, str] = {}
        self.result = ""
        self.numbers: dict[str, float] = {}
        self._last_use: dict[str, str] = {}

    @staticmethod
    def of(function: Callable[..., Any], names: Sequence[str]) -> Expression:
        """Record `function`, which takes a `Number` for each name."""
        expression = Expression()
        expression.result = expression.name_of(function(*(Symbol(expression, x) for x in names)))
        return expression

    def line(self, op: ScalarOp, *operands: str) -> str:
        if (op, operands) not in self.lines:
            self.lines[op, operands] = name = f"t{len(self.lines)}"
            self._last_use |= dict.fromkeys(operands, name)
        return self.lines[op, operands]

    def fold(self, op: ScalarOp, names: Sequence[str]) -> str:
        return functools.reduce(functools.partial(self.line, op), names)

    def number(self, value: float) -> str:
        self.numbers[name := f"({float(value)!r})"] = np.float64(value)
        return name

    def name_of(self, value: Any) -> str:
        return value.name if isinstance(value, Symbol) else self.number(value)

    def source(self) -> list[str]:
        return [f"{name} = {op.source.format(*x)}" for (op, x), name in self.lines.items()]

    def evaluate(self, inputs: Mapping[str, Any]) -> Any:
        """On arrays, which broadcast, or on any `Number`."""
        return self._run({**self.numbers, **inputs}, lambda op: op)

    def interval(self, inputs: Mapping[str, Interval]) -> Interval:
        numbers = {name: (x, x) for name, x in self.numbers.items()}
        return self._run({**numbers, **inputs}, lambda op: op.interval)

    def _run(self, values: dict[str, Any], rule: Callable[[ScalarOp], Callable[..., Any]]) -> Any:
        """Each array is dropped after its last use, so that the rest stay in cache."""
        for (op, operands), name in self.lines.items():
            values[name] = rule(op)(*[values[x] for x in operands])
            for x in operands:
                if self._last_use[x] == name and x != self.result:
                    values[x] = None
        return values[self.result]


def named(variables: Sequence[Any], columns: Sequence[Any]) -> dict[str, Any]:
    parts = (VARIABLE, variables), (COLUMN, columns)
    return {f"{letter}{at}": x for letter, part in parts for at, x in enumerate(part)}


class Symbol(Number):
    """Stands for a number, and writes down what is done with it."""

    def __init__(self, expression: Expression, name: str) -> None:
        self.expression, self.name = expression, name

    def through(self, op: ScalarOp, *operands: Any) -> Any:
        names = list(map(self.expression.name_of, operands))
        known = [self.expression.numbers.get(name) for name in names]
        if op in _NEUTRAL and _NEUTRAL[op] in known:
            return operands[1 - known.index(_NEUTRAL[op])]
        if op is scalars.where and (known[0] is not None or names[1] == names[2]):
            return operands[1 if known[0] else 2]
        if op in (scalars.minimum, scalars.maximum) and names[0] == names[1]:
            return self
        return type(self)(self.expression, self.expression.line(op, *names))
