"""TunaMH's options, the same in both hosts."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from minibatch_mcmc.arrays import HostArray
from minibatch_mcmc.kernels.options import check_choice, check_count, check_number
from minibatch_mcmc.kernels.plan import NutsTuning

Bounds = HostArray | Mapping[str, HostArray] | Callable[..., Any]
type Route = Literal["minibatch", "whole-pass", "nuts"]
MINIBATCH, WHOLE_PASS, NUTS = "minibatch", "whole-pass", "nuts"


@dataclass(frozen=True)
class TunaOptions:
    control_variates: bool = True
    bounds: Bounds | None = None
    chi: float | None = None
    step_size: float | None = None
    steps_per_draw: int | None = None
    distributed: bool = False
    route: Route | None = None
    dense_mass: bool | Sequence[Sequence[str]] = False
    target_accept_prob: float = 0.8
    max_tree_depth: int | tuple[int, int] = 10

    def __post_init__(self) -> None:
        check_choice("distributed", self.distributed, (False, True))
        check_choice("control_variates", self.control_variates, (True, False))
        check_choice("route", self.route, (None, MINIBATCH, WHOLE_PASS, NUTS))
        check_number("chi", self.chi, allow_zero=True)
        check_number("step_size", self.step_size)
        check_number("target_accept_prob", self.target_accept_prob, most=1)
        check_count("steps_per_draw", self.steps_per_draw)
        for depth in self.for_nuts.depths:
            check_count("max_tree_depth", depth)

    @property
    def for_nuts(self) -> NutsTuning:
        depth = self.max_tree_depth
        depths = depth if isinstance(depth, tuple) else (depth, depth)
        return NutsTuning(bool(self.dense_mass), self.target_accept_prob, depths)
