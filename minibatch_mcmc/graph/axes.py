"""Which axes of an operation's inputs run in step with which of its output's."""

import math
from collections.abc import Callable, Sequence

from minibatch_mcmc.arrays import Shape
from minibatch_mcmc.graph.nodes import Node
from minibatch_mcmc.graph.operations import Basic, Broadcast, Contract, Move, Reduce
from minibatch_mcmc.graph.scalar_op import ScalarOp

# For one axis of the output, the axis of each input. None stands for an input that is needed whole.
type InputAxes = Sequence[int | None]
# A host's rule for its moves and opaque operations. It gives None for an axis whose entries mix.
type HostRule = Callable[[Node, int], InputAxes | None]


def loops(node: Node) -> tuple[Shape, list[Shape]]:
    """An elementwise operation, a broadcast, a reduction or a product, as a nest of loops.

    Gives the loops' lengths, which are the output's shape and then the reduced lengths; and for each
    input, the loop that each of its axes follows. An axis of length one follows none.
    """
    rank, shapes = len(node.shape), [x.shape for x in node.inputs]
    reduced: Sequence[Shape]
    batch: Sequence[Sequence[int]]
    match node.op:
        case Broadcast(axes):
            return node.shape, [axes]
        case Reduce(_, axes):
            reduced, batch = [axes], [range(rank if rank == len(shapes[0]) else 0)]
        case Contract(summed, shared):
            reduced, batch = summed, shared
        case _:
            return node.shape, [tuple(range(rank - len(shape), rank)) for shape in shapes]
    free, placements = iter(range(len(batch[0]), rank)), []
    for shape, inner, outer in zip(shapes, reduced, batch, strict=True):
        known = {axis: at for at, axis in enumerate(outer)}
        known |= {axis: rank + at for at, axis in enumerate(inner)}
        placements.append(tuple(known[a] if a in known else next(free) for a in range(len(shape))))
    return node.shape + tuple(shapes[0][axis] for axis in reduced[0]), placements


def reduced_length(node: Node) -> int:
    """How many elements, or products, make one element of the output."""
    return math.prod(loops(node)[0][len(node.shape) :])


def along_loop(node: Node, axis: int) -> InputAxes:
    """See `loops`. For any other operation, this is the rule of NumPy's broadcasting."""
    pairs = zip(node.inputs, loops(node)[1], strict=True)
    places = [(x, axes.index(axis) if axis in axes else None) for x, axes in pairs]
    return [None if at is None or x.shape[at] == 1 else at for x, at in places]


def along(node: Node, axis: int, host_rule: HostRule) -> InputAxes | None:
    """Entry `i` along `axis` needs only entry `i` along these axes, by one formula for every `i`.

    None if that is not so, or is not known.
    """
    match node.op:
        case Basic.RESHAPE:
            found = before_reshape(node, axis, 1, node.shape[axis])
            axes: InputAxes | None = found and [found[0]]
        case ScalarOp() | Broadcast() | Reduce() | Contract() | Move(is_choice=True):
            axes = along_loop(node, axis)
        case Basic.COPY | Basic.CAST:
            axes = [axis]
        case _:
            axes = host_rule(node, axis) if node.call else None
    pairs = zip(node.inputs, axes or (), strict=False)
    return axes if all(at is None or x.shape[at] == node.shape[axis] for x, at in pairs) else None


def others(rank: int, *groups: Sequence[int]) -> list[int]:
    """The axes that are in none of these groups, which may count from the end."""
    taken = {axis % rank for group in groups for axis in group} if rank else set()
    return [axis for axis in range(rank) if axis not in taken]


def before_reshape(node: Node, axis: int, run: int, rows: int) -> tuple[int, int] | None:
    """The input's axis and run, if `axis` goes through `rows` with `run` entries for each."""
    source, stride = node.inputs[0].shape, run * math.prod(node.shape[axis + 1 :])
    for at, length in enumerate(source if node.size else ()):
        below = math.prod(source[at + 1 :])
        if stride % below == 0 and below * length % (stride * rows) == 0:
            return at, stride // below
    return None
