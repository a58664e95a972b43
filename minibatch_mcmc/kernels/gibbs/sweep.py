"""What the discrete, the continuous and the plain sweep have in common."""

from abc import ABC, abstractmethod

import numpy as np

from minibatch_mcmc.arrays import Array
from minibatch_mcmc.model.validation import InvalidModel

# Stands for a term of minus infinity or NaN. Sums of it count the constraints that are broken.
BROKEN = -1e200


class NoAllowedState(InvalidModel):
    def __init__(self, is_proved: bool = False) -> None:
        super().__init__(
            "No state is possible: the model's constraints contradict each other, so its log "
            "density is minus infinity for all values of the latents that PoissonGibbs draws."
            if is_proved
            else "No state with a finite log density was found. Check that the model's constraints "
            "can all hold, and if they can, give a starting state that meets them."
        )


class Sweep(ABC):
    """Keeps nothing of a chain, so any number of chains and threads can share one."""

    is_minibatch = False
    search_reads, search_sweeps = 10**8, 10**5  # the most that `search` takes

    @abstractmethod
    def __call__(self, values: Array, sweeps: int, rng: np.random.Generator) -> tuple[Array, int]:
        """The next values, and the factors read. From an allowed state, they are allowed too."""

    @abstractmethod
    def allows(self, values: Array) -> bool: ...

    def search(self, values: Array, rng: np.random.Generator) -> Array:
        """An allowed state. No sweep adds to the broken constraints, so sweeps lead towards one."""
        sweeps, reads = 0, 0
        while not self.allows(values):
            if reads > self.search_reads or sweeps > self.search_sweeps:
                raise NoAllowedState
            values, more = self(values, sweeps // 4 + 1, rng)
            sweeps, reads = sweeps + sweeps // 4 + 1, reads + more
        return values
