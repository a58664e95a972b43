"""ATen operations in the vocabulary of the core's graph."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from minibatch_mcmc.arrays import Shape
from minibatch_mcmc.errors import CannotMinibatch
from minibatch_mcmc.graph.nodes import Node

COPIES = ("alias", "clone", "detach")
ARITHMETIC = ("add", "sub", "mul", "div")
# With a Python number, which the core wants as an input like any other.
WITH_NUMBERS = (
    "eq",
    "ne",
    "lt",
    "le",
    "gt",
    "ge",
    "pow",
    "remainder",
    "fmod",
    "clamp_min",
    "clamp_max",
)
_RESHAPES = ("view", "_unsafe_view", "squeeze", "unsqueeze")
_MOVES_OF_FIRST = (
    *("index", "index_select", "gather", "embedding", "select", "slice", "unbind", "split"),
    *("split_with_sizes", "t", "transpose", "permute", "flip", "repeat", "diagonal"),
)
# These have an argument `dim` or `dims`, but treat each place along it alike.
_PLACELESS = ("squeeze", "unsqueeze", "transpose", "permute", "stack", "cat")
_FLAT_PLACES = ("take", "put", "masked_scatter", "as_strided", "as_strided_scatter")
_CONTRACTIONS = {
    "dot": (((0,), (0,)), ((), ())),
    "mv": (((1,), (0,)), ((), ())),
    "mm": (((1,), (0,)), ((), ())),
    "bmm": (((2,), (1,)), ((0,), (0,))),
}


def _plus_product(bias: Any, left: Any, right: Any, beta: float = 1, alpha: float = 1) -> Any:
    return beta * bias + alpha * (left @ right)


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
    losses = (losses + (1 - y) * logits) * (1 if weight is None else weight)
    return losses if reduction == 0 else losses.mean() if reduction == 1 else losses.sum()


# Fused operations, in terms of those that the core can reason about.
DECOMPOSITIONS: dict[str, Callable[..., torch.Tensor]] = {
    "addmm": _plus_product,
    "addmv": _plus_product,
    "rsub": lambda x, y, alpha=1: -(x if alpha == 1 else x * alpha) + y,
    "reciprocal": lambda x: torch.ones(()).div(x),
    "masked_fill": lambda x, mask, value: torch.where(mask, torch.as_tensor(value).to(x), x),
    "clamp": _clamp,
    "binary_cross_entropy_with_logits": _cross_entropy,
    "_log_softmax": _log_softmax,
    "_softmax": lambda *arguments: _log_softmax(*arguments).exp(),
}


def classify(
    name: str, args: Sequence[Any], kwargs: dict[str, Any], operands: int, result: torch.Tensor
) -> tuple[str, Any]:
    """A node's `op` and `detail`. An operation with no name in the core keeps its own."""
    if name == "add" and result.dtype == torch.bool:
        return "logical_or", None
    if name in ARITHMETIC:
        is_plain = (
            kwargs.get("alpha", 1) == 1 and not kwargs.get("rounding_mode") and len(args) == 2
        )
        return (name if is_plain else f"{name} with options"), None
    if name in COPIES or (name == "_to_copy" and args[0].dtype.is_floating_point):
        return ("copy" if result.dtype.is_floating_point or name in COPIES else name), None
    if name in _RESHAPES and result.dtype == args[0].dtype:
        return "reshape", None
    if name == "expand":
        return "broadcast", trailing_axes(args[0].ndim, result.shape)
    if name == "sum" and args[0].is_floating_point() and not result.is_floating_point():
        return "sum with options", None
    if name in ("sum", "prod", "amax", "amin", "all", "any", "logsumexp"):
        axes = args[1] if len(args) > 1 and args[1] not in (None, []) else range(args[0].ndim)
        axes = [axes] if isinstance(axes, int) else axes
        return name, tuple(sorted({a % args[0].ndim for a in axes} if args[0].ndim else ()))
    if name in _CONTRACTIONS:
        return "contract", _CONTRACTIONS[name]
    if name in _MOVES_OF_FIRST:
        return "move", (0,)
    if name in ("cat", "stack", "where"):
        return "move", tuple(range(name == "where", operands))
    if name == "index_put" and not any(args[3:]):
        return "move", (0, operands - 1)
    if name == "softplus" and (args[1:] or kwargs):
        return "softplus with options", None
    return name, None


def addressed_lengths(name: str, arguments: dict[str, Any], result: torch.Tensor) -> frozenset[int]:
    """See `Node.addressed`. `arguments` are by name, with their defaults."""
    first: Any = next(iter(arguments.values()), None)
    if not torch.is_tensor(first) or not first.ndim or name in _PLACELESS:
        return frozenset()
    shape = tuple(first.shape)
    axes = arguments.get("dim", arguments.get("dims", False))
    if name in ("index", "index_put", "_index_put_impl", "_unsafe_index"):
        is_used = [
            index is not None
            for index in arguments["indices"]
            for _ in range(index.ndim if index is not None and index.dtype == torch.bool else 1)
        ]
        axes = [axis for axis, used in enumerate(is_used) if used]
    elif name == "constant_pad_nd":
        axes = [-1 - at // 2 for at, width in enumerate(arguments["pad"]) if width]
    elif name in ("tril", "triu", "embedding"):
        axes = [0] if name == "embedding" else [-2, -1]
    elif name in _FLAT_PLACES or axes in (None, []):
        axes = range(len(shape))
    elif axes is False or (name == "slice" and result.shape == shape):
        axes = []
    return frozenset(
        shape[axis % len(shape)] for axis in ([axes] if isinstance(axes, int) else axes)
    )


def trailing_axes(count: int, shape: Shape) -> Shape:
    return tuple(range(len(shape) - count, len(shape)))


def index_places(node: Node) -> list[tuple[int, Shape, int]]:
    """See `Engine.index_places`."""
    (_, *arguments), indices = node.params[0], node.inputs[1:]
    name = getattr(getattr(node.call, "func", None), "__name__", "").split(".")[0]
    if name == "index_select":
        return [(1, (arguments[0] % len(node.shape),)[: len(indices[0].shape)], -1)]
    if name not in ("index", "gather", "embedding") or (name == "index" and None in arguments[0]):
        raise CannotMinibatch(f"a latent is an index of `{name}` that cannot be followed")
    rank = max(len(index.shape) for index in indices)
    return [(at + 1, tuple(range(rank - len(x.shape), rank)), -1) for at, x in enumerate(indices)]
