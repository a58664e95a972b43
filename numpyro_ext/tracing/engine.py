"""Run and differentiate pieces of a graph with JAX."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Jaxpr

from minibatch_mcmc.arrays import Array, HostArray, HostFunction, Shape
from minibatch_mcmc.errors import CannotMinibatch
from minibatch_mcmc.graph.engine import Compiled, Engine
from minibatch_mcmc.graph.nodes import Node, ancestors, evaluate
from minibatch_mcmc.graph.patterns import written_out_links
from numpyro_ext.host_internals import side_device
from numpyro_ext.runtime.random import as_jax_key
from numpyro_ext.tracing.jaxpr_graph import (
    DerivativeRule,
    has_plain_rule,
    in_graph,
    resized_jaxpr,
    trace_graph,
)
from numpyro_ext.tracing.lookups import unguarded_axes
from numpyro_ext.tracing.semantics import SEMANTICS


class JaxEngine(Engine):
    xp = jnp
    semantics = SEMANTICS
    choice_order = 2, 1
    fold_above = 1000  # XLA folds smaller ones faster than a separate compilation would

    def __init__(self, on_disk: bool = False) -> None:
        super().__init__(on_disk)
        self._programs: dict[tuple[Node, ...], tuple[list[Node], Any]] = {}

    def to_numpy(self, value: HostArray) -> Array:
        return np.asarray(jax.random.key_data(value) if _is_key(value) else value)

    def to_host(self, value: Array) -> HostArray:
        return value

    def run(self, outputs: Sequence[Node], theta: Array | None = None) -> list[Array]:
        key = tuple(outputs)
        if key not in self._programs:
            # Data go in as arguments: closed over, they would be copied into the program.
            leaves = [node for node in ancestors(outputs) if node.op in ("constant", "latent")]
            program = jax.jit(lambda values: evaluate(key, dict(zip(leaves, values, strict=True))))
            self._programs[key] = leaves, program
        leaves, program = self._programs[key]
        results = program([theta if node.op == "latent" else node.value for node in leaves])
        return [result if _is_key(result) else np.asarray(result) for result in results]

    def compile(self, function: HostFunction, *examples: Array) -> Compiled:
        # Tracing in the user's precision keeps the model the same, random constants included.
        inputs = [(Node("latent", example.shape), example) for example in examples]
        outputs, _ = trace_graph(function, inputs)
        on_host = {
            node: np.asarray(node.value)
            for node in ancestors(outputs)
            if node.op == "constant" and not _is_key(node.value)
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

    def index_places(self, node: Node) -> list[tuple[int, Shape, int]]:
        if "slice_sizes" not in node.params:
            raise CannotMinibatch("a latent chooses where an array is written")
        if "dimension_numbers" not in node.params:  # a dynamic slice
            return [(position, (), -1) for position in range(1, len(node.inputs))]
        offsets = node.params["dimension_numbers"].offset_dims
        axes = tuple(axis for axis in range(len(node.shape)) if axis not in offsets)
        return [(1, axes, component) for component in range(node.inputs[1].shape[-1])]

    def guarded_log(self, node: Node) -> HostFunction | None:
        return (lambda _, x: _log(x)) if node.op == "log" and node.latent else None

    def bad_index(self, node: Node) -> tuple[int, int, int] | None:
        """JAX clamps such an index, so a row would silently get another row's value."""
        for lengths, index in self._lookups(node):
            for at in np.argwhere((index < 0) | (index >= lengths))[:1]:
                return at[0], index[tuple(at)], lengths[at[-1]]
        return None

    def _lookups(self, node: Node) -> Iterator[tuple[Array, Array]]:
        """Lengths, and the fixed indices into them as (rows, ..., lengths); in a loop's body too."""
        if node.op != "scan":
            for lengths, index in _indices(node):
                if not index.varies:
                    yield lengths, np.atleast_2d(self.constant(index))
            return
        inputs, outputs = in_graph(node.params["jaxpr"])
        pairs = zip(inputs, node.inputs, strict=True)
        columns = {x: whole for x, whole in pairs if x.shape != whole.shape and not whole.varies}
        for lengths, index in (pair for x in ancestors(outputs) for pair in _indices(x)):
            if index.varies and all(x in columns for x in ancestors([index]) if x.op == "latent"):
                values = {x: self.constant(whole) for x, whole in columns.items()}
                steps = jax.vmap(
                    lambda *x, index=index: evaluate([index], dict(zip(columns, x, strict=True)))[0]
                )(*values.values())
                yield lengths, np.asarray(steps).reshape(len(steps), -1, len(lengths))

    def hidden_constants(self, node: Node) -> Iterator[Array]:
        for param in (node.params or {}).values():
            for jaxpr in param if isinstance(param, tuple) else [param]:
                if isinstance(jaxpr, Jaxpr):
                    for inner in ancestors(in_graph(jaxpr)[1]):
                        yield from [self.constant(inner)] if inner.op == "constant" else []
                        yield from self.hidden_constants(inner)

    def seed(self, key: Node | None, value: Any) -> dict[Node, HostArray]:
        assert key is not None
        return {key: as_jax_key(value)}

    def resized_program(self, param: Any, resize: Callable[[Any], Any]) -> Any:
        if isinstance(param, DerivativeRule):
            return param.resized(resize)
        return resized_jaxpr(param, resize) if isinstance(param, Jaxpr) else param

    def link_templates(self) -> list[tuple[str, float, Node]]:
        return _link_templates()


@jax.custom_vjp
def _log(x: HostArray) -> HostArray:
    return jnp.log(x)


_log.defvjp(lambda x: (jnp.log(x), x), lambda x, slope: (jnp.where(slope == 0, 0, slope / x),))


def _is_key(value: HostArray) -> bool:
    return isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key)


def _indices(node: Node) -> list[tuple[Array, Node]]:
    """A lookup's indices, each with the lengths of the axes that it goes along."""
    shape = node.inputs[0].shape if node.inputs else ()
    lengths = np.array([shape[axis] for axis in unguarded_axes(node.params, shape)])
    if not len(lengths):
        return []
    return list(zip(np.split(lengths, len(node.inputs) - 1), node.inputs[1:], strict=True))


@functools.cache
def _link_templates() -> list[tuple[str, float, Node]]:
    special = jax.scipy.special
    formulas: list[tuple[str, float, HostFunction]] = [
        ("logit", 1.0, special.expit),
        ("probit", 1.0, special.ndtr),
        ("inverse_softplus", 1.0, jax.nn.softplus),
        *written_out_links(jnp, special.erf),
    ]
    inputs = [(Node("latent", (2,)), np.zeros(2))]
    # Calls are inlined just where they are in a model's large arrays.
    nodes, _ = trace_graph(
        lambda x: [formula(x) for _, _, formula in formulas],
        inputs,
        lambda x: not has_plain_rule(x),
    )
    return [(link, factor, node) for (link, factor, _), node in zip(formulas, nodes, strict=True)]
