"""One draw of AMAGOLD: a trajectory of minibatch steps, then one test on all rows.

docs/derivations.md proves that the test makes it exact.
"""

from collections.abc import Callable
from dataclasses import dataclass

from minibatch_mcmc.arrays import HostArray
from minibatch_mcmc.kernels.sgmcmc.chain import GradientState, Statistics
from minibatch_mcmc.kernels.sgmcmc.dynamics import Phase, amagold_kick
from minibatch_mcmc.kernels.sgmcmc.sampler import Sampler
from minibatch_mcmc.runtime.protocols import Key, Scalar

_TARGET_ACCEPTANCE = 0.7  # near the optimum for Hamiltonian Monte Carlo
_JITTER = 0.2  # the share by which a tuned step varies, since a fixed length can resonate
_LARGEST_FACTOR = 1.5  # by which tuning may lengthen the planned step, which is near its limit
_DIVERGENCE = 1000  # nats; the hosts' threshold
_CLEAR_GAIN = 10  # nats beyond one for each latent, which equilibrium does not give
_MOST_AT_ONCE = 2**20  # random numbers that are drawn for a whole trajectory in one call


@dataclass(frozen=True)
class Amagold:
    unadjusted: Sampler  # learns a large model's preconditioner in the first half of warm-up
    step_size: float
    friction: float
    steps_per_draw: int
    is_tuned: bool

    def __call__(self, state: GradientState, key: Key) -> tuple[GradientState, Statistics]:
        estimator, runtime = self.unadjusted.estimator, self.unadjusted.runtime
        target, control, numbers = estimator.target, runtime.control, runtime.control.scalars
        adaptation_key, test_key, *keys = runtime.random.split(key, 4)
        moved, adapting_steps = self.unadjusted.adapt(state, adaptation_key, share=0.5)
        state = self.unadjusted.guarded(state, moved)[0] if self.unadjusted.warm_up else state
        jitter, uniform = map(control.scalar, runtime.random.uniform(test_key, 2))
        h = self.step_size * state.step_factor * (1 + self.is_tuned * _JITTER * (2 * jitter - 1))

        start, (end, work) = state.phase.position, self._trajectory(state, h, *keys)
        before, after = map(estimator.theta, (start, end))
        stretch = estimator.log_jacobian(after) - estimator.log_jacobian(before)
        gain = control.scalar(stretch + target.log_density_change(before, after, key))
        log_ratio = gain + control.scalar(work)
        # Far from the posterior the test rejects nearly all, so early warm-up takes any clear gain.
        is_early = 3 * state.draws_done < state.num_warmup
        log_ratio = numbers.where(is_early & (gain > target.size + _CLEAR_GAIN), 0.0, log_ratio)
        diverging = ~(numbers.isfinite(log_ratio) & (log_ratio > -_DIVERGENCE))
        acceptance = numbers.where(diverging, 0.0, numbers.exp(numbers.minimum(log_ratio, 0.0)))

        position = control.select(uniform < acceptance, lambda: end, start)
        factor = (
            self._tuned(state, acceptance, adapting_steps) if self.is_tuned else state.step_factor
        )
        rows = self.unadjusted.rows_per_step * 1.0 * (self.steps_per_draw + adapting_steps)
        return state._replace(phase=Phase(position, state.phase.velocity), step_factor=factor), {
            "acceptance_rate": acceptance,
            "diverging": diverging,
            "rows_read": rows + (target.rows or target.observations),
            "step_size": h,
        }

    def _trajectory(
        self, state: GradientState, h: Scalar, noise_key: Key, rows_key: Key
    ) -> tuple[HostArray, HostArray]:
        """Its end, and the paper's ρ: the work that the gradient estimates did along it."""
        estimator, runtime = self.unadjusted.estimator, self.unadjusted.runtime
        scale = self.unadjusted.frozen_scale(state)
        scale, start = 1.0 if scale is None else scale, state.phase.position

        def draw_tickets(key: Key, count: int) -> HostArray:
            return runtime.random.integers(key, count, estimator.tickets)

        noise = self._for_each_step(runtime.random.normal, noise_key, estimator.target.size)
        tickets = self._for_each_step(
            draw_tickets, rows_key, estimator.tickets and estimator.batch_size
        )

        def step(at: Scalar, carry: tuple[HostArray, ...]) -> tuple[HostArray, ...]:
            position, momentum, work = carry
            position = position + h / 2 * scale * momentum
            gradient = scale * estimator.from_tickets(position, tickets(at + 1), rows_key)
            momentum, more = amagold_kick(
                runtime, momentum, gradient, noise(at + 1), h, self.friction
            )
            return position + h / 2 * scale * momentum, momentum, work + more

        carry = start, noise(0), 0 * start[0]
        end, _, work = runtime.control.loop(0, self.steps_per_draw, step, carry)
        return end, work

    def _for_each_step(
        self, draw: Callable[[Key, int], HostArray], key: Key, count: int
    ) -> Callable[[Scalar], HostArray]:
        """So many random numbers for the start, and for each step. None if the count is 0."""
        runtime, shape = self.unadjusted.runtime, (self.steps_per_draw + 1, count)
        if not count:
            return lambda _: None
        if shape[0] * count > _MOST_AT_ONCE:
            return lambda at: draw(runtime.random.fold(key, at), count)
        values = runtime.xp.reshape(draw(key, shape[0] * count), shape)
        return lambda at: values[at]

    def _tuned(self, state: GradientState, acceptance: Scalar, adapting_steps: Scalar) -> Scalar:
        """The step's factor, by Robbins-Monro on the log scale, once the preconditioner is frozen."""
        numbers = self.unadjusted.runtime.control.scalars
        is_tuning = (state.draws_done < state.num_warmup) & (adapting_steps == 0)
        first = state.num_warmup // 2 if self.unadjusted.warm_up else 0
        rate = is_tuning / numbers.sqrt(1 + numbers.abs(state.draws_done - first) / 4)
        factor = state.step_factor * numbers.exp(rate * (acceptance - _TARGET_ACCEPTANCE))
        return numbers.minimum(factor, _LARGEST_FACTOR)
