"""Proposals near the present point, and the tuning of their step size."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from minibatch_mcmc.approximation.mixture import Mixture
from minibatch_mcmc.approximation.whitening import Whitening
from minibatch_mcmc.arrays import Array
from minibatch_mcmc.kernels.tunamh.surrogate import StandIn

_SHARE_READ = 1 / 16  # of the rows, at which a random walk's tuning stops lengthening its steps
_JITTER = -0.6, 0.3  # of a step's logarithm, so that no trajectory keeps returning to its start
_DIVERGENT = 1000  # the hosts' own threshold for a trajectory's energy error


class Proposal(NamedTuple):
    position: Array
    log_proposal_ratio: float
    gradients: int  # of the surrogate


class LocalMove(ABC):
    """A proposal that reads no rows, with the log of its reverse density over its own."""

    target_acceptance: ClassVar[float]

    @property
    def gradients(self) -> int:
        """Its cost: the gradients of the surrogate in a typical proposal."""
        return 0

    @abstractmethod
    def propose(
        self,
        rng: np.random.Generator,
        surrogate: StandIn,
        whitening: Whitening,
        position: Array,
        step_size: float,
    ) -> Proposal: ...

    def surplus(self, acceptance: float, share_read: float) -> float:
        """Positive if a step with this acceptance, which read this share of the rows, was too short."""
        return acceptance - self.target_acceptance


class RandomWalk(LocalMove):
    target_acceptance = 0.4

    def surplus(self, acceptance: float, share_read: float) -> float:
        """With χ > 0 longer steps cost rows, not acceptance, until all rows are read."""
        return max(min(acceptance - self.target_acceptance, 1 - share_read / _SHARE_READ), -1)

    def propose(
        self,
        rng: np.random.Generator,
        surrogate: StandIn,
        whitening: Whitening,
        position: Array,
        step_size: float,
    ) -> Proposal:
        return Proposal(position + step_size * rng.standard_normal(len(position)), 0.0, 0)


@dataclass(frozen=True)
class Hamiltonian(LocalMove):
    """Hamiltonian dynamics on the surrogate.

    The motion under a standard normal is solved exactly, as a rotation, and only the difference
    from it kicks the momentum. So the nearer to Gaussian, the longer a step can be.
    """

    leapfrog_steps: int
    target_acceptance = 0.85

    @property
    def gradients(self) -> int:
        return self.leapfrog_steps

    def propose(
        self,
        rng: np.random.Generator,
        surrogate: StandIn,
        whitening: Whitening,
        position: Array,
        step_size: float,
    ) -> Proposal:
        # Random lengths avoid resonance, and the short steps reach into narrow necks.
        leapfrog_steps = int(
            rng.integers(
                (self.leapfrog_steps + 1) // 2, self.leapfrog_steps + self.leapfrog_steps // 2 + 1
            )
        )
        angle = step_size * math.exp(rng.uniform(*_JITTER))
        momentum = rng.standard_normal(len(position))
        half_turn = complex(math.cos(angle / 2), -math.sin(angle / 2))
        phase = position + 1j * momentum
        for _ in range(leapfrog_steps):
            phase *= half_turn
            force = surrogate.gradient(whitening.theta(phase.real)) @ whitening.root + phase.real
            phase.imag += angle * force
            phase *= half_turn
            if not math.isfinite(force.sum()):
                break
        kinetic_loss = (momentum @ momentum - phase.imag @ phase.imag) / 2
        return Proposal(phase.real.copy(), float(kinetic_loss), leapfrog_steps)


@dataclass(frozen=True)
class WithinMode(Hamiltonian):
    """In the coordinates of the component that owns the point, with its tails held.

    A move to another component's point is refused, since the way back would have other coordinates.
    """

    mixture: Mixture

    def propose(
        self,
        rng: np.random.Generator,
        surrogate: StandIn,
        whitening: Whitening,
        position: Array,
        step_size: float,
    ) -> Proposal:
        theta = whitening.theta(position)
        mean, root, start = self.mixture.chart(np, theta)
        chart = Whitening(mean, root[:, root.any(0)])
        proposal = super().propose(rng, surrogate, chart, start[root.any(0)], step_size)
        end = chart.theta(proposal.position)
        if np.ptp(self.mixture.owners(np, np.stack([theta, end]))):
            return Proposal(position, -math.inf, 0)
        return proposal._replace(position=whitening.position(end))


def along_tails(
    rng: np.random.Generator, mixture: Mixture, whitening: Whitening, position: Array
) -> Proposal:
    here, size = whitening.theta(position[None]), len(position)
    there = mixture.along_tails(
        np, here, rng.random((1, 2 * size + 1)), rng.standard_normal((1, size))
    )
    before, after = mixture.log_density(np, np.vstack([here, there]))
    return Proposal(whitening.position(there[0]), before - after, 0)


def is_divergent(log_ratio: float) -> bool:
    return not log_ratio > -_DIVERGENT


def adapted(step_size: float, surplus: float, steps_so_far: float) -> float:
    """Robbins-Monro on the log scale. `surplus` is acceptance above its target."""
    return step_size * math.exp(surplus / math.sqrt(1 + steps_so_far / 4))
