"""Draws of a model's latents, from any method."""

from dataclasses import dataclass

from minibatch_mcmc.arrays import Array
from minibatch_mcmc.model.bound import BoundModel


@dataclass(frozen=True, repr=False)
class Fit:
    """What a baseline returns. `draws` holds each latent in its support, with a first axis of draws."""

    model: BoundModel
    draws: dict[str, Array]

    @property
    def count(self) -> int:
        return len(next(iter(self.draws.values())))
