"""Names for the types of arrays, and of functions of them."""

from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

type Array = NDArray[Any]
type HostArray = Any  # a JAX array or a torch tensor
type HostFunction = Callable[..., HostArray]
type Shape = tuple[int, ...]
