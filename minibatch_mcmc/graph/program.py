"""Trace a function of numbers into code for the machine of `graph.machine`."""

import enum
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from minibatch_mcmc.arrays import Array
from minibatch_mcmc.graph import scalars
from minibatch_mcmc.graph.expression import COLUMN, VARIABLE, Expression, Symbol
from minibatch_mcmc.graph.scalar_op import ScalarOp

LANES = 128  # rows in a register
_NAMES = """
    add subtract multiply divide negative absolute maximum minimum less less_equal where floor
    exp expm1 log log1p sqrt cos sin arctan
"""
_SIMPLE = [getattr(scalars, name) for name in _NAMES.split()]
_WITH_NUMBER = [scalars.add, scalars.multiply]  # common enough to save the number a register
SOURCES = [x.source for x in _SIMPLE] + [x.source.replace("{1}", "number") for x in _WITH_NUMBER]
SOURCES += ["number"]


class Transfer(enum.IntEnum):
    """The instructions other than `SOURCES`. They fill a register from an input, or store one."""

    VARIABLE = len(SOURCES)
    COLUMN = enum.auto()
    OUTPUT = enum.auto()


class _Simple(Symbol):
    def through(self, op: ScalarOp, *operands: Any) -> Any:
        if op is scalars.divide and not isinstance(operands[1], Symbol):
            return operands[0] * (1 / np.float64(operands[1]))
        if op in _SIMPLE:
            return super().through(op, *operands)
        assert op.spelling, f"`{op}` cannot be compiled"
        return op.spelling(*operands)


class Program:
    """`function` takes a list of variables and a list of columns, and gives a list of results.

    Unless it `is_compiled`, NumPy runs the same code, which spares a process the loading of Numba.
    """

    def __init__(
        self,
        function: Callable[[list[Any], list[Any]], Sequence[Any]],
        variables: int,
        columns: int,
        is_compiled: bool = True,
    ) -> None:
        self._is_compiled = is_compiled
        expression = Expression()
        inputs = (
            [_Simple(expression, f"{letter}{at}") for at in range(count)]
            for letter, count in ((VARIABLE, variables), (COLUMN, columns))
        )
        with np.errstate(all="ignore"):
            outputs = list(map(expression.name_of, function(*inputs)))
        assembly = _Assembly(expression, outputs)
        self._outputs, self._registers = len(outputs), assembly.registers
        self._code, self._numbers = np.array(assembly.code, np.uint64), np.array(assembly.numbers)
        self.lines = len(self._code)

    def __call__(self, variables: Array, columns: Array) -> Array:
        """From (variables, ..., rows) and (columns, rows), to (results, ..., rows)."""
        count, *points, rows = variables.shape
        out = np.empty((self._outputs, math.prod(points), rows))
        run = self._compiled if self._is_compiled else self._in_numpy
        run(variables.reshape(count, *out.shape[1:]), columns, out)
        return out.reshape(len(out), *points, rows)

    def _compiled(self, variables: Array, columns: Array, out: Array) -> None:
        from minibatch_mcmc.graph.machine import run  # Numba is slow to import

        inputs = (np.require(x, float, ["C", "W"]) for x in (variables, columns))
        run(self._code, self._numbers, np.empty(self._registers * LANES), *inputs, out)

    def _in_numpy(self, variables: Array, columns: Array, out: Array) -> None:
        registers: dict[int, Any] = {}
        for (code, to, *places), number in zip(self._code.tolist(), self._numbers, strict=True):
            if code < len(_SIMPLE):
                op = _SIMPLE[code]
                registers[to] = op.on_arrays(*[registers[at] for at in places[: op.arity]])
            elif code < len(SOURCES) - 1:
                registers[to] = _WITH_NUMBER[code - len(_SIMPLE)].on_arrays(
                    registers[places[0]], number
                )
            elif code < len(SOURCES):
                registers[to] = number
            elif code == Transfer.OUTPUT:
                out[to] = registers[places[0]]
            else:
                registers[to] = (variables if code == Transfer.VARIABLE else columns)[places[0]]


class _Assembly:
    """Only the lines that the outputs need. A register is used again once its value is dead."""

    def __init__(self, expression: Expression, outputs: list[str]) -> None:
        self.code: list[list[int]] = []
        self.numbers: list[float] = []
        self.registers, self._known = 0, expression.numbers
        self._places: dict[str, int] = {}
        self._free: list[int] = []
        needed, steps = set(outputs), []
        for (op, operands), name in reversed(expression.lines.items()):
            if name in needed:
                steps.append((name, op, operands, [x for x in operands if x not in needed]))
                needed.update(operands)
        for name, op, operands, last_used in reversed(steps):
            self._line(name, op, operands)
            self._free += [self._places.pop(x) for x in last_used if x in self._places]
        for at, name in enumerate(outputs):
            self._emit(Transfer.OUTPUT, at, self._loaded(name))

    def _line(self, name: str, op: ScalarOp, operands: Sequence[str]) -> None:
        code, number = _SIMPLE.index(op), 0.0
        fixed = [x for x in operands if x in self._known]
        if op in _WITH_NUMBER and fixed:
            code, number = len(_SIMPLE) + _WITH_NUMBER.index(op), self._known[fixed[0]]
            operands = [x for x in operands if x not in fixed]
        places = list(map(self._loaded, operands))
        self._emit(code, self._register(name), *places, number=number)

    def _loaded(self, name: str) -> int:
        if name in self._places:
            return self._places[name]
        if name in self._known:
            self._emit(len(SOURCES) - 1, self._register(name), number=self._known[name])
        else:
            code = Transfer.VARIABLE if name.startswith(VARIABLE) else Transfer.COLUMN
            self._emit(code, self._register(name), int(name[1:]))
        return self._places[name]

    def _register(self, name: str) -> int:
        if not self._free:
            self._free.append(self.registers * LANES)
            self.registers += 1
        self._places[name] = self._free.pop()
        return self._places[name]

    def _emit(self, code: int, *places: int, number: float = 0.0) -> None:
        self.code.append([code, *places, 0, 0, 0][:5])
        self.numbers.append(number)
