"""The whole-pass route: propose from a Gaussian fit, and test on all rows, with no gradient.

Independence proposals do not depend on the chain, so one pass over the data serves many of them.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from minibatch_mcmc.approximation.energy import Energy
from minibatch_mcmc.approximation.mixture import Component
from minibatch_mcmc.approximation.weighing import fitted, weigh
from minibatch_mcmc.approximation.whitening import Whitening
from minibatch_mcmc.arrays import Array
from minibatch_mcmc.errors import CannotMinibatch
from minibatch_mcmc.kernels.tunamh.acceptance import Decisions
from minibatch_mcmc.kernels.tunamh.chain import TunaChain
from minibatch_mcmc.kernels.tunamh.jumps import jumps_for, steps_for
from minibatch_mcmc.kernels.tunamh.local import Hamiltonian
from minibatch_mcmc.kernels.tunamh.surrogate import Points

_GLANCE = 256  # proposals
_HOPELESS = 0.25  # the rate of acceptance among them, below which no better fit would pass
_LEAST_ACCEPTANCE = 0.55  # below this NUTS is as fast, and reaches the tails more surely
# Many slight skews lose as many proposals as one long tail does, so few latents must lose fewer.
_LOSS, _LOSS_EACH = 0.1, 0.12  # the second is times the root of their number
_HEAVIEST = 12  # times the mean weight. A chain would stay about that long at such a proposal
_BLOCK_ROWS, _BLOCK_DRAWS = 2**26, 64  # rows that a block reads, unless it then has fewer draws
_STARTS = 32


class Density(NamedTuple):
    """Of the posterior on all rows, less a constant."""

    log_density: Callable[[Array], Array]  # at points, which are rows
    energy: Energy
    rows: int


@dataclass(frozen=True)
class WholeTest:
    """The plain Metropolis-Hastings test. The posterior is its own surrogate."""

    density: Density
    constant: float  # that makes the log density the host's

    @property
    def surrogate(self) -> WholeTest:
        return self

    @property
    def rows(self) -> int:
        return self.density.rows

    heavy_rows = rows

    @property
    def settings(self) -> dict[str, float]:
        return {}

    def at(self, thetas: Array) -> Points:
        values = self.density.log_density(thetas) + self.constant
        values = np.where(np.isfinite(values), values, -np.inf)
        return Points(thetas, thetas, values, values)

    def gradient(self, theta: Array) -> Array:
        return np.asarray(-self.density.energy(theta[None])[1][0])

    def is_cheap(self, points: Points) -> Array:
        return np.ones(len(points.theta), bool)

    def decide(
        self,
        rng: np.random.Generator,
        points: Points,
        origin: Array,
        destination: Array,
        log_proposal_ratio: Array | float,
    ) -> Decisions:
        log_ratio = points.log_surrogate[destination] - points.log_surrogate[origin]
        probability = np.fmax(np.exp(np.minimum(log_ratio + log_proposal_ratio, 0)), 0)
        return Decisions(probability, rng.random(len(origin)) < probability, 0 * origin)


def trial(
    density: Density, frame: Whitening, rng: np.random.Generator
) -> tuple[Whitening | None, float]:
    """A better fit, or None if no Gaussian comes near; and the rate at which it is accepted.

    The rate is given as 0 if some proposal shows a tail that the fit lacks.
    """

    def energy(points: Array) -> tuple[Array, Array]:
        return -density.log_density(points), np.zeros_like(points)

    components = [Component(frame, 0.0)]
    if weigh(energy, components, _GLANCE, rng).acceptance < _HOPELESS:
        return None, 0.0
    (component,), weighing = fitted(energy, components, rng)
    is_covered = weighing.weights.max() * len(weighing.weights) < _HEAVIEST
    return component.frame.aligned(), weighing.acceptance * is_covered


def whole_chain(test: WholeTest, frame: Whitening, acceptance: float, is_forced: bool) -> TunaChain:
    least = max(_LEAST_ACCEPTANCE, 1 - _LOSS - _LOSS_EACH * math.sqrt(len(frame.mean)))
    if acceptance < least and not is_forced:
        raise CannotMinibatch("the posterior is too far from Gaussian to be proposed from")
    starts = np.random.default_rng(0).standard_normal((_STARTS, len(frame.mean)))
    starts = starts[np.isfinite(test.at(frame.theta(starts)).log_surrogate)]
    steps = steps_for(acceptance)
    return TunaChain(
        test,
        frame,
        Hamiltonian(2),
        local_steps=1,
        jumps=jumps_for(acceptance) // 4,
        steps_per_draw=steps,
        starts=starts,
        step_size=math.pi / 4,
        longest_step=math.pi / 3,
        longest_block=max(_BLOCK_ROWS // (steps * max(test.rows, 1)), _BLOCK_DRAWS),
        knows_density=True,
    )
