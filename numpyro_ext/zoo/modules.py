"""A user's Flax network, Linen or NNX, as a function of sampled weights."""

import math
from collections.abc import Callable
from typing import Any

import jax
from flax import errors, linen, nnx, traverse_util

from minibatch_mcmc.arrays import HostArray
from minibatch_mcmc.zoo.networks import Parameter, drawn, refuse_batch_norm
from minibatch_mcmc.zoo.primitives import Network, NewWeight

_Values = dict[str, HostArray]


def adopt(module: Any, last_layer: bool) -> Network:
    if isinstance(module, nnx.Module):
        return _NNX(module, last_layer)
    if isinstance(module, linen.Module):
        return _Linen(module, last_layer)
    raise TypeError(f"`network` must be a Flax module or a `zoo.ResNet`, not {type(module)}.")


def _run(
    apply: Callable[[_Values, HostArray], HostArray],
    values: _Values,
    X: HostArray,
    new: NewWeight,
    last_layer: bool,
) -> HostArray:
    """Flax keeps parameters sorted by name, so a trace tells the order of their use."""
    names = list(values)
    traced = jax.make_jaxpr(lambda x, X: apply(dict(zip(names, x, strict=True)), X))
    jaxpr = traced(list(values.values()), X)
    name_of = dict(zip(map(id, jaxpr.invars), names, strict=False))
    used = {name_of[id(x)]: 0 for step in jaxpr.eqns for x in step.invars if id(x) in name_of}
    parameters = [
        Parameter(name, shape, math.prod(shape[:-1]) * (len(shape) > 1), name.endswith(".scale"))
        for name, shape in ((name, values[name].shape) for name in used)
    ]
    return apply(values | drawn(parameters, new, last_layer), X)


class _NNX:
    def __init__(self, module: Any, last_layer: bool) -> None:
        self._module, self._last_layer = nnx.clone(module), last_layer
        self._module.eval()
        for path, layer in nnx.iter_graph(module):
            if isinstance(layer, nnx.BatchNorm) and not last_layer:
                raise refuse_batch_norm(_dotted(path))

    def __call__(self, X: HostArray, new: NewWeight, outputs: int) -> HostArray:
        split: Any = nnx.split(self._module, nnx.Param, ...)
        graph, parameters, rest = split
        flat = nnx.to_flat_state(parameters)

        def apply(values: _Values, X: HostArray) -> HostArray:
            state = [(path, old.replace(values[_dotted(path)])) for path, old in flat]
            return nnx.merge(graph, nnx.from_flat_state(state), rest, copy=True)(X)

        values = {_dotted(path): variable.get_value() for path, variable in flat}
        return _run(apply, values, X, new, self._last_layer)


class _Linen:
    def __init__(self, module: Any, last_layer: bool) -> None:
        if last_layer and module.scope is None:
            raise ValueError("`last_layer=True` needs trained weights: `module.bind(variables)`.")
        self._variables: Any
        self._module, self._variables = module.unbind() if module.scope else (module, None)
        self._last_layer = last_layer

    def __call__(self, X: HostArray, new: NewWeight, outputs: int) -> HostArray:
        with linen.intercept_methods(self._as_in_evaluation):
            variables = self._variables or jax.eval_shape(self._module.init, jax.random.key(0), X)

            def apply(values: _Values, X: HostArray) -> HostArray:
                parameters = traverse_util.unflatten_dict(values, sep=".")
                return self._module.apply({**variables, "params": parameters}, X)

            values = traverse_util.flatten_dict(variables["params"], sep=".")
            return _run(apply, values, X, new, self._last_layer)

    def _as_in_evaluation(self, method: Any, args: Any, kwargs: Any, context: Any) -> Any:
        layer = context.module
        if context.method_name == "__call__" and isinstance(layer, linen.Dropout):
            return args[0]
        if context.method_name == "__call__" and isinstance(layer, linen.BatchNorm):
            if self._last_layer:
                try:
                    return method(*args, **kwargs)
                except errors.ModifyScopeVariableError:  # it is in training mode
                    pass
            raise refuse_batch_norm(_dotted(layer.path))
        return method(*args, **kwargs)


def _dotted(path: tuple[Any, ...]) -> str:
    return ".".join(map(str, path))
