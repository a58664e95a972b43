"""A model's arguments."""

import inspect
from annotationlib import Format
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from minibatch_mcmc.arrays import HostArray

Call = tuple[tuple[Any, ...], dict[str, Any]]


def signature_of(model: Callable[..., Any]) -> inspect.Signature:
    """A model's annotations may name types that are imported only for type checking."""
    model = getattr(model, "__wrapped__", model)
    return inspect.signature(getattr(model, "forward", model), annotation_format=Format.FORWARDREF)


def named_arrays(
    model: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> dict[str, HostArray]:
    """The arrays among a model's arguments, under the names that the user knows them by."""
    pending = list(signature_of(model).bind_partial(*args, **kwargs).arguments.items())
    arrays = {}
    for name, value in pending:
        if isinstance(value, Mapping | list | tuple):
            items = value.items() if isinstance(value, Mapping) else enumerate(value)
            pending += [(f"{name}[{key!r}]", item) for key, item in items if not np.isscalar(item)]
        elif len(getattr(value, "shape", ())):
            arrays[name] = value
    return arrays


def replaced(value: Any, change: Callable[[Any], Any]) -> Any:
    """With `change` applied to each item in it. A container with no change stays the same object."""
    if isinstance(value, Mapping):
        items = {key: replaced(item, change) for key, item in value.items()}
        return value if all(items[key] is item for key, item in value.items()) else items
    if isinstance(value, list | tuple):
        parts = [replaced(item, change) for item in value]
        is_same = all(new is old for new, old in zip(parts, value, strict=True))
        return value if is_same else getattr(value, "_make", type(value))(parts)
    return change(value)
