"""Exceptions and warnings."""

from typing import Any

# What the hosts raise when arrays do not fit together.
SHAPE_ERRORS = (ArithmeticError, AssertionError, IndexError, RuntimeError, TypeError, ValueError)


class FullDataWarning(UserWarning):
    """A kernel reads all the data at every step. Its draws are as right as ever, only slower."""


class BoundViolation(ValueError):
    """A row's log likelihood changed by more than its bound allows."""


class CannotMinibatch(Exception):
    """Internal: carries the cause that a `FullDataWarning` reports, and any node that is to blame."""

    def __init__(self, cause: str, node: Any = None) -> None:
        super().__init__(cause)
        self.node = node
