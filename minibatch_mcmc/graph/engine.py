"""What the core needs a host to do with a graph."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from minibatch_mcmc.arrays import Array, HostArray, Shape
from minibatch_mcmc.graph.nodes import Node, constant_frontier, evaluate

HostFunction = Callable[..., HostArray]
Compiled = Callable[..., tuple[Array, ...]]


class Engine(ABC):
    """Runs and differentiates pieces of a graph, taking and returning NumPy arrays."""

    xp: Any  # the host's array namespace
    choice_order: tuple[int, int]  # the inputs that a choice takes if true, and if false
    fold_above: int  # constants that need an array larger than this are computed only once

    @abstractmethod
    def to_numpy(self, value: HostArray) -> Array: ...

    @abstractmethod
    def to_host(self, value: Array) -> HostArray: ...

    @abstractmethod
    def run(self, outputs: Sequence[Node], theta: Array | None = None) -> list[Array]:
        """Evaluate `outputs` on the full data, in the model's own precision."""

    @abstractmethod
    def compile(self, function: HostFunction, *examples: Array) -> Compiled:
        """A fast float64 version of `function`, which returns a tuple, for these shapes."""

    @abstractmethod
    def shape_of(self, function: HostFunction, size: int) -> Shape:
        """The shape of the result for a vector of this size."""

    @abstractmethod
    def grad(self, function: HostFunction) -> HostFunction:
        """`function` returns a number and something else; this, its gradient and the same."""

    @abstractmethod
    def vmap(self, function: HostFunction) -> HostFunction: ...

    @abstractmethod
    def link_templates(self) -> list[tuple[str, float, Node]]:
        """Ways to write an inverse link: `(link, a, graph of x)` with `link(graph) = a * x`."""

    @abstractmethod
    def index_places(self, node: Node) -> list[tuple[int, Shape, int]]:
        """For each index of a lookup: its input, the output axes of that input's leading axes, and
        its place along the last axis, or -1 if the input is one index."""

    def constant(self, node: Node) -> Array:
        """The value of a node that does not depend on the latents."""
        if node.op == "constant":
            return self.to_numpy(node.value)
        if node.op in ("copy", "reshape"):
            return np.reshape(self.constant(node.inputs[0]), node.shape)
        return self.run([node])[0]

    def fold(self, node: Node) -> HostArray:
        """The same as a host array."""
        return node.value if node.op == "constant" else self.to_host(self.run([node])[0])

    def folded(self, outputs: Sequence[Node]) -> dict[Node, HostArray]:
        """The values of the constants on the way to `outputs` that are worth computing once."""
        return {
            node: self.fold(node)
            for node in constant_frontier(outputs)
            if node.op != "constant" and node.extent > self.fold_above
        }

    def function(self, latent: Node, outputs: Sequence[Node]) -> HostFunction:
        """`outputs` as a function of the latents, on host arrays."""
        folded = self.folded(outputs)
        return lambda theta: evaluate(outputs, {**folded, latent: theta})

    def bad_index(self, node: Node) -> tuple[int, int, int] | None:
        """The row, index and length, if a lookup is out of range and the host would not say so."""
        return None

    def seed(self, key: Node | None, value: Any) -> dict[Node, HostArray]:
        """The value of the model's random key, in a host that has keys."""
        return {}

    def resized_program(self, param: Any, resize: Callable[[Any], Any]) -> Any:
        """If an operation's parameter is a program, such as a loop's body: that, for fewer rows."""
        return param
