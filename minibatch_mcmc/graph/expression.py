"""A scalar formula, as a list of lines from the table of operations."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from minibatch_mcmc.graph import scalars
from minibatch_mcmc.graph.intervals import Interval
from minibatch_mcmc.graph.scalar_op import ScalarOp

type Line = tuple[ScalarOp, tuple[str, ...]]  # an operation, and the names of its operands
# An input is named by a letter and its number: one letter for what the latents change, one for data.
VARIABLE, COLUMN = "v", "c"


class Expression:
    """Gives values, derivatives, bounds and compiled code. Equal lines are computed once.

    A name is an input's, a line's, or a number written out.
    """

    def __init__(self) -> None:
        self.lines: dict[Line, str] = {}
        self.result = ""
        self._numbers: dict[str, float] = {}
        self._last_use: dict[str, str] = {}

    @staticmethod
    def of(function: Callable[..., Any], names: Sequence[str]) -> Expression:
        """Record `function`, which may use `+`, `-`, `*`, `<`, `>`, `==` and the smooth rows."""
        expression = Expression()
        expression.result = function(*(_Symbol(expression, name) for name in names)).name
        return expression

    def line(self, op: ScalarOp, *operands: str) -> str:
        if (op, operands) not in self.lines:
            self.lines[op, operands] = name = f"t{len(self.lines)}"
            self._last_use |= dict.fromkeys(operands, name)
        return self.lines[op, operands]

    def fold(self, op: ScalarOp, names: Sequence[str]) -> str:
        return functools.reduce(functools.partial(self.line, op), names)

    def number(self, value: float) -> str:
        self._numbers[name := f"({float(value)!r})"] = float(value)
        return name

    def source(self) -> list[str]:
        return [f"{name} = {op.source.format(*x)}" for (op, x), name in self.lines.items()]

    def evaluate(self, inputs: Mapping[str, Any]) -> Any:
        """On arrays, which broadcast, or on jets or envelopes."""
        return self._run({**self._numbers, **inputs}, lambda op: op)

    def interval(self, inputs: Mapping[str, Interval]) -> Interval:
        numbers = {name: (x, x) for name, x in self._numbers.items()}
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


def _operator(op: ScalarOp, is_reflected: bool = False) -> Any:
    def method(symbol: _Symbol, other: Any) -> _Symbol:
        return symbol.through(op, *((other, symbol) if is_reflected else (symbol, other)))

    return method


class _Symbol:
    """Stands for a number, and writes down what is done with it."""

    def __init__(self, expression: Expression, name: str) -> None:
        self._expression, self.name = expression, name

    def through(self, op: ScalarOp, *operands: Any) -> _Symbol:
        number = self._expression.number
        names = (x.name if isinstance(x, _Symbol) else number(x) for x in operands or [self])
        return _Symbol(self._expression, self._expression.line(op, *names))

    def __neg__(self) -> _Symbol:
        return self.through(scalars.negative)

    __add__, __radd__ = _operator(scalars.add), _operator(scalars.add, True)
    __sub__, __rsub__ = _operator(scalars.subtract), _operator(scalars.subtract, True)
    __mul__, __rmul__ = _operator(scalars.multiply), _operator(scalars.multiply, True)
    __lt__, __gt__ = _operator(scalars.less), _operator(scalars.greater)
    __eq__ = _operator(scalars.equal)
