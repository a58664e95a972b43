"""What the core needs a host to do with a graph."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from minibatch_mcmc.arrays import Array, HostArray, HostFunction, Shape
from minibatch_mcmc.graph.axes import InputAxes
from minibatch_mcmc.graph.by_rows import constant_in_chunks
from minibatch_mcmc.graph.nodes import Node, ancestors, constant_frontier, evaluate
from minibatch_mcmc.graph.operations import Basic

Compiled = Callable[..., tuple[Array, ...]]


class Engine(ABC):
    """Runs and differentiates pieces of a graph, taking and returning NumPy arrays."""

    xp: Any  # the host's array namespace
    fold_above: int  # constants that need an array larger than this are computed only once

    def __init__(self, on_disk: bool = False) -> None:
        self.on_disk = on_disk  # the data are, so arrays as large that derive from them must be
        self._by_rows: dict[Node, Array | None] = {}

    @abstractmethod
    def to_numpy(self, value: HostArray) -> Array: ...

    @abstractmethod
    def to_host(self, value: Array) -> HostArray: ...

    @abstractmethod
    def run(self, outputs: Sequence[Node], theta: Array | None = None) -> list[Array]:
        """Evaluate `outputs` on the full data, in the model's own precision."""

    def run_with_gradient(
        self, outputs: Sequence[Node], theta: Array, weights: Sequence[Array]
    ) -> tuple[list[Array], Array]:
        """The same, and the gradient of the sum of their elements times these flat `weights`."""
        latent = next(node for node in ancestors(outputs) if node.op is Basic.LATENT)

        def total(theta: HostArray) -> tuple[HostArray, list[HostArray]]:
            values = evaluate(outputs, {latent: theta})
            pairs = zip(values, weights, strict=True)
            return sum((x.reshape(-1) * self.to_host(w)).sum() for x, w in pairs), values

        gradient, values = self.grad(total)(self.to_host(theta))
        return list(map(self.to_numpy, values)), self.to_numpy(gradient)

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
    def along(self, node: Node, axis: int) -> InputAxes | None:
        """See `RowRules`."""

    @abstractmethod
    def resized(self, node: Node, axis: int, length: int) -> HostFunction:
        """See `RowRules`."""

    @abstractmethod
    def guarded_log(self, node: Node) -> HostFunction | None:
        """For the logarithm in `count * log(rate)`, a `call` whose slope is 0 where both are 0.

        The hosts' is 0/0. In float32, a log rate of -88 is enough.
        """

    def constant(self, node: Node) -> Array:
        """The value of a node that does not depend on the latents."""
        if node.op is Basic.CONSTANT:
            return self.to_numpy(node.value)
        if node.op in (Basic.COPY, Basic.RESHAPE):
            return np.reshape(self.constant(node.inputs[0]), node.shape)
        result = self._row_by_row(node)
        return self.run([node])[0] if result is None else result

    def constants(self, nodes: Sequence[Node]) -> list[Array]:
        """The same for several. A host that compiles then does so once."""
        made = [x for x in nodes if x.inputs and self._row_by_row(x) is None]
        values = dict(zip(made, self.run(made) if made else (), strict=True))
        return [values[x] if x in values else self.constant(x) for x in nodes]

    def fold(self, node: Node) -> HostArray:
        """The same as a host array."""
        if not node.inputs and node.call is None:
            return node.value
        result = self._row_by_row(node)
        return self.fold_at_once(node) if result is None else self.to_host(result)

    def fold_at_once(self, node: Node) -> HostArray:
        return self.to_host(self.run([node])[0])

    def _row_by_row(self, node: Node) -> Array | None:
        if node not in self._by_rows:
            self._by_rows[node] = constant_in_chunks(self, node)
        return self._by_rows[node]

    def folded(self, outputs: Sequence[Node]) -> dict[Node, HostArray]:
        """The values of the constants on the way to `outputs` that are worth computing once."""
        return {
            node: self.fold(node)
            for node in constant_frontier(outputs)
            if node.op is not Basic.CONSTANT and node.extent > self.fold_above
        }

    def function(self, latent: Node, outputs: Sequence[Node]) -> HostFunction:
        """`outputs` as a function of the latents, on host arrays."""
        folded = self.folded(outputs)
        return lambda theta: evaluate(outputs, {**folded, latent: theta})

    def bad_index(self, node: Node) -> tuple[int, int, int] | None:
        """The row, index and length, if a lookup is out of range and the host would not say so."""
        return None

    def hidden_constants(self, node: Node) -> Iterable[Array]:
        """The arrays inside an operation's own program, such as a loop's body."""
        return ()

    def seed(self, key: Node | None, value: Any) -> dict[Node, HostArray]:
        """The value of the model's random key, in a host that has keys."""
        return {}
