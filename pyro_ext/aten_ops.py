"""ATen operations in the vocabulary of the core's graph."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from minibatch_mcmc.arrays import Shape

COPIES = ("alias", "clone", "detach")
ARITHMETIC = ("add", "sub", "mul", "div")
_RESHAPES = ("view", "_unsafe_view", "squeeze", "unsqueeze")
_MOVES_OF_FIRST = (
    *("index", "index_select", "gather", "embedding", "select", "slice", "unbind", "split"),
    *("split_with_sizes", "t", "transpose", "permute", "flip", "repeat", "diagonal"),
)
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


# Fused operations, in terms of those that the core can reason about.
DECOMPOSITIONS: dict[str, Callable[..., torch.Tensor]] = {
    "addmm": _plus_product,
    "addmv": _plus_product,
    "rsub": lambda x, y, alpha=1: -(x if alpha == 1 else x * alpha) + y,
    "reciprocal": lambda x: torch.ones(()).div(x),
    "masked_fill": lambda x, mask, value: torch.where(mask, torch.as_tensor(value).to(x), x),
    "_log_softmax": _log_softmax,
    "_softmax": lambda *arguments: _log_softmax(*arguments).exp(),
}


def classify(
    name: str, args: Sequence[Any], kwargs: dict[str, Any], operands: int, result: torch.Tensor
) -> tuple[str, Any]:
    """A node's `op` and `detail`. An operation with no name in the core keeps its own."""
    if name in ARITHMETIC:
        is_plain = (
            kwargs.get("alpha", 1) == 1 and not kwargs.get("rounding_mode") and len(args) == 2
        )
        return (name if is_plain else f"{name} with options"), None
    if name in COPIES or (name == "_to_copy" and args[0].dtype.is_floating_point):
        return ("copy" if result.dtype.is_floating_point or name in COPIES else name), None
    if name in _RESHAPES:
        return "reshape", None
    if name == "expand":
        return "broadcast", trailing_axes(args[0].ndim, result.shape)
    if name == "sum":
        axes = args[1] if len(args) > 1 and args[1] else range(args[0].ndim)
        return "sum", tuple(sorted({a % args[0].ndim for a in axes} if args[0].ndim else ()))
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


def trailing_axes(count: int, shape: Shape) -> Shape:
    return tuple(range(len(shape) - count, len(shape)))
