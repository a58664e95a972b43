"""The core's public functions take a `Host` first. Each host's package binds its own."""

import functools
import inspect
from collections.abc import Callable
from typing import Concatenate

from minibatch_mcmc.interface.docstrings import documented
from minibatch_mcmc.results.host import Host


def for_host[**Parameters, Result](
    host: Host, function: Callable[Concatenate[Host, Parameters], Result]
) -> Callable[Parameters, Result]:
    """`help`, editors and mypy all see the function's own signature, less the host."""

    @functools.wraps(function)
    def public(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        return function(host, *args, **kwargs)

    signature = inspect.signature(function)
    _, *parameters = signature.parameters.values()
    vars(public)["__signature__"] = signature.replace(parameters=parameters)
    public.__module__ = host.passages["package"]
    return documented(host.passages, public)
