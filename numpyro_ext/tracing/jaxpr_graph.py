"""Translate a jaxpr into the core's graph."""

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from minibatch_mcmc.arrays import HostArray
from minibatch_mcmc.graph.nodes import Node, ancestors, evaluate
from numpyro_ext.tracing.lookups import addressed_lengths, filled_lookup, has_own_fill

_MOVES_OF_FIRST = (
    "gather",
    "slice",
    "dynamic_slice",
    "transpose",
    "rev",
    "split",
    "unstack",
    "tile",
)
_MOVES = {"pad": (0, 1), "dynamic_update_slice": (0, 1), "scatter": (0, 2)}
# JAX's functions whose derivative rule only restates, more stably, that of their body.
_PLAIN_RULES = re.compile(r"(logaddexp|relu|xlogy|xlog1py) at .*\bjax[/\\]_src\b")
Keeps = Callable[[Any], bool]  # whether a call with a derivative rule stays one operation


def has_backward_rule(equation: Any) -> bool:
    return bool(equation.primitive.name == "custom_vjp_call")


def has_plain_rule(equation: Any) -> bool:
    return bool(_PLAIN_RULES.match(equation.params["call_jaxpr"].debug_info.func_src_info))


def trace_graph(
    function: Callable[..., Sequence[HostArray]],
    inputs: Sequence[tuple[Node, Any]],
    keeps_derivative: Keeps = has_backward_rule,
) -> tuple[list[Node], str]:
    """The output nodes of `function`, given a node and an example for each input; and its text.

    Calls are inlined, except chosen ones with a derivative rule.
    """
    jaxpr = jax.make_jaxpr(function)(*(example for _, example in inputs))
    return _inline(jaxpr, [node for node, _ in inputs], keeps_derivative), str(jaxpr)


def without_dead_code(function: Callable[[Any], Any], argument: Any) -> Any:
    """`function(argument)`. JAX would copy unused data into the program before dropping them."""
    jaxpr, shapes = jax.make_jaxpr(function, return_shape=True)(argument)
    values = jax.tree.leaves(argument)
    inputs = [Node("latent", value.shape) for value in values]
    results = evaluate(_inline(jaxpr, inputs), dict(zip(inputs, values, strict=True)))
    return jax.tree.unflatten(jax.tree.structure(shapes), results)


class DerivativeRule:
    """A call with a derivative of its own. JAX holds that only for the shapes it was traced with."""

    def __init__(self, equation: Any, sources: Sequence[Node]) -> None:
        self._equation = equation
        self._moving = [at for at, x in enumerate(sources) if x.latent and x.kind == "f"]

    def __call__(self, *values: HostArray) -> Sequence[HostArray]:
        return _bind(self._equation, None, self._equation.params, *values)

    def resized(self, resize: Callable[[Any], Any]) -> Callable[..., Sequence[HostArray]]:
        """The call and its backward pass, each traced again as `resized_jaxpr` does."""
        forward = _resized_function(self._equation.params["call_jaxpr"], resize)

        def backward(values: Sequence[HostArray], cotangents: Sequence[HostArray]) -> Any:
            floats = [x for x in cotangents if x.dtype != jax.dtypes.float0]
            results = _resized_function(self._backward, resize)(*values, *floats)
            return tuple(map(dict(zip(self._moving, results, strict=True)).get, range(len(values))))

        function = jax.custom_vjp(forward)
        function.defvjp(lambda *values: (forward(*values), values), backward)
        return function

    @functools.cached_property
    def _backward(self) -> Any:
        outputs = [at for at, x in enumerate(self._equation.outvars) if _is_float(x.aval)]

        def backward(values: list[HostArray], cotangents: list[HostArray]) -> Any:
            def call(*moving: HostArray) -> list[HostArray]:
                given = dict(enumerate(values)) | dict(zip(self._moving, moving, strict=True))
                results = self(*given.values())
                return [results[at] for at in outputs]

            return jax.vjp(call, *(values[at] for at in self._moving))[1](cotangents)

        inputs = [_example(x.aval) for x in self._equation.invars]
        return jax.make_jaxpr(backward)(
            inputs, [_example(self._equation.outvars[at].aval) for at in outputs]
        )


def resized_jaxpr(jaxpr: Any, resize: Callable[[Any], Any]) -> Any:
    """Trace it again, with `resize` applied to its inputs' shapes and its operations' parameters."""
    function = _resized_function(jaxpr, resize, keeps=lambda _: True)
    return jax.make_jaxpr(function)(*(_example(aval, resize) for aval in jaxpr.in_avals))


def in_graph(jaxpr: Any, keeps: Keeps = lambda _: False) -> tuple[list[Node], list[Node]]:
    """A program's inputs and outputs."""
    inputs = [Node("latent", aval.shape, kind=_kind(aval)) for aval in jaxpr.in_avals]
    return inputs, _inline(jaxpr, inputs, keeps)


def _example(aval: Any, resize: Callable[[Any], Any] = tuple) -> Any:
    return jax.ShapeDtypeStruct(resize(aval.shape), aval.dtype, weak_type=aval.weak_type)


def _resized_function(
    jaxpr: Any, resize: Callable[[Any], Any], keeps: Keeps = lambda _: False
) -> Callable[..., list[HostArray]]:
    inputs, outputs = in_graph(jaxpr, keeps)
    for node in ancestors(outputs):
        node.params = resize(node.params)
    return lambda *values: evaluate(outputs, dict(zip(inputs, values, strict=True)))


