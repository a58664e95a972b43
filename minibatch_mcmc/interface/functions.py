"""The core's public functions take a `Host` first. Each host's package binds its own."""

import functools
import inspect
from collections.abc import Callable
from typing import Concatenate, ParamSpec, TypeVar

from minibatch_mcmc.interface.docstrings import documented
from minibatch_mcmc.results.host import Host

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


def for_host(
    host: Host, function: Callable[Concatenate[Host, _Parameters], _Result]
) -> Callable[_Parameters, _Result]:
    """`help`, editors and mypy all see the function's own signature, less the host."""

    @functools.wraps(function)
    def public(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Result:
        return function(host, *args, **kwargs)

    signature = inspect.signature(function)
    _, *parameters = signature.parameters.values()
    vars(public)["__signature__"] = signature.replace(parameters=parameters)
    public.__module__ = host.passages["package"]
    return documented(host.passages, public)
