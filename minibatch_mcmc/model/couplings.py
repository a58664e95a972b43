"""Couplings between all pairs of sites, stated without listing them, and fields built on them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from minibatch_mcmc.arrays import Array, HostArray, Shape


@dataclass(frozen=True, eq=False)
class Couplings:
    """The weight of every pair of a lattice's sites. Make one with `lattice` or `all_pairs`.

    `pairwise` and the zoo's fields take it, and have examples.

    Args:
        shape: Of the lattice.
        weights: By the offset between two sites, on a torus that is twice the shape unless the
            lattice is periodic.
    """

    shape: Shape
    weights: Array

    @staticmethod
    def lattice(
        shape: Sequence[int], coupling: Callable[..., Array], periodic: bool = False
    ) -> Couplings:
        """Weights that depend only on the offset between two sites.

        Args:
            shape: One to three lengths.
            coupling: Takes one array of signed offsets for each axis, and gives the weights. An
                offset and its negative must have the same weight.
            periodic: Whether each axis wraps around.
        """
        if not 1 <= len(shape) <= 3 or min(shape) < 1:
            raise ValueError(f"A lattice has one to three axes, none empty; not {tuple(shape)}.")
        torus = [length if periodic else 2 * length for length in shape]
        offsets = np.meshgrid(*(signed_offsets(length) for length in torus), indexing="ij")
        with np.errstate(all="ignore"):
            weights = np.broadcast_to(coupling(*(1.0 * x for x in offsets)), torus).astype(float)
        weights.flat[0] = 0
        for offset, length in zip(offsets, shape, strict=True):
            weights[np.abs(offset) >= length] = 0
        mirrored = np.roll(np.flip(weights), 1, range(len(shape)))
        if not (np.isfinite(weights).all() and np.allclose(weights, mirrored, 1e-9, 0)):
            raise ValueError(
                "`coupling` must be finite, and the same for an offset and its negative."
            )
        return Couplings(tuple(shape), weights)

    @staticmethod
    def all_pairs(sites: int, coupling: float) -> Couplings:
        """The same weight for every pair.

        Args:
            sites: How many.
            coupling: The weight.
        """
        return Couplings.lattice(
            [sites], lambda offset: np.full(offset.shape, coupling), periodic=True
        )

    def check(self, states: Shape, table: Shape) -> None:
        if states != self.shape or len(table) != 2 or table[0] != table[1]:
            raise ValueError(
                f"`pairwise` needs states of shape {self.shape} and a square table, "
                f"not {states} and {table}."
            )


def signed_offsets(length: int) -> Array:
    return (np.arange(length) + length // 2) % length - length // 2


def pair_sum(
    xp: Any, states: HostArray, labels: HostArray, weights: HostArray, table: HostArray
) -> HostArray:
    """The sum over pairs of `weight * table[state, state]`, by convolution. `labels` count the states."""
    axes, torus = tuple(range(states.ndim)), tuple(weights.shape)
    indicators = xp.astype(states[..., None] == labels, weights.dtype)
    spectrum = xp.fft.rfftn(indicators, s=torus, axes=axes) * xp.fft.rfftn(weights)[..., None]
    fields = xp.fft.irfftn(spectrum, s=torus, axes=axes)[tuple(map(slice, states.shape))]
    return xp.sum(fields * (indicators @ table)) / 2
