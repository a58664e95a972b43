"""The TunaMH chain. It is advanced a block of draws at a time, which the hosts hand out."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from minibatch_mcmc.approximation.mixture import Mixture
from minibatch_mcmc.approximation.whitening import Whitening
from minibatch_mcmc.arrays import Array
from minibatch_mcmc.kernels.tunamh.acceptance import AcceptanceTest, Decisions
from minibatch_mcmc.kernels.tunamh.collapsed import Collapsed
from minibatch_mcmc.kernels.tunamh.jumps import jump
from minibatch_mcmc.kernels.tunamh.local import (
    Hamiltonian,
    Proposal,
    RandomWalk,
    adapted,
    along_tails,
    is_divergent,
)
from minibatch_mcmc.kernels.tunamh.steps import Steps
from minibatch_mcmc.numerics.threads import numerics

_LOCAL_STEPS = 48  # in a block, so that a slow chain still reports its progress
_ORIGIN, _DESTINATION = np.array([0]), np.array([1])


def most_draws(size: int) -> int:
    """In a block. Longer ones spread the fixed costs, but NumPyro's progress bar copies them."""
    return int(np.clip(2**16 // size, 64, 1024))


class Cursor(NamedTuple):
    """All that a chain carries from one block to the next."""

    position: Array
    step_size: float
    draws_done: int


@dataclass(frozen=True)
class Chain:
    """A sweep is `local_steps` local moves, then `jumps` independence moves."""

    test: AcceptanceTest
    whitening: Whitening
    moves: Collapsed | Hamiltonian | RandomWalk
    local_steps: int
    jumps: int
    steps_per_draw: int
    starts: Array  # positions to choose from
    step_size: float
    longest_step: float | None  # None keeps the step size fixed
    audit: Callable[[np.random.Generator, Steps, int], None] | None = None
    mixture: Mixture | None = None  # of the jumps, if there are several modes or a heavy tail

    def start(self, rng: np.random.Generator, theta: Array | None = None) -> Cursor:
        position = rng.choice(self.starts) if theta is None else self.whitening.position(theta)
        return Cursor(position, self.step_size, 0)

    def advance(
        self, rng: np.random.Generator, cursor: Cursor, num_warmup: int, most: int | None = None
    ) -> Steps:
        """The next block. The step size is tuned during the first `num_warmup` draws only."""
        per_draw, local_share = (
            self.steps_per_draw,
            self.local_steps / (self.local_steps + self.jumps),
        )
        count = per_draw * int(
            np.clip(
                _LOCAL_STEPS / local_share // per_draw, 1, most or most_draws(len(cursor.position))
            )
        )
        position, step_size, first = cursor.position, cursor.step_size, cursor.draws_done * per_draw
        parts, done = [], 0
        with numerics():
            while done < count:
                if done % (self.local_steps + self.jumps) < self.local_steps:
                    is_tuning = first + done < num_warmup * per_draw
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
                self.audit(rng, steps, cursor.draws_done)
        return steps.grouped(per_draw)

    def thetas(self, positions: Array) -> Array:
        with numerics():
            return self.whitening.theta(positions)

    def _local_step(
        self, rng: np.random.Generator, position: Array, step_size: float, tuned: float | None
    ) -> Steps:
        """`tuned` counts the local steps that have tuned the step size; None ends the tuning."""
        test, surrogate = self.test, self.test.surrogate
        proposal = self.moves.propose(rng, surrogate, self.whitening, position, step_size)
        end, decision, log_ratio = self._tested(rng, position, proposal)
        diverging = proposal.gradients > 0 and is_divergent(log_ratio)
        if tuned is not None and self.longest_step is not None:
            surplus = decision.probability[0] - self.moves.target_acceptance
            if isinstance(self.moves, RandomWalk):
                # With chi > 0 longer steps cost rows, not acceptance, until all rows are read.
                surplus = max(min(surplus, 1 - 16 * decision.rows_read[0] / test.rows), -1)
            step_size = min(adapted(step_size, surplus, tuned), self.longest_step)
        rows_read = decision.rows_read + surrogate.heavy_rows * (proposal.gradients + 1)
        if self.mixture and self.mixture.redrawn.any():
            end, more, _ = self._tested(
                rng, end, along_tails(rng, self.mixture, self.whitening, end)
            )
            rows_read += more.rows_read + surrogate.heavy_rows
        return Steps(
            end[None], decision.probability, rows_read, np.array([step_size]), np.array([diverging])
        )

    def _tested(
        self, rng: np.random.Generator, position: Array, proposal: Proposal
    ) -> tuple[Array, Decisions, float]:
        """Where the chain then stands, the decision, and the log ratio on the surrogate."""
        ends, ratio = np.stack([position, proposal.position]), proposal.log_proposal_ratio
        points = self.test.surrogate.at(self.whitening.theta(ends))
        decision = self.test.decide(rng, points, _ORIGIN, _DESTINATION, ratio)
        before, after = points.log_surrogate
        return ends[int(decision.accepted[0])], decision, after - before + ratio


def after(cursor: Cursor, draws: Steps) -> Cursor:
    """Where a chain stands once it has made `draws`."""
    done = cursor.draws_done + len(draws.position)
    return Cursor(draws.position[-1], float(draws.step_size[-1]), done)
