"""The functions of a finished run, as functions of a host's `MCMC`."""

from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

_Options = ParamSpec("_Options")
_Read = TypeVar("_Read")
_Result = TypeVar("_Result")


def of_mcmc(
    read: Callable[[Any], _Read], function: Callable[Concatenate[_Read, _Options], _Result]
) -> Callable[Concatenate[Any, _Options], _Result]:
    def public(mcmc: Any, /, *args: _Options.args, **options: _Options.kwargs) -> _Result:
        return function(read(mcmc), *args, **options)

    public.__name__ = public.__qualname__ = function.__name__
    public.__doc__ = function.__doc__
    return public
