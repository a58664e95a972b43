"""ArviZ's container, a `DataTree`, and the names that it allows."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from minibatch_mcmc.arrays import Array


def as_arviz(groups: Mapping[str, Mapping[str, Array]], **naming: Any) -> Any:
    """`naming` holds `dims` and `coords`."""
    import arviz  # takes seconds, which a run that is not exported need not wait for

    groups = {group: _without_paths(arrays) for group, arrays in groups.items()}
    return arviz.from_dict(groups, **naming | {"dims": _without_paths(naming.get("dims", {}))})


def escaped(name: str) -> str:
    """A name such as `nn/bias` is a path to a `DataTree` and to Zarr. `unquote` undoes this."""
    safe = quote(name, safe=" []$()")
    return f"%{ord(safe[0]):02X}{safe[1:]}" if safe.startswith((".", "__", "zarr.")) else safe


def _without_paths(named: Mapping[str, Any]) -> dict[str, Any]:
    return {escaped(name) if "/" in name else name: value for name, value in named.items()}
