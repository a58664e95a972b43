"""Machine code that runs any list of simple lines over many rows.

Compiling a model's own lines would take seconds. This is compiled once, and kept on disk. Each line
is a vectorised loop over a block of rows that stays in cache, so looking it up costs little.
"""

import re
from typing import Any

import numba
import numpy as np

from minibatch_mcmc.arrays import Array
from minibatch_mcmc.graph.program import LANES, SOURCES, Transfer
from minibatch_mcmc.numerics import elementary
from minibatch_mcmc.numerics.compiling import compiled


def _line_source() -> str:
    lines = ["def line(op, r, to, a, b, c, number, size):"]
    for op, source in enumerate(SOURCES):
        source = re.sub(r"np\.(?=exp|log)", "elementary.", source)
        value = source.format(*(f"r[{x} + i]" for x in "abc"))
        lines += [
            f" {'el' * bool(op)}if op == {op}:",
            f"  for i in range(size): r[to + i] = {value}",
        ]
    return "\n".join(lines)


def _machine(source: str) -> Any:
    @compiled(nogil=True, error_model="numpy")
    def run(
        code: Array, numbers: Array, registers: Array, variables: Array, columns: Array, out: Array
    ) -> None:
        len(source)  # Numba keys its cache by what a function closes over
        rows = out.shape[2]
        for point in range(out.shape[1]):
            for first in range(0, rows, LANES):
                start, size = np.uint64(first), np.uint64(min(LANES, rows - first))
                for at in range(len(code)):
                    op, to, a = code[at, 0], code[at, 1], code[at, 2]
                    if op < _VARIABLE:
                        _line(op, registers, to, a, code[at, 3], code[at, 4], numbers[at], size)
                    elif op == _VARIABLE:
                        for i in range(size):
                            registers[to + i] = variables[a, point, start + i]
                    elif op == _COLUMN:
                        for i in range(size):
                            registers[to + i] = columns[a, start + i]
                    else:
                        for i in range(size):
                            out[to, point, start + i] = registers[a + i]

    return run


_VARIABLE, _COLUMN = int(Transfer.VARIABLE), int(Transfer.COLUMN)
_scope: dict[str, Any] = {
    "np": np,
    "elementary": elementary,
    "pick": numba.njit(lambda condition, a, b: a if condition else b, forceinline=True),
}
exec(_line_source(), _scope)
_line = numba.njit(_scope["line"], error_model="numpy", forceinline=True)
run = _machine(_line_source())
