"""Find the line of a user's model that led to a site or an operation."""

import functools
import inspect
import linecache
import sysconfig
import traceback
from collections.abc import Iterable
from pathlib import PurePath

_LIBRARIES = frozenset(
    (
        "jax",
        "jaxlib",
        "numpyro",
        "flax",
        "equinox",
        "torch",
        "pyro",
        "array_api_compat",
        "opt_einsum",
    )
)
_OURS = PurePath(__file__).parents[2]
_PACKAGES = tuple(str(_OURS / name) for name in ("minibatch_mcmc", "numpyro_ext", "pyro_ext"))
_LONGEST = 100  # characters of the line that are shown


def user_line(frames: Iterable[tuple[str, int]]) -> str:
    """From a stack of files and line numbers, innermost first. It is empty outside a model."""
    found, is_in_model = None, False
    for path, number in frames:
        if found is None and _is_users(path):
            found = path, number
        if is_in_model := found is not None and path.endswith("full_model.py"):
            break
    if found is None or not is_in_model:
        return ""
    text = linecache.getline(*found).strip()[:_LONGEST]
    return f"{PurePath(found[0]).name}, line {found[1]}" + (f": {text}" if text else "")


def present_line() -> str:
    stack = traceback.walk_stack(inspect.currentframe())
    return user_line((frame.f_code.co_filename, number) for frame, number in stack)


@functools.cache
def _is_users(path: str) -> bool:
    parts = PurePath(path).parts
    if "site-packages" in parts:
        name = parts[parts.index("site-packages") + 1]
        return name not in _LIBRARIES and not path.startswith(_PACKAGES)
    return not path.startswith((*_PACKAGES, sysconfig.get_path("stdlib"), "<frozen"))
