"""Names for the types of arrays, and of functions of them."""

from collections.abc import Callable
from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
HostArray: TypeAlias = Any  # a JAX array or a torch tensor
HostFunction: TypeAlias = Callable[..., HostArray]
Shape: TypeAlias = tuple[int, ...]
