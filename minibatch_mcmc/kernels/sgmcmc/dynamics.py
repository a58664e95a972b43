"""The update rules, as functions of a state, which they may overwrite, a gradient and noise.

A step is `drift`, a gradient at the new position, then `kick`. So a finite velocity shows that
the position has a finite gradient. `scale` is the root of a diagonal preconditioner, or None.
"""

from dataclasses import dataclass
from typing import NamedTuple

from minibatch_mcmc.arrays import HostArray
from minibatch_mcmc.runtime.protocols import Runtime, Scalar

_HARDEST_KICK = 3.0  # in thermal velocities: enough to stop nearly any chain in one step
STIFF_STEP = 0.4  # the most that a default SGHMC step times the stiffest curvature may be


class Phase(NamedTuple):
    position: HostArray
    velocity: HostArray  # the next displacement, in units of `scale`


class Controls(NamedTuple):
    step_size: Scalar
    temperature: Scalar
    # The root of this step size over the last. A velocity that did not shrink so would be too hot.
    slowing: Scalar = 1.0


class Noise(NamedTuple):
    """`values * factor` has unit variance."""

    values: HostArray
    factor: float = 1.0


def _scaled(scale: HostArray | None, values: HostArray) -> tuple[HostArray, ...]:
    return (values,) if scale is None else (scale, values)


@dataclass(frozen=True)
class Langevin:
    """SGLD."""

    # Gradient noise of variance V adds `step_size * V / gain` to the temperature.
    gain = 2.0

    def drift(
        self,
        runtime: Runtime,
        phase: Phase,
        scale: HostArray | None,
        noise: Noise,
        controls: Controls,
    ) -> Phase:
        spread = (2 * controls.step_size * controls.temperature) ** 0.5 * noise.factor
        position = runtime.arrays.add_product(phase.position, 1.0, *_scaled(scale, phase.velocity))
        return Phase(
            position, runtime.arrays.add_product(phase.velocity, spread, noise.values, kept=0.0)
        )


@dataclass(frozen=True)
class Underdamped:
    """SGHMC, with friction and noise at the middle of the drift, which is exact for a Gaussian."""

    friction: float

    @property
    def gain(self) -> float:
        return self.friction * (2 - self.friction)

    def drift(
        self,
        runtime: Runtime,
        phase: Phase,
        scale: HostArray | None,
        noise: Noise,
        controls: Controls,
    ) -> Phase:
        spread = (self.gain * controls.step_size * controls.temperature) ** 0.5 * noise.factor
        add, slowing = runtime.arrays.add_product, controls.slowing
        position = add(phase.position, 0.5 * slowing, *_scaled(scale, phase.velocity))
        velocity = add(phase.velocity, spread, noise.values, kept=(1 - self.friction) * slowing)
        return Phase(add(position, 0.5, *_scaled(scale, velocity)), velocity)


def tamed(
    gradient: HostArray, position: HostArray, step_size: Scalar, temperature: float
) -> HostArray:
    """Limited so that no kick throws the chain far, for a position in whitened units.

    The log of a weakly known scale has a wall on one side, whose curvature grows without bound. Any
    step is unstable somewhere on it, and the kick there would send the chain hundreds of standard
    deviations out on the other side. A normal's gradient is never limited, however far out.
    """
    floor = _HARDEST_KICK * (temperature / step_size) ** 0.5
    limit = abs(position) * (STIFF_STEP / step_size) + floor
    return gradient.clip(-limit, limit)


def kick(
    runtime: Runtime, phase: Phase, scale: HostArray | None, gradient: HostArray, step_size: Scalar
) -> Phase:
    velocity = runtime.arrays.add_product(phase.velocity, -step_size, *_scaled(scale, gradient))
    return Phase(phase.position, velocity)


def amagold_kick(
    runtime: Runtime,
    momentum: HostArray,
    gradient: HostArray,
    noise: HostArray,
    h: Scalar,
    beta: float,
) -> tuple[HostArray, HostArray]:
    """The next momentum, and the work that the gradient estimate did."""
    pushed = (1 - h * beta) * momentum - h * gradient + (4 * h * beta) ** 0.5 * noise
    pushed = pushed / (1 + h * beta)
    return pushed, h / 2 * runtime.xp.sum(gradient * (momentum + pushed))
