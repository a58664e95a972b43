"""Along which axes ATen's moves and opaque operations treat each entry apart."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from minibatch_mcmc.arrays import HostFunction
from minibatch_mcmc.graph import axes
from minibatch_mcmc.graph.axes import InputAxes, along_loop, others
from minibatch_mcmc.graph.nodes import Node
from minibatch_mcmc.graph.operations import Basic, Broadcast
from pyro_ext.tracing.replay import Replay, WriteThrough

# Besides those that torch tags as pointwise. A loss that keeps an axis has not been reduced.
_ELEMENTWISE = re.compile(
    r"\w+_like|fill|zero|copy|floor_divide|masked_fill|_prelu_kernel|log_sigmoid_forward|hardswish"
    r"|complex|polar|(mse|huber|smooth_l1|soft_margin)_loss|binary_cross_entropy\w*|native_dropout"
    r"|rrelu\w*|bernoulli|normal|uniform|exponential|cauchy|log_normal|poisson|_standard_gamma"
)
# These treat each entry along the first axis of their first operand apart.
_BATCH_FIRST = re.compile(
    r"convolution|\w+_pool[123]d\w*|_?upsample_\w+|re(flec|plica)tion_pad[123]d|im2col|col2im"
    r"|pixel_(un)?shuffle|native_group_norm|(native|cudnn|_native)_batch_norm\w*"
)
_ALL_BATCH_FIRST = re.compile(r"_scaled_dot_product_\w+|grid_sampler_[23]d|_thnn_fused_\w+_cell")
_OF_MATRICES = re.compile(r"_?linalg_\w+|cholesky\w*|triangular_solve|tril|triu|_cdist_forward")
# These work along their `dim` or `dims` only. To have such an argument is not enough: see `renorm`.
_ALONG_DIMS = re.compile(
    r"all|any|(arg|a|cum)?(min|max)|aminmax|(nan)?(sum|median)|mean|prod|(std|var)(_mean)?|mode|norm"
    r"|count_nonzero|cum(sum|prod)|_?log(cum)?sumexp|_(log_|safe_)?softmax|sort|topk|kthvalue|glu"
    r"|linalg_(cross|vector_norm|_powsum)|_fft_(c2c|c2r|r2c)|flip|roll|cat|gather|slice_scatter"
    r"|index_(add|copy|fill|reduce)|scatter(_add|_reduce)?"
    r"|(narrow|select|unbind|(unsafe_)?split(_with_sizes)?)(_copy)?"
)


def along(node: Node, axis: int) -> InputAxes | None:
    """See `graph.axes.along`, which also checks that the axes have equal lengths."""
    if isinstance(node.call, WriteThrough):
        at = _axis_of_view(node.call.view, axis)
        return None if at is None else [axis, at]
    if not isinstance(node.call, Replay):
        return None
    name, named, rank, count = node.name, node.call.arguments, len(node.shape), len(node.inputs)
    shape = node.inputs[0].shape if count else ()

    def first(at: int = axis, is_apart: bool = True) -> InputAxes | None:
        return [at, *[None] * (count - 1)] if is_apart else None

    if _is_filled(node):
        return [None] * count
    if torch.Tag.pointwise in node.call.recorded.tags or _ELEMENTWISE.fullmatch(name):
        return along_loop(node, axis)
    match name:
        case "t" | "transpose":
            one, other = named.get("dim0", 0) % rank, named.get("dim1", -1) % rank
            return [{one: other, other: one}.get(axis, axis)]
        case "permute":
            return [named["dims"][axis] % rank]
        case "stack":
            new = named["dim"] % rank
            return None if axis == new else [axis - (axis > new)] * count
        case "slice" | "bucketize" | "view_as_complex" | "view_as_real" | "_conj":
            return first(axis, axis < len(shape))
        case "unfold" | "diag_embed":
            used = [named[key] % rank for key in ("dim1", "dim2") if key in named]
            return first(axis, axis < min(used or [named["dimension"] % len(shape)]))
        case "diagonal":
            kept = others(len(shape), [named["dim1"], named["dim2"]])
            return [kept[axis]] if axis < len(kept) else None
        case "repeat":
            at = axis - rank + len(shape)
            return [None if at < 0 or shape[at] == 1 else at]
        case "constant_pad_nd":
            return first(axis, not any(named["pad"][2 * (rank - 1 - axis) :][:2]))
        case "index" | "index_put" | "_unsafe_index" | "_index_put_impl":
            return _indexed(node, named["indices"], axis)
        case "index_select" | "gather" if axis == named["dim"] % rank:
            return [None, axis if name == "gather" else 0]
        case "index_select":
            return first()
        case "embedding":
            return [1, None] if axis == rank - 1 else [None, axis]
        case "searchsorted" if len(shape) == 1:
            return [None, axis]
        case "select_scatter" if axis != named["dim"] % rank:
            return [axis, axis - (axis > named["dim"] % rank)]
        case "nll_loss_forward":
            return [0, 0, None][:count]
        case "addmm" | "addmv" | "baddbmm":
            left = max(rank - 2, 0)
            sides = [0, 0] if axis < left else [axis, None] if axis == left else [None, axis]
            return [along_loop(node, axis)[0], *sides]
        case "native_layer_norm" | "_fused_rms_norm":
            return first(axis, axis < rank - len(named["normalized_shape"]))
        case "linalg_solve_triangular" if axis == rank - 2 + named["left"]:
            return [None, len(node.inputs[1].shape) - rank + axis]
        case "_cdist_forward" | "_euclidean_dist" if axis >= rank - 2:
            return [rank - 2, None] if axis == rank - 2 else [None, rank - 2]
        case "_trilinear" if (axis, named["expand2"], named["sumdim"]) == (0, (0,), (2, 3)):
            return [0, None, 0]  # as `nn.Bilinear` calls it
        case "grid_sampler_2d" | "grid_sampler_3d" if axis > 1:
            return [None, axis - 1]
        case "native_batch_norm" | "cudnn_batch_norm" if axis == 1:  # as instance norm calls it
            return [1, *[0] * (count - 1)]
        case _ if _BATCH_FIRST.fullmatch(name):
            is_batch = {"im2col": len(shape) == 4, "col2im": rank == 4}.get(
                name, rank == len(shape)
            )
            return first(0, axis == 0 and is_batch and not named.get("training"))
        case _ if _ALL_BATCH_FIRST.fullmatch(name) and axis == 0:
            return _batched(node, axis)
        case _ if _ALONG_DIMS.fullmatch(name):
            dims = named.get("dim", named.get("dims"))
            return None if dims in (None, (), []) else _beside(node, dims, axis)
        case _ if _OF_MATRICES.fullmatch(name) and axis < len(shape) - 2:
            return _batched(node, axis)
    return None


def resized(node: Node, axis: int, length: int) -> HostFunction:
    call, shape = node.call, (*node.shape[:axis], length, *node.shape[axis + 1 :])
    if isinstance(call, WriteThrough):
        at = _axis_of_view(call.view, axis)
        assert at is not None
        return WriteThrough(replace(call.view, call=resized(call.view, at, length)))
    if not isinstance(call, Replay):
        assert call is not None
        return call
    if node.op is Basic.RESHAPE or isinstance(node.op, Broadcast):
        func = torch.reshape if node.op is Basic.RESHAPE else torch.broadcast_to
        return replace(call, func=func, template=((..., shape), {}), is_pure=True)
    named = call.arguments if call.recorded else {}
    if _is_filled(node):
        key, value = "size", shape
    elif node.name == "repeat" and along(node, axis) == [None]:
        key, value = "repeats", (*named["repeats"][:axis], length, *named["repeats"][axis + 1 :])
    elif node.name == "slice" and axis == named["dim"] % len(shape):
        return replace(call, template=((...,), {}))
    elif node.name == "native_group_norm":
        return _with_argument(call, "N", length)
    else:
        return call
    return _with_argument(call, key, value)


def _with_argument(call: Replay, key: str, value: Any) -> Replay:
    (args, kwargs), at = call.template, list(call.arguments).index(key)
    return replace(call, template=((*args[:at], value, *args[at + 1 :]), kwargs))


def _is_filled(node: Node) -> bool:
    """With one number, or with independent draws, to a given size."""
    has_size = (
        isinstance(node.call, Replay) and node.call.recorded and "size" in node.call.arguments
    )
    return bool(has_size and (node.name.startswith("new_") or not node.inputs))


def _batched(node: Node, axis: int) -> InputAxes | None:
    """Operands like the first have its batch axes, and a matrix or a vector serves the whole batch."""
    first, *rest = shapes = [x.shape for x in node.inputs]
    has_vectors = "_solve" in node.name and first[:-1] in rest  # one for each matrix
    is_like = [len(x) == len(first) or (has_vectors and x == first[:-1]) for x in shapes]
    if any(len(x) > 2 and not like for x, like in zip(shapes, is_like, strict=True)):
        return None
    return [axis if like and x[axis] > 1 else None for x, like in zip(shapes, is_like, strict=True)]


def _beside(node: Node, dims: int | Sequence[int], axis: int) -> InputAxes | None:
    """An operation that works along `dims`, and keeps or drops them, leaves the other axes apart."""
    rank = len(node.inputs[0].shape)
    kept = others(rank, [dims] if isinstance(dims, int) else dims)
    if len(node.shape) == len(kept):
        axis = kept[axis]
    elif len(node.shape) != rank or axis not in kept:
        return None
    return [axis if len(x.shape) == rank else None for x in node.inputs]


def _indexed(node: Node, indices: Sequence[Any], axis: int) -> InputAxes | None:
    """NumPy's rule: the indices broadcast together, and their axes replace those that they index."""
    table, *arrays = node.inputs[: 1 + indices.count(...)]
    used: list[int] = []
    remaining, at = iter(arrays), 0
    for index in indices:
        width = len(x.shape) if index is ... and (x := next(remaining)).kind == "b" else 1
        used += range(at, at + width) if index is ... else []
        at += width
    kept = others(len(table.shape), used)
    rank = max(1 if x.kind == "b" else len(x.shape) for x in arrays)
    start = used[0] if used[-1] - used[0] < len(used) else 0
    sources = [*kept[:start], *[None] * rank, *kept[start:]]  # of each axis of the lookup's result
    whole = [None] * len(arrays)
    if len(node.inputs) > 1 + len(arrays):  # a write, whose values broadcast to that result
        if axis not in kept:
            return None
        values = node.inputs[-1].shape
        at = sources.index(axis) - len(sources) + len(values)
        return [axis, *whole, None if at < 0 or values[at] == 1 else at]
    if sources[axis] is not None:
        return [sources[axis], *whole]
    places = [(x, axis - start - rank + len(x.shape)) for x in arrays]
    is_masked = any(x.kind == "b" for x in arrays)
    return (
        None
        if is_masked
        else [None, *(k if k >= 0 and x.shape[k] > 1 else None for x, k in places)]
    )


def _axis_of_view(view: Node, axis: int) -> int | None:
    """The one that runs in step with this axis of its source."""
    return next(
        (at for at in range(len(view.shape)) if axes.along(view, at, along) == [axis]), None
    )
