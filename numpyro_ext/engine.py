"""Run and differentiate pieces of a graph with JAX."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr

from minibatch_mcmc.arrays import Array, HostArray, Shape
from minibatch_mcmc.errors import CannotMinibatch
from minibatch_mcmc.graph.engine import Compiled, Engine, HostFunction
from minibatch_mcmc.graph.nodes import Node, ancestors, evaluate
from minibatch_mcmc.graph.patterns import written_out_links
from numpyro_ext.host_internals import side_device
from numpyro_ext.jaxpr_graph import resized_jaxpr, trace_graph


class JaxEngine(Engine):
    xp = jnp
    choice_order = 2, 1
    fold_above = 1000  # XLA folds smaller ones faster than a separate compilation would

    def __init__(self, on_disk: bool = False) -> None:
        super().__init__(on_disk)
        self._programs: dict[tuple[Node, ...], tuple[list[Node], Any]] = {}

    def to_numpy(self, value: HostArray) -> Array:
        return np.asarray(value)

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
        return [np.asarray(result) for result in results]

    def compile(self, function: HostFunction, *examples: Array) -> Compiled:
        # Tracing in the user's precision keeps the model the same, random constants included.
        inputs = [(Node("latent", example.shape), example) for example in examples]
        outputs, _ = trace_graph(function, inputs)
        on_host = {
            node: np.asarray(node.value)
            for node in ancestors(outputs)
            if node.op == "constant" and not jnp.issubdtype(node.value.dtype, jax.dtypes.prng_key)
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

    def bad_index(self, node: Node) -> tuple[int, int, int] | None:
        """JAX clamps such an index, so a row would silently get another row's value."""
        if not {"slice_sizes", "dimension_numbers"} <= set(node.params or ()):
            return None
        source, indices = node.inputs
        if indices.varies or node.params["mode"].name == "CLIP" or node.params["fill_value"] == 0:
            return None  # a model may ask for clipping or for a fill value on purpose
        axes = node.params["dimension_numbers"].start_index_map
        lengths, index = np.array([source.shape[axis] for axis in axes]), self.constant(indices)
        for at in np.argwhere((index < 0) | (index >= lengths))[:1]:
            return at[0], index[tuple(at)], lengths[at[-1]]
        return None

    def seed(self, key: Node | None, value: Any) -> dict[Node, HostArray]:
        assert key is not None
        return {key: jax.random.wrap_key_data(jnp.stack(value), impl="threefry2x32")}

    def resized_program(self, param: Any, resize: Callable[[Any], Any]) -> Any:
        return resized_jaxpr(param, resize) if isinstance(param, ClosedJaxpr) else param

    def link_templates(self) -> list[tuple[str, float, Node]]:
        return _link_templates()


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
    nodes, _ = trace_graph(lambda x: [formula(x) for _, _, formula in formulas], inputs)
    return [(link, factor, node) for (link, factor, _), node in zip(formulas, nodes, strict=True)]
