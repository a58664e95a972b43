"""JAX's lookups: where their indices go, and what they do with one out of range."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from minibatch_mcmc.arrays import HostArray
from minibatch_mcmc.graph.operations import Index, Lookup

_NUMBERS = (int, float, np.integer, np.floating, np.bool_)


def lookup_of(equation: Any) -> Lookup:
    """Of a gather or a dynamic slice. `jax.numpy` has wrapped negative indices by then."""
    params, shape = equation.params, equation.invars[0].aval.shape
    lasts = [length - size for length, size in zip(shape, params["slice_sizes"], strict=True)]
    if (numbers := params.get("dimension_numbers")) is None:
        indices = (Index(1 + axis, None, (), axis, last) for axis, last in enumerate(lasts))
        return Lookup(tuple(indices), wraps=False, fill=None)
    rank = len(equation.outvars[0].aval.shape)
    axes = tuple(axis for axis in range(rank) if axis not in numbers.offset_dims)
    indices = (Index(1, at, axes, x, lasts[x]) for at, x in enumerate(numbers.start_index_map))
    fills = params["mode"].name == "FILL_OR_DROP" and isinstance(params["fill_value"], _NUMBERS)
    return Lookup(tuple(indices), wraps=False, fill=float(params["fill_value"]) if fills else None)


def has_own_fill(equation: Any) -> bool:
    """Whether it is a lookup with a value for indices out of range, other than JAX's marker."""
    if equation.primitive.name != "gather" or equation.params["mode"].name != "FILL_OR_DROP":
        return False
    fill, dtype = equation.params["fill_value"], equation.outvars[0].aval.dtype
    if jnp.issubdtype(dtype, jnp.integer):
        return bool(fill != (np.iinfo(dtype).min or np.iinfo(dtype).max))
    return fill is False or (jnp.issubdtype(dtype, jnp.floating) and not np.isnan(fill))


def filled_lookup(params: dict[str, Any], table: HostArray, indices: HostArray) -> HostArray:
    """The same as a choice between two moves, so that each element is a copy of some input's."""
    numbers, sizes = params["dimension_numbers"], params["slice_sizes"]
    last = np.array([table.shape[axis] - sizes[axis] for axis in numbers.start_index_map])
    found = jax.lax.gather(table, indices, numbers, sizes, mode="clip")
    is_inside = jnp.all((indices >= 0) & (indices <= last), -1)
    is_inside = jnp.expand_dims(is_inside, numbers.offset_dims)
    return jnp.where(is_inside, found, np.asarray(params["fill_value"], table.dtype))


def is_matrix_times_vector(equation: Any) -> bool:
    """Of a `BCOO` product, whose operands are the entries, their places and the dense side."""
    entries, places, vector = (x.aval.shape for x in equation.invars)
    is_plain = equation.params["dimension_numbers"] == (((1,), (0,)), ((), ()))
    return bool(is_plain and places == (*entries, 2) and len(entries) == len(vector) == 1)


def sparse_product(
    rows: int, entries: HostArray, places: HostArray, vector: HostArray
) -> HostArray:
    """The same product. An entry whose place is out of range is padding."""
    entries = jnp.where(places[:, 1] < len(vector), entries, 0)
    addends = entries * vector.at[places[:, 1]].get(mode="clip")
    return jnp.zeros(rows, addends.dtype).at[places[:, 0]].add(addends)


def is_clipped_on_request(params: Mapping[str, Any]) -> bool:
    """Under `vmap`, a lookup with one index clips without being asked, and collapses no axis."""
    numbers = params.get("dimension_numbers")
    return bool(numbers and params["mode"].name == "CLIP" and numbers.collapsed_slice_dims)
