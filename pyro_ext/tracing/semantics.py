"""Torch's operations, as the reader of factors needs them."""

import math
from dataclasses import replace
from typing import Any

from minibatch_mcmc.graph.nodes import Node
from minibatch_mcmc.graph.semantics import Lookup, Semantics

_WITH_A_NUMBER = ("floor_divide", "bitwise_and", "bitwise_or", "bitwise_xor")
_DIVISIONS = {"floor": "floor_divide", "trunc": "trunc_divide"}


def _lookup(node: Node) -> Lookup:
    """Torch raises for an index out of range, so there is no number to give."""
    replay: Any = node.call
    name, shape = replay.func.__name__.split(".")[0], node.inputs[0].shape
    axes = list(range(len(node.inputs) - 1))
    if name in ("index_select", "gather"):
        axes = [node.params[0][1] % len(shape)]
    return Lookup(axes, [shape[axis] - 1 for axis in axes], name == "index", math.nan)


def _restated(node: Node) -> Node:
    replay: Any = node.call
    if node.op in ("max", "min") and len(node.inputs) == 1 and not replay.output:
        rank, axis = len(node.inputs[0].shape), node.params[0][1:2]
        axes = (axis[0] % rank,) if axis and rank else tuple(range(rank))
        return replace(node, op=f"a{node.op}", detail=axes)
    if node.op in _WITH_A_NUMBER and len(node.inputs) == 1:
        operands = node.params[0][:2]
        inputs = [node.inputs[0] if x is ... else Node("constant", (), value=x) for x in operands]
        return replace(node, inputs=tuple(inputs))
    if node.op == "div with options":
        return replace(node, op=_DIVISIONS.get(node.params[1].get("rounding_mode"), node.op))
    return node


SEMANTICS = Semantics(_lookup, _restated)
