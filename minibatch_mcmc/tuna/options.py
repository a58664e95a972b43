"""TunaMH's options, the same in both hosts."""

import math
import numbers
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from minibatch_mcmc.arrays import HostArray

Bounds = HostArray | Mapping[str, HostArray] | Callable[..., Any]


@dataclass(frozen=True)
class TunaOptions:
    control_variates: bool = True
    bounds: Bounds | None = None
    chi: float | None = None
    step_size: float | None = None
    steps_per_draw: int | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.control_variates, bool):
            raise TypeError(
                f"`control_variates` must be True or False, not {self.control_variates!r}."
            )
        check_number("chi", self.chi, allow_zero=True)
        check_number("step_size", self.step_size)
        check_count("steps_per_draw", self.steps_per_draw)


def check_number(name: str, value: Any, allow_zero: bool = False) -> None:
    if value is None:
        return
    if not (
        isinstance(value, numbers.Real) and 0 <= float(value) < math.inf and (value or allow_zero)
    ):
        kind = "non-negative" if allow_zero else "positive"
        raise ValueError(f"`{name}` must be a finite {kind} number, not {value!r}.")


def check_count(name: str, value: Any) -> None:
    if value is not None and not (isinstance(value, numbers.Integral) and int(value) > 0):
        raise ValueError(f"`{name}` must be a positive integer, not {value!r}.")
