"""Where the elements of a move come from."""

from dataclasses import replace

import numpy as np

from minibatch_mcmc.arrays import Array
from minibatch_mcmc.graph.engine import Engine
from minibatch_mcmc.graph.nodes import Node, next_serial
from minibatch_mcmc.graph.operations import Basic, Move


def origins(engine: Engine, node: Node) -> tuple[Array, list[tuple[Node, int]]]:
    """Run a move on serial numbers. Gives the result, and each source's first number.

    An index that depends on the latents is set to 0.
    """
    assert isinstance(node.op, Move)
    operands, starts, count = [], [], 0
    for position, source in enumerate(node.inputs):
        if position in node.op.sources:
            numbers = np.arange(count, count + source.size, dtype=np.int32).reshape(source.shape)
            starts.append((source, count))
            count += source.size
        elif source.latent:
            numbers = np.zeros(source.shape, np.int64)
        else:
            operands.append(source)
            continue
        operands.append(Node(Basic.CONSTANT, source.shape, value=engine.to_host(numbers)))
    return engine.constant(replace(node, inputs=tuple(operands), serial=next_serial())), starts


def is_chosen_by_latents(node: Node) -> bool:
    """Whether a move's index or condition depends on the latents."""
    assert isinstance(node.op, Move)
    return any(x.latent for at, x in enumerate(node.inputs) if at not in node.op.sources)
