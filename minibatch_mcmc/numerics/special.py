"""A special function for which SciPy's is too slow."""

import numpy as np
from scipy import special

from minibatch_mcmc.arrays import Array

_SHIFT = 10  # steps of the recurrence, after which the series is good to float64
_BERNOULLI = special.bernoulli(14)[2::2]


def polygamma(order: int, x: Array) -> Array:
    """The magnitude, for order 1 or 2, by recurrence and Stirling's series."""
    near = 1 / np.add.outer(np.arange(_SHIFT), x)
    powers = near * near if order == 1 else 2 * near * near * near
    far = 1 / (x + _SHIFT)
    series = _BERNOULLI * (2 * np.arange(1, len(_BERNOULLI) + 1) + 1) ** (order - 1)
    tail = 1 + far * (order / 2 + far * np.polyval(series[::-1], far * far))
    return np.asarray(powers.sum(0) + tail * (far if order == 1 else far * far))
