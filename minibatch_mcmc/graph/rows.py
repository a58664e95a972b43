"""Run a graph on some of its rows, whichever way the model was written."""

from collections.abc import Sequence
from typing import Any

from minibatch_mcmc.arrays import HostArray
from minibatch_mcmc.errors import CannotMinibatch
from minibatch_mcmc.graph.engine import Engine
from minibatch_mcmc.graph.nodes import Node, ancestors


class RowSlice:
    """The operations between the row data and `outputs`, re-run with fewer rows.

    Whatever the model computes from the data alone (centring, say) is computed on all rows first.
    An operation that mixes rows but keeps their number, such as a cumulative sum, cannot be seen
    here: the caller must compare a batch with the same rows of the full model.
    """

    def __init__(self, engine: Engine, latent: Node, outputs: Sequence[Node], rows: int) -> None:
        def is_shared(node: Node) -> bool:
            return node.latent and node.width < rows

        nodes = ancestors(outputs, lambda node: not node.latent or is_shared(node))
        self._rows, self._outputs = rows, outputs
        self._steps = [node for node in nodes if node.latent and not is_shared(node)]
        self._columns = [node for node in nodes if not node.latent and rows in node.shape]
        self._shared = [node for node in nodes if node not in {*self._steps, *self._columns}]
        for node in self._steps + self._columns:
            if node.shape.count(rows) != 1:
                raise CannotMinibatch(f"the operation `{node.op}` mixes the rows")
        self._shared_values = engine.function(latent, self._shared)
        self.data = [engine.constant(node) for node in self._columns]
        self.axes = [node.shape.index(rows) for node in self._columns]

    def __call__(self, theta: HostArray, batch: Sequence[HostArray], size: int) -> list[HostArray]:
        """`outputs` for a `batch`: `size` entries along `axes` of each array in `data`."""
        values = dict(zip(self._shared, self._shared_values(theta), strict=True))
        values.update(zip(self._columns, batch, strict=True))
        for node in self._steps:
            assert node.call is not None
            params = _resized(node.params, self._rows, size)
            values[node] = node.call(params, *(values[source] for source in node.inputs))
        return [values[node] for node in self._outputs]


def _resized(params: Any, old: int, new: int) -> Any:
    if type(params) in (tuple, list):
        return type(params)(_resized(item, old, new) for item in params)
    if type(params) is dict:
        return {key: _resized(item, old, new) for key, item in params.items()}
    return new if type(params) is int and params == old else params
