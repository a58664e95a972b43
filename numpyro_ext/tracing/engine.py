"""Run and differentiate pieces of a graph with JAX."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Jaxpr

from minibatch_mcmc.arrays import Array, HostArray, HostFunction, Shape
from minibatch_mcmc.errors import SHAPE_ERRORS
from minibatch_mcmc.graph import scalars
from minibatch_mcmc.graph.axes import InputAxes
from minibatch_mcmc.graph.engine import Compiled, Engine
from minibatch_mcmc.graph.nodes import Node, ancestors, evaluate
from minibatch_mcmc.graph.operations import Basic, Move
from minibatch_mcmc.graph.patterns import written_out_links
from numpyro_ext.host_internals import side_device
from numpyro_ext.runtime.random import as_jax_key
from numpyro_ext.tracing import row_rules
from numpyro_ext.tracing.calls import Bind
from numpyro_ext.tracing.jaxpr_graph import has_own_rule, in_graph, trace_graph
from numpyro_ext.tracing.lookups import is_clipped_on_request
from numpyro_ext.tracing.nested import Nest, is_nested


class JaxEngine(Engine):
    xp = jnp
    fold_above = 1000  # XLA folds smaller ones faster than a separate compilation would

    def __init__(self, on_disk: bool = False) -> None:
        super().__init__(on_disk)
        self._programs: dict[tuple[Node, ...], tuple[list[Node], Any]] = {}
        self._nest = functools.cache(Nest)

    def to_numpy(self, value: HostArray) -> Array:
        return np.asarray(jax.random.key_data(value) if _is_key(value) else value)

    def to_host(self, value: Array) -> HostArray:
        return value

    def run(self, outputs: Sequence[Node], theta: Array | None = None) -> list[Array]:
        key = tuple(outputs)
        if key not in self._programs:
            # Data go in as arguments: closed over, they would be copied into the program.
            leaves = [x for x in ancestors(outputs) if x.op in (Basic.CONSTANT, Basic.LATENT)]
            program = jax.jit(lambda values: evaluate(key, dict(zip(leaves, values, strict=True))))
            self._programs[key] = leaves, program
        leaves, program = self._programs[key]
        results = program([theta if node.op is Basic.LATENT else node.value for node in leaves])
        return [result if _is_key(result) else np.asarray(result) for result in results]

    def compile(self, function: HostFunction, *examples: Array) -> Compiled:
        # Tracing in the user's precision keeps the model the same, random constants included.
        inputs = [(Node(Basic.LATENT, example.shape), example) for example in examples]
        outputs, _ = trace_graph(function, inputs)
        on_host = {
            node: np.asarray(node.value)
            for node in ancestors(outputs)
            if node.op is Basic.CONSTANT and not _is_key(node.value)
        }

        def wide(*values: HostArray) -> list[HostArray]:
            known = {
                node: value.astype(float) if value.dtype.kind == "f" else value
                for (node, _), value in zip(inputs, values, strict=True)
            }
            return [jnp.asarray(x, float) for x in evaluate(outputs, {**on_host, **known})]

        with jax.enable_x64(True):
            placed = jax.jit(wide, in_shardings=side_device(), out_shardings=side_device())
            compiled = placed.lower(*examples).compile()

        def call(*values: Array) -> tuple[Array, ...]:
            with jax.enable_x64(True):
                return tuple(map(np.asarray, compiled(*values)))

        return call

    def shape_of(self, function: HostFunction, size: int) -> Shape:
        return tuple(jax.eval_shape(function, np.zeros(size)).shape)

    def grad(self, function: HostFunction) -> HostFunction:
        return jax.grad(function, has_aux=True)

    def vmap(self, function: HostFunction) -> HostFunction:
        return jax.vmap(function)

    def along(self, node: Node, axis: int) -> InputAxes | None:
        if not is_nested(node):
            return row_rules.along(node, axis)
        try:
            return self._nest(node, axis).input_axes
        except SHAPE_ERRORS:  # as for a call that has no derivative, and is never asked for one
            return None

    def resized(self, node: Node, axis: int, length: int) -> HostFunction:
        if is_nested(node):
            return self._nest(node, axis).resized(length)
        return row_rules.resized(node, axis, length)

    def guarded_log(self, node: Node) -> HostFunction | None:
        return _log if node.op is scalars.log and node.latent else None

    def bad_index(self, node: Node) -> tuple[int, int, int] | None:
        """JAX clamps such an index, so a row would silently get another row's value."""
        for lengths, index in self._lookups(node):
            for at in np.argwhere((index < 0) | (index >= lengths))[:1]:
                return at[0], index[tuple(at)], lengths[at[-1]]
        return None

    def _lookups(self, node: Node) -> Iterator[tuple[Array, Array]]:
        """Lengths, and the fixed indices into them as (rows, ..., lengths); in a loop's body too."""
        if node.name != "scan":
            for lengths, index in _indices(node):
                if not index.varies:
                    yield lengths, np.atleast_2d(self.constant(index))
            return
        inputs, outputs = in_graph(_params(node)["jaxpr"])
        pairs = zip(inputs, node.inputs, strict=True)
        columns = {x: whole for x, whole in pairs if x.shape != whole.shape and not whole.varies}
        for lengths, index in (pair for x in ancestors(outputs) for pair in _indices(x)):
            if index.varies and all(
                x in columns for x in ancestors([index]) if x.op is Basic.LATENT
            ):
                values = {x: self.constant(whole) for x, whole in columns.items()}
                steps = jax.vmap(
                    lambda *x, index=index: evaluate([index], dict(zip(columns, x, strict=True)))[0]
                )(*values.values())
                yield lengths, np.asarray(steps).reshape(len(steps), -1, len(lengths))

    def hidden_constants(self, node: Node) -> Iterator[Array]:
        for param in _params(node).values():
            for jaxpr in param if isinstance(param, tuple) else [param]:
                if isinstance(jaxpr, Jaxpr):
                    for inner in ancestors(in_graph(jaxpr)[1]):
                        yield from [self.constant(inner)] if inner.op is Basic.CONSTANT else []
                        yield from self.hidden_constants(inner)

    def seed(self, key: Node | None, value: Any) -> dict[Node, HostArray]:
        assert key is not None
        return {key: as_jax_key(value)}

    def link_templates(self) -> list[tuple[str, float, Node]]:
        return _link_templates()


