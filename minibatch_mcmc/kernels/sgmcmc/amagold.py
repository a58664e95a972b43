"""One draw of AMAGOLD: a trajectory of minibatch steps, then one test on all rows."""

from dataclasses import dataclass

from minibatch_mcmc.arrays import HostArray
from minibatch_mcmc.kernels.sgmcmc.dynamics import Phase, amagold_kick
from minibatch_mcmc.kernels.sgmcmc.estimator import Estimator
from minibatch_mcmc.kernels.sgmcmc.sampler import ChainState, Sampler, Statistics
from minibatch_mcmc.runtime.protocols import Key, Scalar

_TARGET_ACCEPTANCE = 0.7


@dataclass(frozen=True)
class Amagold:
    unadjusted: Sampler  # learns a large model's preconditioner in the first half of warm-up
    step_size: float
    friction: float
    steps_per_draw: int
    is_tuned: bool

    @property
    def estimator(self) -> Estimator:
        return self.unadjusted.estimator

    def start(self, position: HostArray, num_warmup: int) -> ChainState:
        return self.unadjusted.start(position, num_warmup)

    def draw(self, state: ChainState, key: Key) -> tuple[ChainState, Statistics]:
        estimator, runtime = self.estimator, self.unadjusted.runtime
        target, numbers = estimator.target, runtime.scalars
        moved, adapting_steps = self.unadjusted.adapt(state, runtime.fold(key, 0), share=0.5)
        state = self.unadjusted.guarded(state, moved)[0] if self.unadjusted.warm_up else state
        start, scale = state.phase.position, self.unadjusted.frozen_scale(state)
        key, scale = runtime.fold(key, 1), 1.0 if scale is None else scale
        h = self.step_size * state.step_factor
        if self.is_tuned:  # a fixed length can resonate
            h = h * (
                1 + 0.2 * numbers.tanh(runtime.scalar(runtime.normal(runtime.fold(key, 0), 1)[0]))
            )

        def step(at: Scalar, carry: tuple[HostArray, ...]) -> tuple[HostArray, ...]:
            (position, momentum, work), key_now = carry, runtime.fold(key, at + 3)
            position = position + h / 2 * scale * momentum
            gradient = scale * estimator(position, runtime.fold(key_now, 0))
            noise = runtime.normal(runtime.fold(key_now, 1), target.size)
            momentum, more = amagold_kick(runtime, momentum, gradient, noise, h, self.friction)
            return position + h / 2 * scale * momentum, momentum, work + more

        carry = start, runtime.normal(runtime.fold(key, 1), target.size), 0 * start[0]
        end, _, work = runtime.loop(0, self.steps_per_draw, step, carry)
        before, after = map(estimator.theta, (start, end))
        stretch = estimator.log_jacobian(after) - estimator.log_jacobian(before)
        gain = runtime.scalar(stretch + target.log_density_change(before, after, key))
        log_ratio = gain + runtime.scalar(work)
        # Far from the posterior the test rejects nearly all, so early warm-up takes any gain.
        is_early = 3 * state.draws_done < state.num_warmup
        log_ratio = numbers.where(is_early & (gain > target.size + 10), 0.0, log_ratio)
        diverging = ~(numbers.isfinite(log_ratio) & (log_ratio > -1000))
        acceptance = numbers.where(diverging, 0.0, numbers.exp(numbers.minimum(log_ratio, 0.0)))
        pair = runtime.normal(runtime.fold(key, 2), 2)
        accepted = ~diverging & (
            -runtime.scalar(pair @ pair) / 2 < log_ratio
        )  # the log of a uniform

        factor = state.step_factor
        if self.is_tuned:
            is_tuning = (state.draws_done < state.num_warmup) & (adapting_steps == 0)
            rate = is_tuning / numbers.sqrt(
                1 + numbers.abs(state.draws_done - self._tuning_start(state)) / 4
            )
            factor = numbers.minimum(
                factor * numbers.exp(rate * (acceptance - _TARGET_ACCEPTANCE)), 1.5
            )
        phase = Phase(runtime.select(accepted, lambda: end, start), state.phase.velocity)
        steps = self.steps_per_draw + adapting_steps
        return state._replace(phase=phase, step_factor=factor, draws_done=state.draws_done + 1), {
            "acceptance_rate": acceptance,
            "diverging": diverging,
            "rows_read": self.unadjusted.rows_per_step * 1.0 * steps
            + (target.rows or target.observations),
            "step_size": h,
        }

    def _tuning_start(self, state: ChainState) -> Scalar:
        return state.num_warmup // 2 if self.unadjusted.warm_up else 0
