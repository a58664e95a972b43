"""ATen operations in the vocabulary of the core's graph."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from minibatch_mcmc.arrays import Shape
from minibatch_mcmc.graph import scalars
from minibatch_mcmc.graph.nodes import Kind, Node
from minibatch_mcmc.graph.operations import (
    AddAt,
    Basic,
    Broadcast,
    Contract,
    Index,
    Lookup,
    Move,
    Op,
    Opaque,
    Reduce,
    Solve,
)

COPIES = ("alias", "clone", "detach")
ARITHMETIC = ("add", "sub", "mul", "div")
_SAME_NAME = """
    add sqrt exp expm1 log log1p logaddexp softplus relu tanh cos sin maximum minimum floor ceil trunc
    sign fmod remainder floor_divide bitwise_and bitwise_or bitwise_xor bitwise_not logical_and
    logical_or logical_xor logical_not lgamma erf erfc xlogy logit rsqrt exp2 log2 log10 sinh cosh tan
"""
SCALARS = {name: getattr(scalars, name) for name in _SAME_NAME.split()} | {
    "sub": scalars.subtract,
    "mul": scalars.multiply,
    "div": scalars.divide,
    "neg": scalars.negative,
    "abs": scalars.absolute,
    "pow": scalars.power,
    "sigmoid": scalars.expit,
    "clamp_min": scalars.maximum,
    "clamp_max": scalars.minimum,
    "eq": scalars.equal,
    "ne": scalars.not_equal,
    "lt": scalars.less,
    "le": scalars.less_equal,
    "gt": scalars.greater,
    "ge": scalars.greater_equal,
    "atan": scalars.arctan,
    "asinh": scalars.arcsinh,
    "atanh": scalars.arctanh,
    "special_log_ndtr": scalars.log_ndtr,
    "special_xlog1py": scalars.xlog1py,
    "log_sigmoid_forward": scalars.log_expit,
}
BINARY = tuple(name for name, op in SCALARS.items() if op.arity == 2 and op.source)
_DIVISIONS = {"floor": scalars.floor_divide, "trunc": scalars.trunc_divide}
_REDUCTIONS = {
    "sum": scalars.add,
    "prod": scalars.multiply,
    **dict.fromkeys(("amax", "max"), scalars.maximum),
    **dict.fromkeys(("amin", "min"), scalars.minimum),
    "all": scalars.logical_and,
    "any": scalars.logical_or,
    "logsumexp": scalars.logaddexp,
}
_CONTRACTIONS = {
    "dot": Contract(((0,), (0,)), ((), ())),
    "mv": Contract(((1,), (0,)), ((), ())),
    "mm": Contract(((1,), (0,)), ((), ())),
    "bmm": Contract(((2,), (1,)), ((0,), (0,))),
}
_LAYERS = {"addmm": (1, 2), "convolution": (0, 1)}
_MOVES_OF_FIRST = (
    *("select", "slice", "unbind", "split", "split_with_sizes"),
    *("t", "transpose", "permute", "flip", "repeat", "diagonal"),
)


def _plus_product(bias: Any, left: Any, right: Any, beta: float = 1, alpha: float = 1) -> Any:
    return beta * bias + alpha * (left.mm(right) if right.ndim == 2 else left.mv(right))


def _log_softmax(x: Any, axis: int, _: bool) -> Any:
    return x - x.logsumexp(axis, keepdim=True)


def _clamp(x: Any, low: Any = None, high: Any = None) -> Any:
    x = x if low is None else x.clamp_min(low)
    return x if high is None else x.clamp_max(high)


def _cross_entropy(
    logits: Any, y: Any, weight: Any = None, positive: Any = None, reduction: int = 1
) -> Any:
    losses = torch.nn.functional.softplus(-logits) * (
        1 if positive is None else 1 + (positive - 1) * y
    )
    return _reduced((losses + (1 - y) * logits) * (1 if weight is None else weight), reduction)


def _reduced(losses: Any, reduction: int) -> Any:
    return losses if reduction == 0 else _mean(losses) if reduction == 1 else losses.sum()


def _mean(x: Any, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Any:
    total = torch.ops.aten.sum.dim_IntList(x, dim, keepdim, dtype=dtype)
    return total / (x.numel() / max(total.numel(), 1))


def _chosen_loss(logs: Any, y: Any, weights: Any, reduction: int, ignored: int) -> Any:
    """Also gives the sum of the rows' weights."""
    counts = y != ignored
    y = torch.where(counts, y, torch.zeros((), dtype=y.dtype, device=y.device))
    weight = counts.to(logs.dtype) if weights is None else counts * weights[y]
    losses = -weight * logs.gather(-1, y.unsqueeze(-1)).squeeze(-1)
    total = losses if reduction == 0 else losses.sum()
    return total / weight.sum() if reduction == 1 else total, weight.sum()