@jax.custom_vjp
def _log(x: HostArray) -> HostArray:
    return jnp.log(x)


_log.defvjp(lambda x: (jnp.log(x), x), lambda x, slope: (jnp.where(slope == 0, 0, slope / x),))


def _is_key(value: HostArray) -> bool:
    return isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key)


def _params(node: Node) -> Mapping[str, Any]:
    return node.call.params if isinstance(node.call, Bind) else {}


def _indices(node: Node) -> list[tuple[Array, Node]]:
    """A lookup's indices, each with the lengths of the axes that it goes along."""
    if not (isinstance(node.op, Move) and node.op.lookup) or is_clipped_on_request(_params(node)):
        return []
    lengths: dict[int, list[int]] = {}
    for index in node.op.lookup.indices:
        lengths.setdefault(index.input, []).append(node.inputs[0].shape[index.along])
    return [(np.array(x), node.inputs[at]) for at, x in lengths.items()]


@functools.cache
def _link_templates() -> list[tuple[str, float, Node]]:
    special = jax.scipy.special
    formulas: list[tuple[str, float, HostFunction]] = [
        ("logit", 1.0, special.expit),
        ("probit", 1.0, special.ndtr),
        ("inverse_softplus", 1.0, jax.nn.softplus),
        *written_out_links(jnp, special.erf),
    ]
    inputs = [(Node(Basic.LATENT, (2,)), np.zeros(2))]
    # Calls are inlined just where they are in a model's large arrays.
    nodes, _ = trace_graph(
        lambda x: [formula(x) for _, _, formula in formulas], inputs, has_own_rule
    )
    return [(link, factor, node) for (link, factor, _), node in zip(formulas, nodes, strict=True)]
