"""Compile with Numba, and keep the machine code on disk where that is possible."""

import contextlib
from collections.abc import Callable
from typing import Any

import numba


def compiled(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Like `numba.njit(cache=True)`, which fails at import if no folder can be written."""

    def decorate(function: Callable[..., Any]) -> Any:
        dispatcher = numba.njit(**options)(function)
        with contextlib.suppress(RuntimeError):
            dispatcher.enable_caching()
        return dispatcher

    return decorate
