"""Undo the sums at the end of a log density, to reach one term per row."""

import operator
from collections.abc import Container

import numpy as np

from minibatch_mcmc.graph import scalars
from minibatch_mcmc.graph.engine import Engine
from minibatch_mcmc.graph.nodes import Node
from minibatch_mcmc.graph.operations import Basic, Broadcast, Contract, Op, Reduce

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


def row_terms(engine: Engine, total: Node, leaves: Container[Node], fewest: int) -> list[Addend]:
    """The same, where a sum of at least `fewest` terms is also found inside a product.

    So `sum(squares) / scale` gives the squares over the scale, and `y @ eta` gives `y * eta`.
    """

    def terms(factor: float, node: Node) -> list[Addend]:
        if node in leaves or not node.varies:
            return [(factor, node)]
        if parts := _one_level(engine, node):
            return [term for by, part in parts for term in terms(factor * by, part)]
        if node.size > 1 or node.width < fewest:
            return [(factor, node)]
        match node.op, node.inputs:
            case Contract(), [a, b] if a.shape == b.shape == (a.size,):
                return [(factor, joined(scalars.multiply, a, b))]
            case scalars.multiply, [a, b] if a.width < fewest:
                return [(by, joined(node.op, x, a)) for by, x in terms(factor, b)]
            case scalars.multiply | scalars.divide, [a, b] if b.width < fewest:
                return [(by, joined(node.op, x, b)) for by, x in terms(factor, a)]
        return [(factor, node)]

    return [(by, node) for by, node in terms(1.0, total) if node.varies]


def joined(op: Op, a: Node, b: Node) -> Node:
    """A product or a quotient, which runs in either host."""
    call = operator.mul if op is scalars.multiply else operator.truediv
    return Node(op, np.broadcast_shapes(a.shape, b.shape), (a, b), call)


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
