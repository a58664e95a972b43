"""Follow single elements of a graph's arrays backwards. An element is a flat index."""

from collections.abc import Iterator, Sequence

import numpy as np

from minibatch_mcmc.arrays import Array, Shape
from minibatch_mcmc.errors import CannotMinibatch
from minibatch_mcmc.graph.moves import contraction_axes, origins
from minibatch_mcmc.graph.nodes import Node, ancestors
from minibatch_mcmc.model import TracedModel

REDUCTIONS = {
    **dict.fromkeys(("sum", "contract"), "add"),
    **dict.fromkeys(("reduce_max", "amax"), "max"),
    **dict.fromkeys(("reduce_min", "amin"), "min"),
    **dict.fromkeys(("reduce_prod", "prod"), "mul"),
    **dict.fromkeys(("reduce_and", "all"), "and"),
    **dict.fromkeys(("reduce_or", "any"), "or"),
    "logsumexp": "logaddexp",
}


class Elements:
    """`given` sites count as constants. They take their values from `theta`, which may change."""

    def __init__(self, model: TracedModel, given: frozenset[str]) -> None:
        self.model, self.theta = model, np.zeros(model.layout.size)
        self.starts = {
            part: at.start
            for (name, at), part in zip(model.layout.slices.items(), model.parts, strict=True)
            if name not in given
        }
        self._moving: set[Node] = set()
        outputs = [n for site in model.sites for n in (site.log_prob, *site.parameters.values())]
        for node in ancestors(outputs):
            if node in self.starts or any(source in self._moving for source in node.inputs):
                self._moving.add(node)
        self._values: dict[object, Array] = {}
        self._compiled: dict[Node, object] = {}
        self.uses_given = False

    def moves(self, node: Node) -> bool:
        return node in self._moving

    def value(self, node: Node) -> Array:
        """Of a node that the free latents do not change. Repeated calls never compile."""
        engine = self.model.engine
        if not node.latent:
            if node not in self._values:
                self._values[node] = engine.constant(node)
            return self._values[node]
        if node not in self._compiled:
            self._compiled[node] = engine.compile(
                engine.function(self.model.latent, [node]), self.theta
            )
        self.uses_given = True
        return self._compiled[node](self.theta)[0]  # type: ignore[operator]

    def values(self, node: Node, index: Array) -> Array:
        """As floats; one number if all are equal by construction."""
        while node.op in ("broadcast", "reshape", "copy") and node.inputs[0].size == 1:
            node = node.inputs[0]
        value = self.value(node)
        return np.asarray(value.flat[0] if value.size == 1 else value.ravel()[index], np.float64)

    def copied_from(
        self, node: Node, index: Array
    ) -> list[tuple[Node, Array, Array | None]] | None:
        """For a node that only copies: each source, its elements, and which of `index` use it."""
        if node.op in ("copy", "reshape"):
            return [(node.inputs[0], index, None)]
        if node.op == "broadcast":
            return [
                (node.inputs[0], placed(index, node.shape, node.inputs[0].shape, node.detail), None)
            ]
        selectors = [
            x for at, x in enumerate(node.inputs) if node.op == "move" and at not in node.detail
        ]
        if node.op != "move" or any(x.latent for x in selectors):
            return None
        origin, starts = self.origins(node, {})
        origin, found = origin[index], []
        for source, start in starts:
            chosen = (origin >= start) & (origin < start + source.size)
            if chosen.all():
                return [(source, origin - start, None)]
            if chosen.any():
                found.append((source, np.where(chosen, origin, origin[chosen][0]) - start, chosen))
        if sum(int(chosen.sum()) for _, _, chosen in found) < len(index):
            raise CannotMinibatch("an index is out of range")
        return list(found)

    def origins(self, node: Node, units: dict[int, int]) -> tuple[Array, list[tuple[Node, int]]]:
        """See `graph.moves.origins`. The result is flat, and kept."""
        key = node, tuple(units.items())
        if key not in self._values:
            origin, starts = origins(self.model.engine, node, units)
            self._values[key] = origin.ravel(), starts  # type: ignore[assignment]
        return self._values[key]  # type: ignore[return-value]


def placed(index: Array, shape: Shape, source: Shape, axes: Sequence[int] | None = None) -> Array:
    """The source's elements, when its axis `i` is axis `axes[i]` of `shape` or is broadcast."""
    axes = range(len(shape) - len(source), len(shape)) if axes is None else axes
    if source == shape and list(axes) == sorted(axes):
        return index
    result, stride = np.zeros_like(index), 1
    for length, axis in reversed(list(zip(source, axes, strict=True))):
        if length > 1:
            result += index // int(np.prod(shape[axis + 1 :])) % length * stride
            stride *= length
    return result


def reduced_length(node: Node) -> int:
    """How many elements, or products, a reduction combines into one."""
    if node.op == "contract":
        return int(np.prod([node.inputs[0].shape[axis] for axis in node.detail[0][0]]))
    return node.inputs[0].size // max(node.size, 1)


def reduced_from(node: Node, index: Array, position: Array | int) -> Iterator[tuple[Node, Array]]:
    """Each operand's elements at this `position` along the reduced axes."""
    joint = index * reduced_length(node) + position
    if node.op == "contract":
        shape, placements = contraction_axes(node)
    else:
        source = node.inputs[0].shape
        order = sorted(range(len(source)), key=lambda axis: axis in node.detail)
        shape, placements = tuple(source[axis] for axis in order), [np.argsort(order).tolist()]
    for operand, axes in zip(node.inputs, placements, strict=False):
        yield operand, placed(joint, shape, operand.shape, axes)
