"""Undo the sums at the end of a log density, to reach one term per row."""

from collections.abc import Container

from minibatch_mcmc.graph import scalars
from minibatch_mcmc.graph.engine import Engine
from minibatch_mcmc.graph.nodes import Node
from minibatch_mcmc.graph.operations import Basic, Broadcast, Reduce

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
    match node.op, node.inputs:
        case Reduce(scalars.add) | Basic.COPY, [x]:
            return [(1.0, x)]
        case _ if node.size != 1:
            return []
        case Basic.RESHAPE | Broadcast() | scalars.negative, [x]:
            return [(-1.0 if node.op is scalars.negative else 1.0, x)]
        case scalars.add | scalars.subtract, [x, other]:
            return [(1.0, x), (1.0 if node.op is scalars.add else -1.0, other)]
        case (scalars.multiply, [fixed, x]) if not fixed.varies:
            return [(by, x)] if (by := float(engine.constant(fixed).item())) else []
        case scalars.multiply | scalars.divide, [x, fixed] if not fixed.varies:
            if by := float(engine.constant(fixed).item()):
                return [(by if node.op is scalars.multiply else 1 / by, x)]
    return []
