"""ArviZ's two containers: the `InferenceData` of 0.23, and the `DataTree` of 1.0 and later.

Importing ArviZ takes seconds, which a run that is not exported need not wait for.
"""

from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from minibatch_mcmc.arrays import Array


def as_arviz(groups: Mapping[str, Mapping[str, Array]], **naming: Any) -> Any:
    """`naming` holds `dims` and `coords`."""
    import arviz

    if not _has_trees():
        return arviz.from_dict(**groups, **naming)
    groups = {group: _without_paths(arrays) for group, arrays in groups.items()}
    return arviz.from_dict(groups, **naming | {"dims": _without_paths(naming.get("dims", {}))})


def of_datasets(groups: Mapping[str, Any]) -> Any:
    import arviz
    import xarray

    return xarray.DataTree.from_dict(groups) if _has_trees() else arviz.InferenceData(**groups)


def escaped(name: str) -> str:
    """A name such as `nn/bias` is a path to a `DataTree` and to Zarr. `unquote` undoes this."""
    safe = quote(name, safe=" []$()")
    return f"%{ord(safe[0]):02X}{safe[1:]}" if safe.startswith((".", "__", "zarr.")) else safe


def _without_paths(named: Mapping[str, Any]) -> dict[str, Any]:
    return {escaped(name) if "/" in name else name: value for name, value in named.items()}


def _has_trees() -> bool:
    import arviz

    return not arviz.__version__.startswith("0.")
