"""A move that jumps between modes and along tails, for the end of a draw."""

from dataclasses import dataclass

from minibatch_mcmc.approximation.jumps import Jumps
from minibatch_mcmc.arrays import HostArray
from minibatch_mcmc.kernels.sgmcmc.chain import GradientState, Statistics
from minibatch_mcmc.kernels.sgmcmc.estimator import Estimator
from minibatch_mcmc.runtime.protocols import Key


@dataclass(frozen=True)
class Jumping:
    """The velocity is kept, since in equilibrium it does not depend on the position."""

    estimator: Estimator
    jumps: Jumps
    temperature: float

    def __call__(self, state: GradientState, key: Key) -> tuple[GradientState, Statistics]:
        estimator, target, xp = (
            self.estimator,
            self.estimator.target,
            self.estimator.target.runtime.xp,
        )

        def change(before: HostArray, after: HostArray) -> HostArray:
            return target.log_density_change(before, after, key) / self.temperature

        here = estimator.theta(state.phase.position)
        there = self.jumps.taken(target.runtime, here, key, change)
        position = xp.where(xp.all(there == here), state.phase.position, estimator.position(there))
        rows = 1.0 * self.jumps.count * (target.rows or target.observations)
        return state._replace(phase=state.phase._replace(position=position)), {"rows_read": rows}
