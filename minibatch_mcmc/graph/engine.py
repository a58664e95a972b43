"""What the core needs a host to do with a graph."""

import contextlib
import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from minibatch_mcmc.arrays import Array, HostArray, Shape
from minibatch_mcmc.data.storage import allocate, chunks
from minibatch_mcmc.errors import SHAPE_ERRORS, CannotMinibatch
from minibatch_mcmc.graph.nodes import Node, ancestors, constant_frontier, evaluate
from minibatch_mcmc.graph.rows import RowSlice, is_data, is_source

_LARGE = 2**22  # numbers
HostFunction = Callable[..., HostArray]
Compiled = Callable[..., tuple[Array, ...]]


class Engine(ABC):
    """Runs and differentiates pieces of a graph, taking and returning NumPy arrays."""

    xp: Any  # the host's array namespace
    choice_order: tuple[int, int]  # the inputs that a choice takes if true, and if false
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
        result = self._row_by_row(node)
        return self.run([node])[0] if result is None else result

    def fold(self, node: Node) -> HostArray:
        """The same as a host array."""
        if not node.inputs and node.call is None:
            return node.value
        result = self._row_by_row(node)
        return self.fold_at_once(node) if result is None else self.to_host(result)

    def fold_at_once(self, node: Node) -> HostArray:
        return self.to_host(self.run([node])[0])

    def row_slice(self, outputs: Sequence[Node], rows: int) -> RowSlice:
        return RowSlice(outputs, rows, functools.partial(is_data, rows), self.resized_program)

    def rows_of(self, node: Node, rows: int) -> Callable[[Array | slice, Array | None], Array]:
        """`node` for some of its rows, given the latents. Raises if its rows plainly mix."""
        is_given = functools.partial(is_data if node.latent else is_source, rows)
        part = RowSlice([node], rows, is_given, self.resized_program)
        if any(column.latent for column in part.columns) or node in part.columns:
            raise CannotMinibatch("its rows are not computed from rows of data")
        columns = [
            np.moveaxis(self.constant(x), axis, 0)
            for x, axis in zip(part.columns, part.axes, strict=True)
        ]
        fixed = {x: self.fold(x) for x in part.shared if not x.latent}
        moving = [x for x in part.shared if x.latent]

        def of_rows(some: Array | slice, theta: Array | None) -> Array:
            known = fixed | dict(
                zip(
                    moving,
                    map(self.to_host, self.run(moving, theta) if moving else ()),
                    strict=True,
                )
            )
            batch = [
                self.to_host(np.moveaxis(x[some], 0, axis))
                for x, axis in zip(columns, part.axes, strict=True)
            ]
            size = len(range(rows)[some] if isinstance(some, slice) else some)
            return self.to_numpy(part([known[x] for x in part.shared], batch, size)[0])

        return of_rows

    def _row_by_row(self, node: Node) -> Array | None:
        """A constant in chunks, if its intermediate arrays might not fit and its rows allow it."""
        if node not in self._by_rows:
            self._by_rows[node] = None
            given = max(x.size for x in ancestors([node]) if not x.inputs or x is node)
            is_large = node.extent > (_LARGE if self.on_disk else max(32 * _LARGE, 2 * given))
            if is_large and node.shape and node.shape[0] > 100:
                with contextlib.suppress(CannotMinibatch, *SHAPE_ERRORS):
                    self._by_rows[node] = self._in_chunks(node, node.shape[0])
        return self._by_rows[node]

    def _in_chunks(self, node: Node, rows: int) -> Array | None:
        of_rows, some = self.rows_of(node, rows), np.random.default_rng(0).integers(rows, size=23)
        many, few = of_rows(some, None), of_rows(some[-2:0:-3], None)
        if not np.allclose(many[-2:0:-3], few, 1e-3, 1e-5, equal_nan=True):
            return None
        result = allocate(node.shape, many.dtype, self.on_disk)
        for chunk in chunks((rows, node.extent // rows), "Transforming the data"):
            result[chunk] = of_rows(chunk, None)
        return result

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
