"""Names for array types, and the one helper that all layers need."""

from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
HostArray: TypeAlias = Any  # a JAX array or a torch tensor
Shape: TypeAlias = tuple[int, ...]


def without_repeats(array: Array) -> Array:
    """The smallest array that broadcasts to the same values."""
    for axis in range(array.ndim):
        first = array[(*[slice(None)] * axis, slice(1))]
        if array.strides[axis] == 0 or (array == first).all():
            array = first
    return array
