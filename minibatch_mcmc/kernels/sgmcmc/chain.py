"""A stochastic-gradient chain: some moves, one after another, for each draw."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from minibatch_mcmc.approximation.search import SMALL
from minibatch_mcmc.arrays import Array, HostArray
from minibatch_mcmc.kernels.chain import Chain, Draws
from minibatch_mcmc.kernels.sgmcmc.dynamics import Phase
from minibatch_mcmc.kernels.sgmcmc.estimator import Estimator
from minibatch_mcmc.runtime.protocols import Key, Scalar
from minibatch_mcmc.targets.rows.target import Target

Statistics = dict[str, Scalar]
_FIRST_WEIGHTS = 0.05  # the spread of a large model's start, at which deep layers do not saturate


class GradientState(NamedTuple):
    phase: Phase
    squares: HostArray | None  # the gradients' mean squares, where warm-up learns from them
    step_factor: Scalar
    draws_done: Scalar
    num_warmup: Scalar


class Move(Protocol):
    def __call__(self, state: GradientState, key: Key) -> tuple[GradientState, Statistics]:
        """Its cost is the statistic `rows_read`."""


@dataclass(frozen=True)
class GradientChain(Chain[GradientState]):
    estimator: Estimator
    moves: Sequence[Move]
    starts: Array | None  # positions near the posterior, if there was a pilot run
    learns_preconditioner: bool

    def init(self, randomness: Key, theta: HostArray | None, num_warmup: int) -> GradientState:
        runtime = self.estimator.target.runtime
        position = runtime.processes.from_first(self._start(randomness, theta))
        squares = runtime.xp.zeros_like(position) if self.learns_preconditioner else None
        counters = (runtime.control.scalars.asarray(x) for x in (1.0, 0, num_warmup))
        return GradientState(Phase(position, runtime.xp.zeros_like(position)), squares, *counters)

    def theta(self, state: GradientState) -> HostArray:
        return self.estimator.theta(state.phase.position)

    def advance(self, randomness: Key, state: GradientState) -> tuple[GradientState, Draws]:
        random, count = self.estimator.target.runtime.random, len(self.moves)
        keys = random.split(randomness, count) if count > 1 else [randomness]
        statistics: Statistics = {"rows_read": 0}
        for move, key in zip(self.moves, keys, strict=True):
            state, own = move(state, key)
            statistics |= own | {"rows_read": statistics["rows_read"] + own["rows_read"]}
        state = state._replace(draws_done=state.draws_done + 1)
        return state, Draws([self.theta(state)], {name: [x] for name, x in statistics.items()})

    def _start(self, key: Key, theta: HostArray | None) -> HostArray:
        runtime = self.estimator.target.runtime
        if theta is not None:
            return self.estimator.position(theta)
        if self.starts is None:
            return near_zero(self.estimator.target, key)
        chosen = runtime.cheap_random.integers(key, 1, len(self.starts))
        return runtime.arrays.place(self.starts)[chosen[0]]


def near_zero(target: Target, key: Key) -> HostArray:
    spread = 1.0 if can_have_pilot(target) else _FIRST_WEIGHTS
    return target.runtime.cheap_random.normal(key, target.size) * spread


def can_have_pilot(target: Target) -> bool:
    """A network has no one mode for a pilot run to describe, however few its weights."""
    return target.size <= SMALL and not (target.model.is_network or target.model.stream)
