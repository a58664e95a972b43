"""Which steps lead to each draw, and the step size and temperature of each.

Draws are counted from the end of warm-up, so those of warm-up have negative numbers.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from minibatch_mcmc.kernels.sgmcmc.dynamics import Controls
from minibatch_mcmc.runtime.protocols import Scalar


@dataclass(frozen=True)
class Steady:
    step_size: float | Callable[[Scalar], Scalar]
    temperature: float
    steps_per_draw: int

    def steps(self, xp: Any, draw: Scalar, num_warmup: Scalar) -> tuple[Scalar, Scalar]:
        """The first step, and one past the last."""
        first = (draw + num_warmup) * self.steps_per_draw if callable(self.step_size) else 0
        return first, first + self.steps_per_draw

    def controls(self, xp: Any, step: Scalar) -> Controls:
        size = self.step_size(step) if callable(self.step_size) else self.step_size
        return Controls(size, self.temperature)


@dataclass(frozen=True)
class Cyclical:
    """A cycle's draws are `steps_per_draw` apart, and its last step gives the last."""

    step_size: float  # at the start of a cycle
    temperature: float
    steps_per_draw: int
    steps_per_cycle: int
    draws_per_cycle: int
    exploration: float

    def steps(self, xp: Any, draw: Scalar, num_warmup: Scalar) -> tuple[Scalar, Scalar]:
        place = draw % self.draws_per_cycle
        stop = self.steps_per_cycle - (self.draws_per_cycle - 1 - place) * self.steps_per_draw
        return (place > 0) * (stop - self.steps_per_draw), stop

    def controls(self, xp: Any, step: Scalar) -> Controls:
        gone = step / self.steps_per_cycle
        root, last = (xp.cos(math.pi / 2 * x / self.steps_per_cycle) for x in (step, step - 1))
        temperature = self.temperature * (gone >= self.exploration)
        return Controls(self.step_size * root**2, temperature, root / last)
