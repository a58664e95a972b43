"""Follow single elements of a graph's arrays backwards. An element is a flat index."""

import copy
import functools
from collections.abc import Sequence

import numpy as np

from minibatch_mcmc.arrays import Array, HostArray, Shape
from minibatch_mcmc.errors import CannotMinibatch
from minibatch_mcmc.graph import scalars
from minibatch_mcmc.graph.addends import Addend, addends
from minibatch_mcmc.graph.axes import loops, reduced_length
from minibatch_mcmc.graph.engine import Compiled
from minibatch_mcmc.graph.moves import is_chosen_by_latents, origins
from minibatch_mcmc.graph.nodes import Node, ancestors, evaluate
from minibatch_mcmc.graph.operations import Basic, Move, is_view
from minibatch_mcmc.model.traced import Site, TracedModel

HALVES = ("float16", "bfloat16")
_NUMBERS = ("float32", "float64", "int32", "int64")


class Elements:
    """`given` sites count as constants. They take their values from `theta`."""

    def __init__(self, model: TracedModel, given: frozenset[str], theta: Array) -> None:
        self.model, self.theta = model, theta
        self.is_discrete = all(
            x.is_discrete for x in model.sites if not (x.observed or x.name in given)
        )
        self.starts = {
            part: at.start
            for (name, at), part in zip(model.layout.slices.items(), model.parts, strict=True)
            if name not in given
        }
        self._moving: set[Node] = set()
        self.stepped: set[Node] = set()  # the moving nodes that derive from whole numbers
        outputs = [n for site in model.sites for n in (site.log_prob, *site.parameters.values())]
        for node in ancestors(outputs):
            if node in self.starts or any(source in self._moving for source in node.inputs):
                self._moving.add(node)
                if self.is_discrete or node.kind == "i" or self.stepped.intersection(node.inputs):
                    self.stepped.add(node)
        self._values: dict[Node, Array] = {}
        self._origins: dict[Node, tuple[Array, list[tuple[Node, int]]]] = {}
        self._compiled: dict[Node, Compiled] = {}
        self._dtypes: dict[Node, str] = {}
        self._addends: dict[Site, list[Addend]] = {}

    @functools.cached_property
    def uses_given(self) -> bool:
        """Whether the free latents' terms change with the `given` sites."""
        if len(self.starts) == len(self.model.parts):
            return False
        sites = [site for site in self.model.sites if self.moves(site.log_prob)]
        terms = [x for site in sites for _, x in self.addends(site) if self.moves(x)]
        nodes = ancestors(terms, stop=self.starts.__contains__)
        return any(x.latent and not self.moves(x) for x in nodes)

    def at(self, theta: Array) -> Elements:
        """For other given values. It shares only what does not depend on them."""
        other = copy.copy(self)
        other.theta = theta.astype(float)
        return other

    def addends(self, site: Site) -> list[Addend]:
        """See `graph.addends`. It stops at integers, whose sums may not be those of numbers."""
        if site not in self._addends:
            leaves = {x for x in self._moving if x.kind != "f" and self.is_discrete}
            self._addends[site] = addends(self.model.engine, site.log_prob, leaves)
        return self._addends[site]

    def dtype(self, node: Node) -> str:
        """The name of the host's type for a node that the free latents change."""
        engine, nodes = self.model.engine, list(self._moving)

        def note_types(zeros: HostArray) -> HostArray:
            theta = engine.xp.astype(zeros, getattr(engine.xp, self.model.dtype.name))
            theta = theta + engine.to_host(self.theta.astype(self.model.dtype))
            for x, value in zip(nodes, evaluate(nodes, {self.model.latent: theta}), strict=True):
                self._dtypes[x] = str(value.dtype).rpartition(".")[2]
            return theta

        if not self._dtypes:
            engine.shape_of(note_types, len(self.theta))
        return self._dtypes[node]

    def is_arithmetic(self, node: Node) -> bool:
        """Whether its sums and products are those of numbers. Truths and short integers are not."""
        return self.dtype(node) in _NUMBERS or (node.kind, node.op) == ("b", scalars.multiply)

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
        return self._compiled[node](self.theta)[0]

    def values(self, node: Node, index: Array) -> Array:
        """As floats; one number if all are equal by construction."""
        while is_view(node.op) and node.inputs[0].size == 1:
            node = node.inputs[0]
        value = self.value(node)
        return np.asarray(value.flat[0] if value.size == 1 else value.ravel()[index], np.float64)

    def copied_from(
        self, node: Node, index: Array
    ) -> list[tuple[Node, Array, Array | None]] | None:
        """For a node that only copies: each source, its elements, and which of `index` use it."""
        if node.op is Basic.COPY and self.dtype(node) in HALVES:
            return None
        if node.op is Basic.RESHAPE:
            return [(node.inputs[0], index, None)]
        if is_view(node.op):
            return [(*operands(node, index)[0], None)]
        if not isinstance(node.op, Move) or is_chosen_by_latents(node):
            return None
        origin, starts = self.origins(node)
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

    def origins(self, node: Node) -> tuple[Array, list[tuple[Node, int]]]:
        """See `graph.moves.origins`. The result is flat, and kept."""
        if node not in self._origins:
            origin, starts = origins(self.model.engine, node)
            self._origins[node] = origin.ravel(), starts
        return self._origins[node]


def placed(index: Array, shape: Shape, source: Shape, axes: Sequence[int]) -> Array:
    """The source's elements, when its axis `i` is axis `axes[i]` of `shape` or is broadcast."""
    if source == shape and list(axes) == sorted(axes):
        return index
    result, stride = np.zeros_like(index), 1
    for length, axis in reversed(list(zip(source, axes, strict=True))):
        if length > 1:
            result += index // int(np.prod(shape[axis + 1 :])) % length * stride
            stride *= length
    return result


def operands(node: Node, index: Array, position: Array | int = 0) -> list[tuple[Node, Array]]:
    """Each input's elements for these of the node's, at this `position` along any reduced axes."""
    (shape, placements), length = loops(node), reduced_length(node)
    joint = index if length == 1 else index * length + position
    pairs = zip(node.inputs, placements, strict=True)
    return [(x, placed(joint, shape, x.shape, axes)) for x, axes in pairs]
