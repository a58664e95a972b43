"""Run a graph on some of its rows, whichever way the model was written."""

from collections.abc import Mapping, Sequence
from typing import Any

from minibatch_mcmc.arrays import HostArray
from minibatch_mcmc.errors import CannotMinibatch
from minibatch_mcmc.graph.engine import Engine
from minibatch_mcmc.graph.nodes import Node, ancestors, evaluate


class RowSlice:
    """The operations between the row data and `outputs`, re-run with fewer rows.

    Whatever the model computes from the data alone (centring, say) is computed on all rows first.
    An operation that mixes rows but keeps their number, such as a cumulative sum, cannot be seen
    here: the caller must compare a batch with the same rows in other company.
    """

    def __init__(self, engine: Engine, outputs: Sequence[Node], rows: int) -> None:
        def is_given(node: Node) -> bool:
            is_view = node.op == "broadcast" or (
                node.op == "reshape" and rows in node.inputs[0].shape
            )
            return not node.varies and not is_view

        self._engine, self._rows, self._outputs = engine, rows, outputs
        self.columns: list[Node] = []
        self._lengths: dict[Node, int] = {}  # of the axis that holds the rows
        for node in ancestors(outputs, stop=is_given):
            follows = not is_given(node) and any(x in self._lengths for x in node.inputs)
            if not follows and rows not in node.shape:
                continue
            if not follows and node.latent and node.op != "broadcast":
                raise CannotMinibatch("it has a latent for each row")
            lengths = [n for n in node.shape if n == rows] or [
                n for n in node.shape[:1] if n % rows == 0
            ]
            if len(lengths) != 1:
                raise CannotMinibatch(f"the operation `{node.op}` mixes the rows")
            self._lengths[node] = lengths[0]
            if is_given(node):
                self.columns.append(node)
        self._steps = [node for node in self._lengths if not is_given(node)]
        self._shared = list(
            {x: 0 for node in self._steps for x in node.inputs if x not in self._lengths}
        )
        self._folded = engine.folded(self._shared)
        self.axes = [node.shape.index(rows) for node in self.columns]

    def __call__(
        self, known: Mapping[Node, HostArray], batch: Sequence[HostArray], size: int
    ) -> list[HostArray]:
        """`outputs` for a `batch`: `size` entries along `axes` of each of the `columns`."""
        shared = evaluate(self._shared, {**self._folded, **known})
        values = dict(zip(self._shared + self.columns, [*shared, *batch], strict=True))
        for node in self._steps:
            assert node.call is not None
            length = self._lengths[node]
            changes = {self._rows: size, length: length // self._rows * size}
            params = self._resized(node.params, changes)
            values[node] = node.call(params, *(values[source] for source in node.inputs))
        return [values[node] for node in self._outputs]

    def _resized(self, params: Any, changes: Mapping[int, int]) -> Any:
        if type(params) in (tuple, list):
            return type(params)(self._resized(item, changes) for item in params)
        if type(params) is dict:
            return {key: self._resized(item, changes) for key, item in params.items()}
        if type(params) is int:
            return changes.get(params, params)
        return self._engine.resized_program(params, lambda inner: self._resized(inner, changes))
