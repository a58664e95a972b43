"""Along which axes JAX's moves and opaque primitives treat each entry apart."""

from dataclasses import replace
from typing import Any

from minibatch_mcmc.arrays import HostFunction
from minibatch_mcmc.graph.axes import InputAxes, along_loop, others
from minibatch_mcmc.graph.nodes import Node
from numpyro_ext.tracing.calls import Bind

ELEMENTWISE = """
    acos acosh acospi asin asinpi atan2 atan2pi atanpi bessel_i0e bessel_i1e
    bitcast_convert_type cbrt clamp clz complex conj cospi digamma eq_to erf_inv
    exp2m1 fma fmuladd igamma igamma_grad_a igammac imag le_to log2p1 lt_to mulhi name
    nextafter one_minus_square polygamma polynomial population_count real reduce_precision
    regularized_incomplete_beta round select_n shift_left shift_right_arithmetic
    shift_right_logical sinpi stage tanpi zeta
    device_put optimization_barrier sharding_constraint
    philox2x32 philox4x32 random_clone random_fold_in random_gamma random_gamma_grad random_poisson
    random_seed threefry2x32 threefry4x32
""".split()  # noqa: SIM905
_OF_MATRICES = "cholesky eig eigh geqrf householder_product lu qr svd".split()  # noqa: SIM905


def along(node: Node, axis: int) -> InputAxes | None:
    """See `graph.axes.along`, which also checks that the axes have equal lengths."""
    assert isinstance(node.call, Bind)
    name, params, count = node.name, node.call.params, len(node.inputs)
    rank = len(node.inputs[0].shape) if count else 0

    def leading(operands: int, is_apart: bool = True) -> InputAxes | None:
        return [axis] * operands + [None] * (count - operands) if is_apart else None

    match name:
        case _ if name in ELEMENTWISE:
            return along_loop(node, axis)
        case "gather":
            return _gathered(node, params["dimension_numbers"], axis)
        case _ if name.startswith("scatter"):
            return _scattered(node, params["dimension_numbers"], axis)
        case "transpose":
            return [params["permutation"][axis]]
        case "slice" | "dynamic_slice" | "random_wrap" | "dynamic_update_slice":
            return leading(1 + (name == "dynamic_update_slice"))
        case "tile":
            return [None] if node.inputs[0].shape[axis] == 1 else [axis]
        case "pad":
            return leading(1, not any(params["padding_config"][axis]))
        case "rev":
            return leading(1, axis not in params["dimensions"])
        case "concatenate" | "sort":
            return leading(count, axis != params["dimension"])
        case "split" | "top_k" | "cumsum" | "cumprod" | "cummax" | "cummin" | "cumlogsumexp":
            return leading(1, axis != params["axis"])
        case "stack":
            return None if axis == params["axis"] else [axis - (axis > params["axis"])] * count
        case "unstack" | "argmax" | "argmin":
            return [axis + (axis >= params.get("axes", [params.get("axis")])[0])]
        case "iota" | "empty" | "empty2":
            return leading(0, axis != params.get("dimension"))
        case "random_bits" | "random_split":  # each key gives an array of independent numbers
            return leading(axis < rank)
        case "random_unwrap":
            return leading(1, axis < rank)
        case "fft":
            return leading(1, axis < rank - len(params["fft_lengths"]))
        case "conv_general_dilated":
            data, _, result = params["dimension_numbers"]
            return (
                [data[0], None] if (axis, params["batch_group_count"]) == (result[0], 1) else None
            )
        case _ if name.startswith(("reduce_window_", "select_and_")):
            is_apart = params["window_dimensions"][axis] == 1 and not any(params["padding"][axis])
            return leading(count, is_apart)
        case "triangular_solve" if axis == rank - 2 + params["left_side"]:
            return [None, axis]
        case _ if name in _OF_MATRICES or name == "triangular_solve":
            return leading(count, axis < rank - 2)
    return None


def resized(node: Node, axis: int, length: int) -> HostFunction:
    if not isinstance(node.call, Bind):
        return node.apply
    params = dict(node.call.params)
    match node.name:
        case "broadcast_in_dim" | "iota" | "empty" | "empty2":
            key, at = "shape", axis
        case "reshape":
            key, at = "new_sizes", axis
        case "slice":
            key, at = "limit_indices", axis
        case "dynamic_slice":
            key, at = "slice_sizes", axis
        case "gather" if axis in params["dimension_numbers"].offset_dims:
            key, at = "slice_sizes", _sliced_axis(node, params["dimension_numbers"], axis)
        case "tile" if node.inputs[0].shape[axis] == 1:
            key, at = "reps", axis
        case "random_bits" | "random_split" if axis >= len(node.inputs[0].shape):
            key, at = "shape", axis - len(node.inputs[0].shape)
        case _:
            return node.call
    params[key] = (*params[key][:at], length, *params[key][at + 1 :])
    return replace(node.call, params=params)


def _sliced_axis(node: Node, numbers: Any, axis: int) -> int:
    """The table's axis, for one of the axes of a gather's slices."""
    left_out = numbers.collapsed_slice_dims, numbers.operand_batching_dims
    return others(len(node.inputs[0].shape), *left_out)[numbers.offset_dims.index(axis)]


def _gathered(node: Node, numbers: Any, axis: int) -> InputAxes | None:
    if axis in numbers.offset_dims:
        at = _sliced_axis(node, numbers, axis)
        return None if at in numbers.start_index_map else [at, None]
    at = others(len(node.shape), numbers.offset_dims).index(axis)
    batches = zip(numbers.start_indices_batching_dims, numbers.operand_batching_dims, strict=True)
    return [dict(batches).get(at), at]


def _scattered(node: Node, numbers: Any, axis: int) -> InputAxes | None:
    if axis in numbers.operand_batching_dims:
        at = numbers.scatter_indices_batching_dims[numbers.operand_batching_dims.index(axis)]
        return [axis, at, others(len(node.inputs[2].shape), numbers.update_window_dims)[at]]
    windows = others(len(node.shape), numbers.inserted_window_dims, numbers.operand_batching_dims)
    if axis not in windows or axis in numbers.scatter_dims_to_operand_dims:
        return None
    return [axis, None, numbers.update_window_dims[windows.index(axis)]]
