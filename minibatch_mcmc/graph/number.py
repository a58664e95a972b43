"""The base of the things that formulas are evaluated on, other than arrays."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

from minibatch_mcmc.graph import scalars
from minibatch_mcmc.graph.scalar_op import ScalarOp


def _operator(op: ScalarOp, is_reflected: bool = False) -> Any:
    return (lambda number, other: op(other, number)) if is_reflected else lambda *x: op(*x)


class Number(ABC):
    """Python's operators, NumPy's functions and the rows of the table all lead to `through`."""

    level: ClassVar[int] = 1  # a number of a higher level is made of lower ones, and takes charge

    @abstractmethod
    def through(self, op: ScalarOp, *operands: Any) -> Any:
        """The result of an operation. This number is among its operands."""

    def __array_ufunc__(self, function: Any, _: str, *operands: Any) -> Any:
        return getattr(scalars, function.__name__)(*operands)

    def __array_function__(self, function: Any, _: Any, operands: Any, __: Any) -> Any:
        return getattr(scalars, function.__name__)(*operands)

    def __bool__(self) -> bool:
        raise TypeError("A formula cannot branch on a number that it is evaluated on.")

    __add__, __radd__ = _operator(scalars.add), _operator(scalars.add, True)
    __sub__, __rsub__ = _operator(scalars.subtract), _operator(scalars.subtract, True)
    __mul__, __rmul__ = _operator(scalars.multiply), _operator(scalars.multiply, True)
    __truediv__, __rtruediv__ = _operator(scalars.divide), _operator(scalars.divide, True)
    __pow__, __neg__ = _operator(scalars.power), _operator(scalars.negative)
    __lt__, __gt__ = _operator(scalars.less), _operator(scalars.greater)
    __le__, __ge__ = _operator(scalars.less_equal), _operator(scalars.greater_equal)
    __eq__, __abs__ = _operator(scalars.equal), _operator(scalars.absolute)
