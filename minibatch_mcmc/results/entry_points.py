"""The core's functions, as functions of a host's `MCMC` or model."""

from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

from minibatch_mcmc.model.arguments import Call

_Options = ParamSpec("_Options")
_Read = TypeVar("_Read")
_Result = TypeVar("_Result")


def of_mcmc(
    read: Callable[[Any], _Read], function: Callable[Concatenate[_Read, _Options], _Result]
) -> Callable[Concatenate[Any, _Options], _Result]:
    def public(mcmc: Any, /, *args: _Options.args, **options: _Options.kwargs) -> _Result:
        return function(read(mcmc), *args, **options)

    _name_after(public, function)
    return public


def of_model(
    bind: Callable[[Any, Call], Any], function: Callable[..., _Result]
) -> Callable[..., _Result]:
    def public(model: Any, /, *data: Any, **options: Any) -> _Result:
        return function(bind(model, (data, {})), **options)

    _name_after(public, function)
    return public


def _name_after(public: Any, function: Any) -> None:
    public.__name__ = public.__qualname__ = function.__name__
    public.__doc__ = function.__doc__
