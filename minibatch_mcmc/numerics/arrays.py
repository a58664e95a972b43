"""Small operations on NumPy arrays."""

import numpy as np

from minibatch_mcmc.arrays import Array


def without_repeats(array: Array) -> Array:
    """The smallest array that broadcasts to the same values."""
    for axis in range(array.ndim):
        first = array[(*[slice(None)] * axis, slice(1))]
        if array.strides[axis] == 0 or (array == first).all():
            array = first
    return array


def evenly_spaced(length: int, count: int) -> Array:
    """So many places, from the first to the last. They repeat if `count` is above `length`."""
    return np.linspace(0, length - 1, count).astype(int)


def is_near(known: Array, other: Array, share: float, noise: float = 0.0) -> bool:
    """To within a `share` of the largest finite value that is `known`, and `noise`."""
    known, other = np.asarray(known, float), np.asarray(other, float)
    allowed = share * np.abs(known[np.isfinite(known)]).max(initial=0) + noise
    return known.shape == other.shape and np.allclose(known, other, 0, allowed, True)
