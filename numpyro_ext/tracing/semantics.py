"""JAX's operations, as the reader of factors needs them."""

import jax

from minibatch_mcmc.graph.nodes import Node
from minibatch_mcmc.graph.semantics import Lookup, Semantics


def _lookup(node: Node) -> Lookup:
    """Negative indices have been wrapped by then, wherever `jax.numpy` wraps them."""
    params, shape = node.params, node.inputs[0].shape
    is_gather = "dimension_numbers" in params
    axes = list(params["dimension_numbers"].start_index_map if is_gather else range(len(shape)))
    fills = is_gather and params["mode"] == jax.lax.GatherScatterMode.FILL_OR_DROP
    lasts = [shape[axis] - params["slice_sizes"][axis] for axis in axes]
    return Lookup(axes, lasts, False, float(params["fill_value"]) if fills else None)


SEMANTICS = Semantics(_lookup)
