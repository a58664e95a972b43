"""The protocol by which the hosts run every Markov chain."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from minibatch_mcmc.arrays import Array, HostArray

# Statistics go by ArviZ's names. Those that are not listed are floats.
STATISTIC_TYPES = {"diverging": bool, "rows_read": int, "n_steps": int, "cycle": int}


class Draws(NamedTuple):
    """Consecutive draws. Each field has one entry for each draw."""

    thetas: Sequence[HostArray] | Array  # flat vectors of unconstrained latents
    statistics: Mapping[str, Sequence[Any] | Array]


class Chain[State](ABC):
    """It keeps nothing of a run, so any number of runs and threads can share one.

    Its `State` is a named tuple of plain arrays, with `draws_done` among them.

    This base class is for array code over a `Runtime`, which NumPyro compiles into its driver's
    loop. It takes the runtime's keys as its `randomness`, and advances by one draw.
    """

    @abstractmethod
    def init(self, randomness: Any, theta: HostArray | None, num_warmup: int) -> State:
        """At `theta`, or else at a point of the chain's own choosing."""

    @abstractmethod
    def advance(self, randomness: Any, state: State) -> tuple[State, Draws]:
        """Make at least one draw. Only the first `num_warmup` draws of a run may tune anything."""

    @abstractmethod
    def theta(self, state: State) -> HostArray:
        """The latents where the state stands."""


class NumPyChain[State](Chain[State]):
    """It runs in float64 on the CPU, and takes a NumPy generator as its `randomness`.

    It advances by a block of draws, which spreads the cost of a call. A host hands them out.
    """

    starts_near_posterior: ClassVar[bool]  # when `init` is given no latents

    @property
    @abstractmethod
    def most_draws(self) -> int:
        """In one block."""

    @property
    def extra_statistics(self) -> tuple[str, ...]:
        """Those that it can give on request, beyond its kernel's own."""
        return ()

    @property
    @abstractmethod
    def blank_state(self) -> State:
        """One with the shapes and types of all its states."""

    @abstractmethod
    def moved_to(self, state: State, theta: Array) -> State:
        """With the same tuning, at other latents."""


def block_generator(seed: Sequence[int], draws_done: int) -> np.random.Generator:
    """Each block has a stream of its own, so a checkpoint need not hold a generator's state."""
    return np.random.Generator(np.random.SFC64([*seed, draws_done]))
