"""Checks of the kernels' options. None always stands for "choose it for me"."""

import math
import numbers
from collections.abc import Sequence
from typing import Any


def check_number(name: str, value: Any, allow_zero: bool = False, most: float = math.inf) -> None:
    if value is None:
        return
    is_finite = isinstance(value, numbers.Real) and math.isfinite(value)
    if not (is_finite and 0 <= value <= most and (value or allow_zero)):
        kind = "non-negative" if allow_zero else "positive"
        limit = f" of at most {most}" if math.isfinite(most) else ""
        raise ValueError(f"`{name}` must be a finite {kind} number{limit}, not {value!r}.")


def check_count(name: str, value: Any) -> None:
    if value is not None and not (isinstance(value, numbers.Integral) and int(value) > 0):
        raise ValueError(f"`{name}` must be a positive integer, not {value!r}.")


def check_choice(name: str, value: Any, choices: Sequence[Any]) -> None:
    if not any(type(value) is type(choice) and value == choice for choice in choices):
        raise ValueError(f"`{name}` must be one of {list(choices)}, not {value!r}.")
