"""The kernels' options, the same in both hosts."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Self

from minibatch_mcmc.kernels.options import check_choice, check_count, check_number

EXPLORATION = 0.1  # of a cycle, where no search has found the modes


@dataclass(kw_only=True, eq=False)
class Options:
    name: ClassVar[str]
    batch_size: int | None = None
    step_size: float | Callable[[Any], Any] | None = None
    preconditioner: str | None = None
    control_variates: bool | None = None
    steps_per_draw: int | None = None
    distributed: bool = False

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> Self:
        """Picked by name from a constructor's arguments, and checked."""
        options = cls(**{field.name: arguments[field.name] for field in fields(cls)})
        options.check()
        return options

    def check(self) -> None:
        check_choice("distributed", self.distributed, (False, True))
        check_count("batch_size", self.batch_size)
        check_count("steps_per_draw", self.steps_per_draw)
        check_choice("preconditioner", self.preconditioner, (None, "none", "diagonal", "dense"))
        check_choice("control_variates", self.control_variates, (None, True, False))
        if not (callable(self.step_size) and self.name in ("SGLD", "SGHMC")):
            check_number("step_size", self.step_size)


@dataclass(kw_only=True, eq=False)
class SGLDOptions(Options):
    name = "SGLD"
    temperature: float = 1.0

    def check(self) -> None:
        super().check()
        check_number("temperature", self.temperature, allow_zero=True)


@dataclass(kw_only=True, eq=False)
class SGHMCOptions(SGLDOptions):
    name = "SGHMC"
    friction: float | None = None

    def check(self) -> None:
        super().check()
        check_number("friction", self.friction, most=1)


@dataclass(kw_only=True, eq=False)
class CyclicalSGLDOptions(SGLDOptions):
    name = "CyclicalSGLD"
    steps_per_cycle: int | None = None
    draws_per_cycle: int = 4
    exploration: float | None = None

    def check(self) -> None:
        super().check()
        check_count("steps_per_cycle", self.steps_per_cycle)
        check_count("draws_per_cycle", self.draws_per_cycle)
        check_number("exploration", self.exploration, allow_zero=True, most=0.999)
        needed = self.draws_per_cycle * (self.steps_per_draw or 1)
        sampling = 1 - (EXPLORATION if self.exploration is None else self.exploration)
        if self.steps_per_cycle and needed > self.steps_per_cycle * sampling + 1e-9:
            raise ValueError(
                f"{self.draws_per_cycle} draws need {needed} steps after exploration, which "
                f"`steps_per_cycle={self.steps_per_cycle}` does not leave."
            )


@dataclass(kw_only=True, eq=False)
class CyclicalSGHMCOptions(CyclicalSGLDOptions, SGHMCOptions):
    name = "CyclicalSGHMC"


@dataclass(kw_only=True, eq=False)
class AMAGOLDOptions(Options):
    name = "AMAGOLD"
    friction: float | None = None

    def check(self) -> None:
        super().check()
        check_number("friction", self.friction, allow_zero=True)
