"""How far to go along a Newton step."""

from collections.abc import Callable, Iterator

import numpy as np

from minibatch_mcmc.arrays import Array

ARMIJO = 1e-4  # the share of the gain that the slope promises, which a step must bring
_BOLDNESS = 4  # times the `safe_share`, for a single climb that need not stay in its basin
_HALVINGS = 50  # by then a step is lost in float64
_ON_A_WALL = 0.6  # a quadratic brings half the promised gain, and an exponential wall 0.63
_MOST_GROWTH = 64


def safe_share(points: Array, moves: Array) -> Array:
    """Of each move. A longer one could leap to where a bounded latent's transform is flat."""
    return np.asarray(1 / np.maximum((np.abs(moves) / (1 + np.abs(points) / 2)).max(-1), 1e-300))


def halvings(theta: Array, step: Array) -> Iterator[float]:
    """The shares of a step to try, the longest first."""
    longest = min(_BOLDNESS * float(safe_share(theta, step)), 1)
    return (longest / 2**count for count in range(_HALVINGS))


def step_length(
    gain_at: Callable[[Array], float], theta: Array, step: Array, promised: float
) -> float:
    """Halve until there is a gain; or double while it grows, as on an exponential wall."""
    lengths = list(halvings(theta, step))
    for length in lengths:
        gain = gain_at(theta + length * step)
        if np.isfinite(gain) and gain > ARMIJO * length * promised:
            break
    else:
        return 0.0
    if length == lengths[0] and gain > _ON_A_WALL * promised:
        most = min(_MOST_GROWTH, _BOLDNESS * float(safe_share(theta, step)) / 2)
        while length < most and gain + 1 < (more := gain_at(theta + 2 * length * step)):
            length, gain = 2 * length, more
    return length
