"""Undo the sums at the end of a log density, to reach one term per row."""

from collections.abc import Container

from minibatch_mcmc.graph.engine import Engine
from minibatch_mcmc.graph.nodes import Node

Addend = tuple[float, Node]


def addends(engine: Engine, total: Node, leaves: Container[Node] = ()) -> list[Addend]:
    """Arrays whose elements, times their factors, sum to the sum of `total`'s, less a constant."""
    found, pending = [], [(1.0, total)]
    while pending:
        factor, node = pending.pop()
        if node.varies:
            parts = [] if node in leaves else _one_level(engine, node)
            pending += [(factor * by, part) for by, part in reversed(parts)]
            found += [] if parts else [(factor, node)]
    return found


def _one_level(engine: Engine, node: Node) -> list[Addend]:
    if node.op in ("sum", "copy") or (
        node.size == 1 and node.op in ("reshape", "broadcast", "neg")
    ):
        return [(-1.0 if node.op == "neg" else 1.0, node.inputs[0])]
    if node.size == 1 and node.op in ("add", "sub"):
        return [(1.0, node.inputs[0]), (1.0 if node.op == "add" else -1.0, node.inputs[1])]
    if node.size == 1 and node.op in ("mul", "div"):
        left, right = (
            node.inputs if node.inputs[0].varies or node.op == "div" else node.inputs[::-1]
        )
        if not right.varies and (by := float(engine.constant(right).item())):
            return [(by if node.op == "mul" else 1 / by, left)]
    return []
