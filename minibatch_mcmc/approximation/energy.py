"""The negative log posterior, as the search for modes sees it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from minibatch_mcmc.arrays import Array

# Points, as rows -> the energy at each, and its gradient
Energy = Callable[[Array], tuple[Array, Array]]
_ROUGH_ROWS, _ROUGH_ROWS_EACH = 2048, 32  # at least, and for each latent


class Energies(NamedTuple):
    exact: Energy
    rough: Energy  # an estimate from a fixed subset of the rows
    near: Callable[[Array], Energy]  # one that is right to second order at this point, and cheap


def rough_rows(latents: int) -> int:
    """Enough to show the basins. Rare categories are put right when an end is polished."""
    return max(_ROUGH_ROWS, _ROUGH_ROWS_EACH * latents)


def finite(energy: Energy, points: Array) -> tuple[Array, Array]:
    """With an infinite energy wherever it or its gradient is not finite."""
    if not len(points):
        return np.zeros(0), np.zeros_like(points)
    values, gradients = energy(points)
    is_finite = np.isfinite(values + gradients.sum(1))
    return np.where(is_finite, values, np.inf), np.where(is_finite[:, None], gradients, 0)


def probed(energy: Energy, points: Array) -> tuple[Array, Array]:
    """A point keeps its mass where only the host's gradient is not finite, which then counts as 0."""
    values, gradients = energy(points) if len(points) else (np.zeros(0), points)
    return np.where(np.isfinite(values), values, np.inf), np.nan_to_num(gradients, True, 0, 0, 0)


def tempered(energy: Energy, temperature: float) -> Energy:
    def divided(points: Array) -> tuple[Array, Array]:
        values, gradients = energy(points)
        return values / temperature, gradients / temperature

    return energy if temperature == 1 else divided
