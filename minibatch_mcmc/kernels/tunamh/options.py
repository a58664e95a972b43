"""TunaMH's options, the same in both hosts."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from minibatch_mcmc.arrays import HostArray
from minibatch_mcmc.kernels.options import check_choice, check_count, check_number

Bounds = HostArray | Mapping[str, HostArray] | Callable[..., Any]


@dataclass(frozen=True)
class TunaOptions:
    control_variates: bool = True
    bounds: Bounds | None = None
    chi: float | None = None
    step_size: float | None = None
    steps_per_draw: int | None = None
    distributed: bool = False

    def __post_init__(self) -> None:
        check_choice("distributed", self.distributed, (False, True))
        check_choice("control_variates", self.control_variates, (True, False))
        check_number("chi", self.chi, allow_zero=True)
        check_number("step_size", self.step_size)
        check_count("steps_per_draw", self.steps_per_draw)