# Fused operations, in terms of those that the core can reason about.
DECOMPOSITIONS: dict[str, Callable[..., torch.Tensor]] = {
    "addmm": _plus_product,
    "addmv": _plus_product,
    "rsub": lambda x, y, alpha=1: -(x if alpha == 1 else x * alpha) + y,
    "reciprocal": lambda x: torch.ones(()).div(x),
    "masked_fill": lambda x, mask, value: torch.where(mask, torch.as_tensor(value).to(x), x),
    "clamp": _clamp,
    "binary_cross_entropy_with_logits": _cross_entropy,
    "mean": _mean,
    "mse_loss": lambda x, y, reduction=1: _reduced((x - y) ** 2, reduction),
    "nll_loss_forward": _chosen_loss,
    "_log_softmax": _log_softmax,
    "_softmax": lambda *arguments: _log_softmax(*arguments).exp(),
}


def lowered(
    name: str, args: Sequence[Any], kwargs: dict[str, Any], inputs: Sequence[Node], result: Any
) -> Op:
    """`result` is the operation's first output, or None for any other."""
    count = len(inputs)
    match name:
        case "index" | "index_select" | "gather" | "embedding":
            return Move((0,), _lookup(name, args, inputs))
        case _ if name in _MOVES_OF_FIRST:
            return Move((0,))
        case _ if result is None:
            pass
        case _ if name in SCALARS and count == SCALARS[name].arity == len(args):
            if name == "div" and kwargs.get("rounding_mode"):
                return _DIVISIONS[kwargs["rounding_mode"]]
            op = scalars.bitwise_or if (name, kind_of(result)) == ("add", "b") else SCALARS[name]
            if kwargs.get("alpha", 1) == 1:
                return scalars.ON_TRUTHS.get(op, op) if kind_of(result) == "b" else op
        case _ if name in COPIES:
            return Basic.COPY
        case "_to_copy":
            return Basic.COPY if inputs[0].kind == kind_of(result) == "f" else Basic.CAST
        case "view" | "_unsafe_view" | "squeeze" | "unsqueeze" if result.dtype == args[0].dtype:
            return Basic.RESHAPE
        case "expand":
            return broadcast_to(inputs[0].shape, result.ndim)
        case "sum" if inputs[0].kind == "f" != kind_of(result):
            pass  # it casts before it adds
        case _ if name in _REDUCTIONS and count == 1:
            rank = len(inputs[0].shape)
            axes = args[1] if len(args) > 1 and args[1] not in (None, []) else range(rank)
            axes = {axis % rank for axis in ([axes] if isinstance(axes, int) else axes) if rank}
            return Reduce(_REDUCTIONS[name], tuple(sorted(axes)))
        case _ if name in _CONTRACTIONS:
            return _CONTRACTIONS[name]
        case "where" if count == 3:
            return Move((1, 2), is_choice=True)
        case "cat" | "stack":
            return Move(tuple(range(count)))
        case "index_add" if len(inputs[0].shape) == 1 and kwargs.get("alpha", 1) == 1:
            return AddAt()
        case "linalg_solve_triangular" if kwargs.get("left", True) and not kwargs.get(
            "unitriangular"
        ):
            return Solve(not kwargs["upper"])
        case "index_put" if not any(args[3:]):
            return Move((0, count - 1))
    return Opaque(name, _LAYERS.get(name, ()))


def _lookup(name: str, args: Sequence[Any], inputs: Sequence[Node]) -> Lookup | None:
    """Torch raises for an index out of range, so there is no number to give."""
    table, *arrays = inputs
    if not table.shape or any(x.kind == "b" for x in arrays):
        return None
    if name == "index" and any(index is None for index in args[1]):
        return None
    rank = max(len(x.shape) for x in arrays)
    indices = []
    for at, x in enumerate(arrays):
        along = args[1] % len(table.shape) if name in ("index_select", "gather") else at
        axes = (
            (along,) * len(x.shape) if name == "index_select" else broadcast_to(x.shape, rank).axes
        )
        indices.append(Index(at + 1, None, axes, along, table.shape[along] - 1))
    return Lookup(tuple(indices), wraps=name == "index", fill=math.nan)


def restated(node: Node, args: Sequence[Any]) -> Node | None:
    """See `Node.stated`. These cannot be decomposed: they write in place, or what they give may be."""

    def filled(number: float) -> Node:
        return Node(Basic.CONSTANT, node.shape, value=np.broadcast_to(float(number), node.shape))

    match node.name, node.inputs:
        case "zeros_like" | "ones_like", _:
            return filled(node.name == "ones_like")
        case "full_like", _:
            return filled(args[1])
        case "masked_fill", [x, mask, *value]:
            inputs = mask, value[0] if value else filled(args[2]), x
            return Node(
                Move((1, 2), is_choice=True), node.shape, inputs, torch.where, name=node.name
            )
    return None


def broadcast_to(shape: Shape, rank: int) -> Broadcast:
    return Broadcast(tuple(range(rank - len(shape), rank)))


def kind_of(tensor: torch.Tensor) -> Kind:
    return "f" if tensor.is_floating_point() else "b" if tensor.dtype == torch.bool else "i"
