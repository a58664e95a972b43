"""Translate a jaxpr into the core's graph."""

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend import core

from minibatch_mcmc.arrays import HostArray
from minibatch_mcmc.graph.nodes import Node, ancestors, evaluate, next_serial
from minibatch_mcmc.graph.operations import Basic, Op, Opaque
from minibatch_mcmc.model.lines import user_line
from numpyro_ext.host_internals import frames_of
from numpyro_ext.tracing.calls import Bind, WithDerivative, example_of
from numpyro_ext.tracing.lookups import (
    filled_lookup,
    has_own_fill,
    is_matrix_times_vector,
    sparse_product,
)
from numpyro_ext.tracing.primitives import FUNCTIONS, kind_of, lowered

# JAX's functions whose derivative rule only restates, more stably, that of their body.
_PLAIN_RULES = re.compile(r"(logaddexp|relu|xlogy|xlog1py) at .*\bjax[/\\]_src\b")
_OWN_FUNCTION = re.compile(r"(\w+) at .*\bjax[/\\]_src\b")
Keeps = Callable[[Any], bool]  # whether a call with a derivative rule stays one operation


def has_backward_rule(equation: Any) -> bool:
    return bool(equation.primitive.name == "custom_vjp_call")


def has_own_rule(equation: Any) -> bool:
    return not _PLAIN_RULES.match(equation.params["call_jaxpr"].debug_info.func_src_info)


def trace_graph(
    function: Callable[..., Sequence[HostArray]],
    inputs: Sequence[tuple[Node, Any]],
    keeps_derivative: Keeps = has_backward_rule,
) -> tuple[list[Node], str]:
    """The output nodes of `function`, given a node and an example for each input; and its text.

    Calls are inlined, except chosen ones with a derivative rule.
    """
    jaxpr = jax.make_jaxpr(function)(*(example for _, example in inputs))
    return _inline(jaxpr, [node for node, _ in inputs], keeps_derivative, True), str(jaxpr)


def without_dead_code(function: Callable[[Any], Any], argument: Any) -> Any:
    """`function(argument)`. JAX would copy unused data into the program before dropping them."""
    jaxpr, shapes = jax.make_jaxpr(function, return_shape=True)(argument)
    values = jax.tree.leaves(argument)
    inputs = [Node(Basic.LATENT, value.shape) for value in values]
    results = evaluate(_inline(jaxpr, inputs), dict(zip(inputs, values, strict=True)))
    return jax.tree.unflatten(jax.tree.structure(shapes), results)


def in_graph(jaxpr: Any, keeps: Keeps = lambda _: False) -> tuple[list[Node], list[Node]]:
    """A program's inputs and outputs."""
    inputs = [Node(Basic.LATENT, aval.shape, kind=kind_of(aval)) for aval in jaxpr.in_avals]
    return inputs, _inline(jaxpr, inputs, keeps)


def _inline(
    jaxpr: Any, inputs: Sequence[Node], keeps: Keeps = has_backward_rule, is_outermost: bool = False
) -> list[Node]:
    """JAX keeps an inner call's trace, so only the outermost equations have this model's lines."""
    nodes = dict(zip(jaxpr.invars, inputs, strict=True))
    for variable, value in zip(jaxpr.constvars, jaxpr.consts, strict=True):
        nodes[variable] = _constant(value, variable.aval)

    def read(atom: Any) -> Node:
        return _constant(atom.val, atom.aval) if isinstance(atom, core.Literal) else nodes[atom]

    for equation in jaxpr.eqns:
        name, sources = equation.primitive.name, tuple(map(read, equation.invars))
        first = next_serial()
        if name in ("jit", "remat2", "checkpoint"):  # a batch has little memory to save
            results = _inline(equation.params["jaxpr"], sources, keeps)
        elif name == "eval_jaxpr":
            results = _inline(equation.params["call_jaxpr"], sources, keeps)
        elif name in ("custom_jvp_call", "custom_vjp_call"):
            is_kept = any(x.latent for x in sources) and keeps(equation)
            results = (
                _with_rule(equation, sources)
                if is_kept
                else _inline(equation.params["call_jaxpr"], sources, keeps)
            )
        elif name == "call_hi_primitive" and any(x.latent for x in sources):
            results = _with_rule(equation, sources)
        elif has_own_fill(equation):
            lookup = jax.make_jaxpr(functools.partial(filled_lookup, equation.params))
            results = _inline(lookup(*(example_of(x.aval) for x in equation.invars)), sources)
        else:
            results = _plain(equation, sources)
        if results and any(x.latent for x in sources):
            _note_meaning(equation, sources, results)
        if is_outermost:
            _note_line(equation, results, first)
        nodes.update(zip(equation.outvars, results, strict=True))
    return [read(atom) for atom in jaxpr.outvars]


def _note_line(equation: Any, results: list[Node], first: int) -> None:
    """On each node that was made for it: those whose serial is above `first`."""
    for node in ancestors(results, lambda x: x.serial < first):
        if node.serial > first:
            node.line = lambda: user_line(frames_of(equation))


def _note_meaning(equation: Any, sources: tuple[Node, ...], results: list[Node]) -> None:
    """See `Node.stated`."""
    body, first = equation.params.get("call_jaxpr") or equation.params.get("jaxpr"), results[0]
    own = body and _OWN_FUNCTION.match(body.debug_info.func_src_info)
    if own and (op := FUNCTIONS.get(own[1])) and op.arity == len(sources) and first not in sources:
        first.restate = lambda: Node(op, first.shape, sources, name=own[1].lstrip("_"))
    elif body and isinstance(first.call, WithDerivative) and "custom_" in equation.primitive.name:
        inlined = functools.cache(lambda: _inline(body, sources, lambda _: False))
        for at, node in enumerate(results):
            node.restate = functools.partial(lambda at: inlined()[at], at)
    elif equation.primitive.name == "bcoo_dot_general" and is_matrix_times_vector(equation):
        spelled = jax.make_jaxpr(functools.partial(sparse_product, first.size))
        examples = [example_of(x.aval) for x in equation.invars]
        first.restate = lambda: _inline(spelled(*examples), sources)[0]


def _with_rule(equation: Any, sources: tuple[Node, ...]) -> list[Node]:
    name = equation.primitive.name
    if body := equation.params.get("call_jaxpr"):
        name += f" of {body.debug_info.func_name}"
    moving = [at for at, x in enumerate(sources) if x.latent and x.kind == "f"]
    call = functools.partial(WithDerivative, equation, params=equation.params, moving=moving)
    return _nodes(equation, Opaque(name), sources, call)


def _plain(equation: Any, sources: tuple[Node, ...]) -> list[Node]:
    if equation.primitive.name == "integer_pow":
        sources += (Node(Basic.CONSTANT, (), value=np.asarray(equation.params["y"], np.int32)),)
    call = functools.partial(Bind, equation, params=equation.params)
    return _nodes(equation, lowered(equation), sources, call)


def _nodes(
    equation: Any, op: Op, sources: tuple[Node, ...], call: Callable[[int], Bind]
) -> list[Node]:
    name = op.name if isinstance(op, Opaque) else equation.primitive.name
    return [
        Node(op, x.aval.shape, sources, call(at), kind=kind_of(x.aval), name=name)
        for at, x in enumerate(equation.outvars)
    ]


def _constant(value: Any, aval: Any) -> Node:
    if not isinstance(value, jax.Array):
        value = np.asarray(value, aval.dtype)
    return Node(Basic.CONSTANT, aval.shape, value=value, kind=kind_of(aval))