def _inline(jaxpr: Any, inputs: Sequence[Node], keeps: Keeps = has_backward_rule) -> list[Node]:
    nodes = dict(zip(jaxpr.invars, inputs, strict=True))
    for variable, value in zip(jaxpr.constvars, jaxpr.consts, strict=True):
        nodes[variable] = _constant(value, variable.aval)

    def read(atom: Any) -> Node:
        return _constant(atom.val, atom.aval) if isinstance(atom, core.Literal) else nodes[atom]

    for equation in jaxpr.eqns:
        name, sources = equation.primitive.name, tuple(map(read, equation.invars))
        if name in ("jit", "remat2", "checkpoint"):  # a batch has little memory to save
            results = _inline(equation.params["jaxpr"], sources, keeps)
        elif name in ("custom_jvp_call", "custom_vjp_call"):
            is_kept = any(x.latent for x in sources) and keeps(equation)
            results = (
                _with_rule(equation, sources)
                if is_kept
                else _inline(equation.params["call_jaxpr"], sources, keeps)
            )
        elif has_own_fill(equation):
            lookup = jax.make_jaxpr(functools.partial(filled_lookup, equation.params))
            results = _inline(lookup(*(_example(x.aval) for x in equation.invars)), sources)
        else:
            results = [_node(equation, sources, at) for at in range(len(equation.outvars))]
        nodes.update(zip(equation.outvars, results, strict=True))
    return [read(atom) for atom in jaxpr.outvars]


def _with_rule(equation: Any, sources: tuple[Node, ...]) -> list[Node]:
    def call(output: int, params: dict[str, Any], *values: HostArray) -> HostArray:
        return params["rule"](*_as_traced(equation, values))[output]

    name = f"{equation.primitive.name} of {equation.params['call_jaxpr'].debug_info.func_name}"
    params, addressed = {"rule": DerivativeRule(equation, sources)}, addressed_lengths(equation)
    return [
        Node(
            name,
            x.aval.shape,
            sources,
            functools.partial(call, at),
            params,
            kind=_kind(x.aval),
            addressed=addressed,
        )
        for at, x in enumerate(equation.outvars)
    ]


def _constant(value: Any, aval: Any) -> Node:
    if not isinstance(value, jax.Array):
        value = np.asarray(value, aval.dtype)
    return Node("constant", aval.shape, value=value, kind=_kind(aval))


def _node(equation: Any, sources: tuple[Node, ...], output: int) -> Node:
    op, detail = _classify(equation)
    call = functools.partial(_bind, equation, output)
    aval = equation.outvars[output].aval
    return Node(
        op,
        aval.shape,
        sources,
        call,
        equation.params,
        detail,
        kind=_kind(aval),
        addressed=addressed_lengths(equation),
    )


def _classify(equation: Any) -> tuple[str, Any]:
    name, params, count = equation.primitive.name, equation.params, len(equation.invars)
    if name == "convert_element_type":
        both_float = all(_is_float(v.aval) for v in (*equation.invars, *equation.outvars))
        return ("copy" if both_float else name), None
    if name in ("reshape", "squeeze"):
        return ("move", (0,)) if name == "reshape" and params["dimensions"] else ("reshape", None)
    if name == "scatter" and params["update_jaxpr"] is not None:
        return "scatter of a function", None
    if name in _MOVES_OF_FIRST or name in _MOVES:
        return "move", _MOVES.get(name, (0,))
    if name in ("concatenate", "stack", "select_n"):
        return "move", tuple(range(name == "select_n", count))
    if name == "broadcast_in_dim":
        return "broadcast", params["broadcast_dimensions"]
    if name.startswith("reduce_") and "axes" in params:
        return name.replace("reduce_sum", "sum"), tuple(params["axes"])
    if name == "dot_general":
        return "contract", params["dimension_numbers"]
    return {"add_any": "add"}.get(name, name), None


def _kind(aval: Any) -> str:
    return "f" if _is_float(aval) else "b" if aval.dtype == np.bool_ else "i"


def _is_float(aval: Any) -> bool:
    return bool(jnp.issubdtype(aval.dtype, jnp.floating))


def _bind(
    equation: Any, output: int | None, params: dict[str, Any], *values: HostArray
) -> HostArray:
    """Apply the primitive. Given a float64 operand, work in float64 if the primitive allows it."""
    primitive = equation.primitive
    if "bitcast" in primitive.name or any(core.jaxprs_in_params(params)):
        values = _as_traced(equation, values)
    elif any(value.dtype == np.float64 for value in values):
        values = tuple(
            jax.lax.convert_element_type(x, np.float64) if _is_float(x) else x for x in values
        )
        params = {key: _widened(value) for key, value in params.items()}
    result = primitive.bind(*values, **primitive.get_bind_params(params))
    return result[output] if primitive.multiple_results and output is not None else result


def _as_traced(equation: Any, values: Sequence[HostArray]) -> tuple[HostArray, ...]:
    """Widened operands, in their own precision again."""
    return tuple(
        value
        if value.dtype == x.aval.dtype or not _is_float(x.aval)
        else jax.lax.convert_element_type(value, x.aval.dtype)
        for value, x in zip(values, equation.invars, strict=True)
    )


def _widened(param: Any) -> Any:
    return np.dtype(np.float64) if isinstance(param, np.dtype) and param == np.float32 else param
