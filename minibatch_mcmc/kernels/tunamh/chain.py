"""The TunaMH chain."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from minibatch_mcmc.approximation.mixture import Mixture
from minibatch_mcmc.approximation.whitening import Whitening
from minibatch_mcmc.arrays import Array
from minibatch_mcmc.kernels.chain import Draws, NumPyChain
from minibatch_mcmc.kernels.tunamh.acceptance import Decisions, Test
from minibatch_mcmc.kernels.tunamh.jumps import jump
from minibatch_mcmc.kernels.tunamh.local import (
    LocalMove,
    Proposal,
    adapted,
    along_tails,
    is_divergent,
)
from minibatch_mcmc.kernels.tunamh.steps import Steps
from minibatch_mcmc.numerics.threads import numerics

_LOCAL_STEPS = 48  # in a block, so that a slow chain still reports its progress
# Longer blocks spread the fixed costs, but NumPyro's progress bar copies the block at each draw.
_BLOCK_NUMBERS, _BLOCK_DRAWS = 2**16, (64, 1024)
_ORIGIN, _DESTINATION = np.array([0]), np.array([1])


class TunaState(NamedTuple):
    position: Array  # whitened
    step_size: float
    draws_done: int
    num_warmup: int


@dataclass(frozen=True)
class TunaChain(NumPyChain[TunaState]):
    """A sweep is `local_steps` local moves, then `jumps` independence moves."""

    test: Test
    whitening: Whitening
    moves: LocalMove
    local_steps: int
    jumps: int
    steps_per_draw: int
    starts: Array  # positions to choose from
    step_size: float
    longest_step: float | None  # None keeps the step size fixed
    audit: Callable[[np.random.Generator, Steps, int], None] | None = None
    mixture: Mixture | None = None  # of the jumps, if there are several modes or a heavy tail
    longest_block: int = _BLOCK_DRAWS[1]  # in draws
    knows_density: bool = False  # its surrogate is the posterior
    starts_near_posterior = True

    @property
    def most_draws(self) -> int:
        return int(np.clip(_BLOCK_NUMBERS // len(self.whitening.mean), *_BLOCK_DRAWS))

    @property
    def extra_statistics(self) -> tuple[str, ...]:
        return ("lp", "n_steps") if self.knows_density else ()

    @property
    def blank_state(self) -> TunaState:
        return TunaState(np.zeros(len(self.whitening.mean)), 0.0, 0, 0)

    def init(
        self, randomness: np.random.Generator, theta: Array | None, num_warmup: int
    ) -> TunaState:
        position = (
            randomness.choice(self.starts) if theta is None else self.whitening.position(theta)
        )
        return TunaState(position, self.step_size, 0, num_warmup)

    def theta(self, state: TunaState) -> Array:
        return self.whitening.theta(state.position)

    def moved_to(self, state: TunaState, theta: Array) -> TunaState:
        return state._replace(position=self.whitening.position(theta))

    def advance(self, randomness: np.random.Generator, state: TunaState) -> tuple[TunaState, Draws]:
        with numerics():
            state, draws = self.block(randomness, state, min(self.most_draws, self.longest_block))
            statistics = draws._asdict() | {"n_steps": np.full(len(draws.lp), self.steps_per_draw)}
            return state, Draws(self.whitening.theta(statistics.pop("position")), statistics)

    def block(
        self, rng: np.random.Generator, state: TunaState, most: int
    ) -> tuple[TunaState, Steps]:
        """At most so many draws, as whitened positions."""
        per_draw, sweep = self.steps_per_draw, self.local_steps + self.jumps
        local_share = self.local_steps / sweep
        count = per_draw * int(np.clip(_LOCAL_STEPS / local_share // per_draw, 1, most))
        position, step_size, first = state.position, state.step_size, state.draws_done * per_draw
        parts, done = [], 0
        while done < count:
            if done % sweep < self.local_steps:
                is_tuning = first + done < state.num_warmup * per_draw
                tuned = (first + done) * local_share if is_tuning else None
                steps = self._local_step(rng, position, step_size, tuned)
            else:
                jumps = min(self.jumps, count - done)
                steps = jump(
                    rng, self.test, self.whitening, position, jumps, step_size, self.mixture
                )
            position, step_size = steps.position[-1], float(steps.step_size[-1])
            parts.append(steps)
            done += len(steps.position)
        steps = Steps.join(parts)
        if self.audit:
            self.audit(rng, steps, state.draws_done)
        draws_done = state.draws_done + count // per_draw
        return TunaState(position, step_size, draws_done, state.num_warmup), steps.grouped(per_draw)

    def _local_step(
        self, rng: np.random.Generator, position: Array, step_size: float, tuned: float | None
    ) -> Steps:
        """`tuned` counts the local steps that have tuned the step size; None ends the tuning."""
        test, surrogate = self.test, self.test.surrogate
        proposal = self.moves.propose(rng, surrogate, self.whitening, position, step_size)
        end, decision, log_ratio, lp = self._tested(rng, position, proposal)
        diverging = proposal.gradients > 0 and is_divergent(log_ratio)
        if tuned is not None and self.longest_step is not None:
            surplus = self.moves.surplus(decision.probability[0], decision.rows_read[0] / test.rows)
            step_size = min(adapted(step_size, surplus, tuned), self.longest_step)
        rows_read = decision.rows_read + surrogate.heavy_rows * (proposal.gradients + 1)
        if self.mixture and self.mixture.redrawn.any():
            end, more, _, lp = self._tested(
                rng, end, along_tails(rng, self.mixture, self.whitening, end)
            )
            rows_read += more.rows_read + surrogate.heavy_rows
        return Steps(
            end[None],
            decision.probability,
            rows_read,
            np.array([step_size]),
            np.array([diverging]),
            lp,
        )

    def _tested(
        self, rng: np.random.Generator, position: Array, proposal: Proposal
    ) -> tuple[Array, Decisions, float, Array]:
        """Where the chain then stands, the decision; and the surrogate's log ratio and log density."""
        ends, ratio = np.stack([position, proposal.position]), proposal.log_proposal_ratio
        points = self.test.surrogate.at(self.whitening.theta(ends))
        decision = self.test.decide(rng, points, _ORIGIN, _DESTINATION, ratio)
        before, after = points.log_surrogate
        at = decision.accepted.astype(int)
        return ends[at[0]], decision, after - before + ratio, points.log_surrogate[at]
