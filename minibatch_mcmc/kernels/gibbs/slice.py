"""The move for one bounded continuous variable. Numba can compile it as it stands."""

from typing import Any

import numpy as np

_MOST_SHRINKS = 200  # by then the interval is a point in float64


def slice_move(
    log_density: Any, arguments: Any, here: float, low: float, high: float, rng: np.random.Generator
) -> tuple[float, int]:
    """Shrink from the whole interval, so that any mode can be reached. Also counts the evaluations."""
    level, count = log_density(here, arguments) - rng.standard_exponential(), 1
    while True:
        there = low + (high - low) * rng.random()
        count += 1
        if there == here or log_density(there, arguments) >= level or count > _MOST_SHRINKS:
            return (there if count <= _MOST_SHRINKS else here), count
        low, high = (there, high) if there < here else (low, there)
