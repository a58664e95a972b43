"""Translate a jaxpr into the core's graph."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from minibatch_mcmc.arrays import HostArray, Shape
from minibatch_mcmc.graph.nodes import Node, ancestors, evaluate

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


def trace_graph(
    function: Callable[..., Sequence[HostArray]],
    inputs: Sequence[tuple[Node, Any]],
    keeps_derivative: Callable[[Shape], bool] = lambda _: False,
) -> tuple[list[Node], str]:
    """The output nodes of `function`, given a node and an example for each input; and its text.

    Calls are inlined, except those with a backward rule, and chosen ones with a forward rule.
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


def resized_jaxpr(closed: Any, resize: Callable[[Any], Any]) -> Any:
    """Trace it again, with `resize` applied to its inputs' shapes and its operations' parameters."""
    inputs = [Node("latent", aval.shape) for aval in closed.in_avals]
    outputs = _inline(closed, inputs)
    for node in ancestors(outputs):
        node.params = resize(node.params)
    examples = [
        jax.ShapeDtypeStruct(resize(aval.shape), aval.dtype, weak_type=aval.weak_type)
        for aval in closed.in_avals
    ]
    return jax.make_jaxpr(lambda *x: evaluate(outputs, dict(zip(inputs, x, strict=True))))(
        *examples
    )


def _inline(
    closed: Any, inputs: Sequence[Node], keeps: Callable[[Shape], bool] = lambda _: False
) -> list[Node]:
    jaxpr = closed.jaxpr
    nodes = dict(zip(jaxpr.invars, inputs, strict=True))
    for variable, value in zip(jaxpr.constvars, closed.consts, strict=True):
        nodes[variable] = _constant(value, variable.aval)

    def read(atom: Any) -> Node:
        return _constant(atom.val, atom.aval) if isinstance(atom, core.Literal) else nodes[atom]

    for equation in jaxpr.eqns:
        name, sources = equation.primitive.name, tuple(map(read, equation.invars))
        if name == "jit":
            results = _inline(equation.params["jaxpr"], sources, keeps)
        elif name == "custom_jvp_call" and not keeps(equation.outvars[0].aval.shape):
            results = _inline(equation.params["call_jaxpr"], sources, keeps)
        else:
            results = [_node(equation, sources, at) for at in range(len(equation.outvars))]
        nodes.update(zip(equation.outvars, results, strict=True))
    return [read(atom) for atom in jaxpr.outvars]


def _constant(value: Any, aval: Any) -> Node:
    if not isinstance(value, jax.Array):
        value = np.asarray(value, aval.dtype)
    return Node("constant", aval.shape, value=value, kind=_kind(aval))


def _node(equation: Any, sources: tuple[Node, ...], output: int) -> Node:
    op, detail = _classify(equation)
    call = functools.partial(_bind, equation, output)
    aval = equation.outvars[output].aval
    return Node(op, aval.shape, sources, call, equation.params, detail, kind=_kind(aval))


def _classify(equation: Any) -> tuple[str, Any]:
    name, params, count = equation.primitive.name, equation.params, len(equation.invars)
    if name == "convert_element_type":
        both_float = all(_is_float(v.aval) for v in (*equation.invars, *equation.outvars))
        return ("copy" if both_float else name), None
    if name in ("reshape", "squeeze"):
        return ("move", (0,)) if name == "reshape" and params["dimensions"] else ("reshape", None)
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


def _bind(equation: Any, output: int, params: dict[str, Any], *values: HostArray) -> HostArray:
    """Apply the primitive. Given a float64 operand, work in float64 if the primitive allows it."""
    primitive = equation.primitive
    if any(value.dtype == np.float64 for value in values):
        is_rigid = "bitcast" in primitive.name or any(core.jaxprs_in_params(params))
        values = tuple(
            jax.lax.convert_element_type(value, variable.aval.dtype if is_rigid else np.float64)
            if _is_float(variable.aval)
            else value
            for value, variable in zip(values, equation.invars, strict=True)
        )
        if not is_rigid:
            params = {key: _widened(value) for key, value in params.items()}
    result = primitive.bind(*values, **primitive.get_bind_params(params))
    return result[output] if primitive.multiple_results else result


def _widened(param: Any) -> Any:
    return np.dtype(np.float64) if isinstance(param, np.dtype) and param == np.float32 else param
