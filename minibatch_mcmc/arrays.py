"""Array type names."""

from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
HostArray: TypeAlias = Any  # a JAX array or a torch tensor
Shape: TypeAlias = tuple[int, ...]
