"""End each draw of a kernel with jumps between modes and along tails."""

from dataclasses import dataclass

from minibatch_mcmc.approximation.jumps import Jumps
from minibatch_mcmc.arrays import HostArray
from minibatch_mcmc.kernels.sgmcmc.amagold import Amagold
from minibatch_mcmc.kernels.sgmcmc.estimator import Estimator
from minibatch_mcmc.kernels.sgmcmc.sampler import ChainState, Sampler, Statistics
from minibatch_mcmc.runtime.protocols import Key


@dataclass(frozen=True)
class Jumping:
    """The velocity is kept, since in equilibrium it does not depend on the position."""

    local: Sampler | Amagold
    jumps: Jumps
    temperature: float

    @property
    def estimator(self) -> Estimator:
        return self.local.estimator

    def start(self, position: HostArray, num_warmup: int) -> ChainState:
        return self.local.start(position, num_warmup)

    def draw(self, state: ChainState, key: Key) -> tuple[ChainState, Statistics]:
        estimator, target = self.estimator, self.estimator.target
        runtime = target.runtime
        state, statistics = self.local.draw(state, runtime.fold(key, 0))

        def change(before: HostArray, after: HostArray) -> HostArray:
            return target.log_density_change(before, after, key) / self.temperature

        here = estimator.theta(state.phase.position)
        there = self.jumps.taken(runtime, here, runtime.fold(key, 1), change)
        position = runtime.xp.where(
            runtime.xp.all(there == here), state.phase.position, estimator.position(there)
        )
        rows = statistics["rows_read"] + 1.0 * self.jumps.count * (
            target.rows or target.observations
        )
        phase = state.phase._replace(position=position)
        return state._replace(phase=phase), statistics | {"rows_read": rows}
