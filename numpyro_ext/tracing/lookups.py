"""What JAX's operations do with positions: which axes they address, and indices out of range."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from minibatch_mcmc.arrays import HostArray


def addressed_lengths(equation: Any) -> frozenset[int]:
    """See `Node.addressed`."""
    inner = (x for jaxpr in core.jaxprs_in_params(equation.params) for x in jaxpr.eqns)
    own = (equation.invars[0].aval.shape[axis] for axis in _addressed_axes(equation))
    return frozenset(own).union(*map(addressed_lengths, inner))


def _addressed_axes(equation: Any) -> Iterator[int]:
    name, params = equation.primitive.name, equation.params
    if name == "gather":
        yield from params["dimension_numbers"].start_index_map
    elif name.startswith("scatter"):
        yield from params["dimension_numbers"].scatter_dims_to_operand_dims
    elif name in ("slice", "dynamic_slice", "dynamic_update_slice"):
        part = equation.invars[1] if name == "dynamic_update_slice" else equation.outvars[0]
        pairs = zip(equation.invars[0].aval.shape, part.aval.shape, strict=True)
        yield from (axis for axis, (whole, some) in enumerate(pairs) if whole != some)
    elif name == "pad":
        yield from (axis for axis, widths in enumerate(params["padding_config"]) if any(widths))
    elif name == "rev":
        yield from params["dimensions"]
    elif name == "sort" or name.startswith("cum"):
        yield params["dimension" if name == "sort" else "axis"]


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


def unguarded_axes(params: Any, shape: tuple[int, ...]) -> tuple[int, ...]:
    """The axes that a lookup's indices go along, unless the model asks for them to be clipped."""
    if "slice_sizes" not in (params or ()):
        return ()
    if "dimension_numbers" not in params:  # a dynamic slice
        return tuple(range(len(shape)))
    numbers = params["dimension_numbers"]
    # Under `vmap`, a lookup with one index clips without being asked, and collapses no axis.
    is_asked = params["mode"].name == "CLIP" and numbers.collapsed_slice_dims
    return () if is_asked else tuple(numbers.start_index_map)
