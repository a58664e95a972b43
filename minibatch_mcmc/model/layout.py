"""All of a model's latents as one flat vector."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from minibatch_mcmc.arrays import Array, HostArray, Shape

_NEAR_ZERO = 0.3


class Layout:
    """Where each named array stands in one flat vector."""

    def __init__(self, shapes: Mapping[str, Shape]) -> None:
        self.shapes = dict(sorted(shapes.items()))
        self.slices: dict[str, slice] = {}
        self.size = 0
        for name, shape in self.shapes.items():
            self.slices[name] = slice(self.size, self.size + math.prod(shape))
            self.size += math.prod(shape)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Layout) and self.shapes == other.shapes

    def __hash__(self) -> int:
        return hash(tuple(self.shapes.items()))

    @property
    def empty(self) -> list[str]:
        """The sites with no unconstrained value, where a zoo model keeps what it took from its data."""
        return [name for name, at in self.slices.items() if at.start == at.stop]

    def split(self, flat: HostArray) -> dict[str, HostArray]:
        """Named views of the last axis."""
        batch = tuple(flat.shape[:-1])
        return {
            name: flat[..., self.slices[name]].reshape(batch + shape)
            for name, shape in self.shapes.items()
        }

    def join(self, xp: Any, values: Mapping[str, HostArray]) -> HostArray:
        """The inverse of `split`, for one point."""
        return xp.concat([xp.reshape(values[name], (-1,)) for name in self.shapes])

    def near_zero(self, *count: int) -> Array:
        """Fixed points for comparing two densities, where any density is likely to be finite."""
        return np.random.default_rng(0).uniform(-_NEAR_ZERO, _NEAR_ZERO, (*count, self.size))

    def check(self, values: Mapping[str, HostArray]) -> None:
        """Refuse starting values that do not fit the latent sites."""
        for name, shape in self.shapes.items():
            if name not in values:
                raise ValueError(f"The starting values lack the latent site '{name}'.")
            if tuple(np.shape(values[name])) != shape:
                raise ValueError(
                    f"The starting value of '{name}' has shape {tuple(np.shape(values[name]))}; "
                    f"in unconstrained space that site has shape {shape}."
                )
