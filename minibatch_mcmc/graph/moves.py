"""Where the elements of a move or of a matrix product come from."""

from dataclasses import replace

import numpy as np

from minibatch_mcmc.arrays import Array, Shape
from minibatch_mcmc.graph.engine import Engine
from minibatch_mcmc.graph.nodes import Node, next_serial


def origins(engine: Engine, node: Node) -> tuple[Array, list[tuple[Node, int]]]:
    """Run a move on serial numbers. Gives the result, and each source's first number.

    An index that depends on the latents is set to 0.
    """
    operands, starts, count = [], [], 0
    for position, source in enumerate(node.inputs):
        if position in node.detail:
            numbers = np.arange(count, count + source.size, dtype=np.int32).reshape(source.shape)
            starts.append((source, count))
            count += source.size
        elif source.latent:
            numbers = np.zeros(source.shape, np.int64)
        else:
            operands.append(source)
            continue
        operands.append(Node("constant", source.shape, value=engine.to_host(numbers)))
    return engine.constant(replace(node, inputs=tuple(operands), serial=next_serial())), starts


def contraction_axes(node: Node) -> tuple[Shape, list[list[int]]]:
    """A matrix product sums a broadcast product's last axes. Its shape, and each side's axes."""
    contracted, batch = node.detail
    summed = range(len(node.shape), len(node.shape) + len(contracted[0]))
    shape = node.shape + tuple(node.inputs[0].shape[axis] for axis in contracted[0])
    free, sides = iter(range(len(batch[0]), len(node.shape))), []
    for side, source in enumerate(node.inputs):
        known = dict(zip(contracted[side], summed, strict=True))
        known.update({axis: at for at, axis in enumerate(batch[side])})
        sides.append([known[a] if a in known else next(free) for a in range(len(source.shape))])
    return shape, sides
