"""One draw of an unadjusted kernel. NumPyro compiles this code, and Pyro runs it as it stands."""

from collections.abc import Callable
from dataclasses import dataclass

from minibatch_mcmc.arrays import HostArray
from minibatch_mcmc.kernels.sgmcmc import adaptation
from minibatch_mcmc.kernels.sgmcmc.chain import GradientState, Statistics
from minibatch_mcmc.kernels.sgmcmc.dynamics import (
    Controls,
    Langevin,
    Noise,
    Phase,
    Underdamped,
    kick,
    tamed,
)
from minibatch_mcmc.kernels.sgmcmc.estimator import Estimator
from minibatch_mcmc.kernels.sgmcmc.schedule import Cyclical, Steady
from minibatch_mcmc.runtime.protocols import Key, Runtime, Scalar

_CHEAP_NOISE_ABOVE = 1000  # latents
_RUNAWAY = 1000  # nats for each latent; the hosts' threshold for a divergence
ADAPTED_SHARE = 0.5  # adaptation ends at the edge of stability, so the frozen step is this much


@dataclass(frozen=True)
class Sampler:
    estimator: Estimator
    dynamics: Langevin | Underdamped
    schedule: Steady | Cyclical
    warm_up: Steady | None = None  # if given, warm-up learns a diagonal preconditioner with it
    is_tamed: bool = False  # for steps that a pilot run chose, in the units that it found
    is_watched: bool = False  # for steps that are unstable long before they overflow

    @property
    def runtime(self) -> Runtime:
        return self.estimator.target.runtime

    def __call__(self, state: GradientState, key: Key) -> tuple[GradientState, Statistics]:
        runtime, numbers = self.runtime, self.runtime.control.scalars
        moved, adapting_steps = self.adapt(state, runtime.cheap_random.fold(key, 0))
        number = state.draws_done - state.num_warmup
        first, stop = self.schedule.steps(numbers, number, state.num_warmup)
        if self.warm_up:
            first = numbers.where(number < 0, stop, first)
        scale = self.frozen_scale(moved)

        def controls(step: Scalar) -> Controls:
            planned = self.schedule.controls(numbers, step)
            return planned._replace(step_size=planned.step_size * state.step_factor)

        def step(at: Scalar, phase: Phase) -> Phase:
            key_now, now = runtime.cheap_random.fold(key, at + 1), controls(at)
            phase = self.dynamics.drift(runtime, phase, scale, self._noise(key_now), now)
            gradient = self.estimator(phase.position, runtime.cheap_random.fold(key_now, 1))
            if self.is_tamed:
                temperature = self.schedule.temperature or 1.0
                gradient = tamed(gradient, phase.position, now.step_size, temperature)
            return kick(runtime, phase, scale, gradient, now.step_size)

        size = controls(0 if isinstance(self.schedule, Cyclical) else first).step_size
        limit = _RUNAWAY * max(self.schedule.temperature, 1.0)
        is_thrown = self._thrown_from(moved.phase, size, limit, key) if self.is_watched else None
        moved = moved._replace(
            phase=runtime.control.loop(first, stop, step, self._own(moved.phase))
        )
        state, motion, diverging = self.guarded(state, moved, is_thrown)
        diverging |= (number >= 0) & (motion > 2 * limit * size)
        statistics = {
            "diverging": diverging,
            "rows_read": self.rows_per_step * 1.0 * (stop - first + adapting_steps),
            "step_size": controls(stop - 1).step_size,
        }
        if isinstance(self.schedule, Cyclical):
            statistics["cycle"] = number // self.schedule.draws_per_cycle
        elif isinstance(self.dynamics, Underdamped):
            statistics["kinetic_temperature"] = motion / statistics["step_size"]
        return state, statistics

    @property
    def rows_per_step(self) -> int:
        return self.estimator.batch_size or self.estimator.target.observations

    def guarded(
        self,
        old: GradientState,
        new: GradientState,
        is_thrown: Callable[[HostArray, Scalar], Scalar] | None = None,
    ) -> tuple[GradientState, Scalar, Scalar]:
        """If `new` has diverged, go back and halve the step. Also gives the mean square velocity."""
        runtime, xp, numbers = self.runtime, self.runtime.xp, self.runtime.control.scalars
        position, velocity = new.phase
        motion = runtime.control.scalar(velocity @ velocity) / velocity.shape[0]
        checked = [position] if new.squares is None else [position, new.squares]
        diverging = ~numbers.isfinite(
            motion + sum(runtime.control.scalar(xp.sum(x)) for x in checked)
        )
        diverging |= is_thrown(position, motion) if is_thrown else False

        def back() -> GradientState:
            phase = Phase(old.phase.position, xp.zeros_like(velocity))
            return old._replace(phase=phase, step_factor=old.step_factor / 2)

        state = runtime.control.select(diverging, back, new)
        return state, numbers.where(diverging, 0.0, motion), diverging

    def frozen_scale(self, state: GradientState) -> HostArray | None:
        if state.squares is None:
            return None
        arguments = self.runtime, self.estimator.target.model.layout
        levels = adaptation.site_levels(*arguments, state.phase.position, state.squares)
        return adaptation.scale_from(*arguments, state.squares, levels)

    def adapt(
        self, state: GradientState, key: Key, share: float = 1.0
    ) -> tuple[GradientState, Scalar]:
        """This draw's part of the adaptation, which takes a `share` of warm-up; and its steps."""
        if self.warm_up is None:
            return state, 0
        runtime, numbers, layout = (
            self.runtime,
            self.runtime.control.scalars,
            self.estimator.target.model.layout,
        )
        draws = numbers.maximum(state.num_warmup // round(1 / share), 1)
        per_draw = numbers.maximum(
            self.warm_up.steps_per_draw, -(-adaptation.FEWEST_STEPS // draws)
        )
        count = per_draw * (state.draws_done < draws)
        size, temperature, _ = self.warm_up.controls(numbers, 0)
        now = Controls(size * state.step_factor, temperature)

        def step(at: Scalar, carry: tuple[Phase, HostArray]) -> tuple[Phase, HostArray]:
            (phase, squares), key_now = carry, runtime.cheap_random.fold(key, at)
            gradient = self.estimator(phase.position, runtime.cheap_random.fold(key_now, 1))
            squares = adaptation.updated_squares(squares, gradient, at, runtime)
            levels = adaptation.site_levels(runtime, layout, phase.position, squares)
            rate = (
                adaptation.descent_rate(runtime, at / (draws * per_draw)) * self.dynamics.gain / 2
            )
            scale = adaptation.scale_from(runtime, layout, squares, levels, rate / size)
            phase = kick(runtime, phase, scale, gradient, now.step_size)
            return self.dynamics.drift(runtime, phase, scale, self._noise(key_now), now), squares

        def adapted() -> GradientState:
            first, carry = (
                state.draws_done * count,
                (self._own(state.phase), runtime.arrays.copy(state.squares)),
            )
            phase, squares = runtime.control.loop(first, first + count, step, carry)
            return state._replace(phase=phase, squares=squares)

        return runtime.control.select(count > 0, adapted, state), count

    def _thrown_from(
        self, start: Phase, size: Scalar, limit: float, key: Key
    ) -> Callable[[HostArray, Scalar], Scalar]:
        """A chain that falls towards the posterior is fast too, but only unstable steps lift it
        higher than its kinetic energy could. The slope at the midpoint gives that rise.
        """
        runtime, latents = self.runtime, start.position.shape[0]
        highest = (
            runtime.control.scalar(start.velocity @ start.velocity) / (2 * size) + limit * latents
        )

        def is_thrown(end: HostArray, motion: Scalar) -> Scalar:
            def rise() -> Scalar:
                slope = self.estimator((start.position + end) / 2, key)
                return runtime.control.scalar(slope @ (end - start.position))

            return runtime.control.select(motion > limit * size, rise, 0 * motion) > highest

        return is_thrown

    def _own(self, phase: Phase) -> Phase:
        """Steps overwrite it, and the old position is a draw, and the way back from a divergence."""
        return Phase(self.runtime.arrays.copy(phase.position), phase.velocity)

    def _noise(self, key: Key) -> Noise:
        size, key = self.estimator.target.size, self.runtime.cheap_random.fold(key, 0)
        if size > _CHEAP_NOISE_ABOVE:
            return Noise(*self.runtime.cheap_random.three_point(key, size))
        return Noise(self.runtime.cheap_random.normal(key, size))
