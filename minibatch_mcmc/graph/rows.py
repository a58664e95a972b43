"""Run a graph on some of its rows, whichever way the model was written."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from minibatch_mcmc.arrays import Array, HostArray
from minibatch_mcmc.errors import CannotMinibatch
from minibatch_mcmc.graph.nodes import Node, ancestors

# (an operation's parameter, how to resize what is in it) -> that parameter for fewer rows
ResizedProgram = Callable[[Any, Callable[[Any], Any]], Any]


class RowSlice:
    """The operations between the `is_given` nodes and `outputs`, re-run with fewer rows.

    A fused operation that mixes rows but keeps their number, such as batch norm, cannot be seen
    here: the caller must compare the results with a run on all rows, or in other company.
    """

    def __init__(
        self,
        outputs: Sequence[Node],
        rows: int,
        is_given: Callable[[Node], bool],
        resized_program: ResizedProgram,
    ) -> None:
        self.rows, self._outputs, self._resized_program = rows, outputs, resized_program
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
        # Each step's inputs, and whether it takes only the batch's rows of them.
        self.steps = {
            node: [(x, x in self._lengths and not self._is_table(node, x)) for x in node.inputs]
            for node in self._lengths
            if not is_given(node)
        }
        for node, sources in self.steps.items():
            if any(is_sliced and self._lengths[x] in node.addressed for x, is_sliced in sources):
                raise CannotMinibatch(f"the operation `{node.op}` goes by the rows' places")
        self._check_reshapes()
        inputs = (pair for pairs in self.steps.values() for pair in pairs)
        self.shared = list({x: 0 for x, is_sliced in inputs if not is_sliced})
        self.axes = [node.shape.index(rows) for node in self.columns]

    def __call__(
        self,
        shared: Sequence[HostArray],
        batch: Sequence[HostArray],
        size: int,
        stand_in: Callable[[Node], Callable[..., HostArray] | None] = lambda _: None,
    ) -> list[HostArray]:
        """`outputs` for a `batch`: `size` entries along `axes` of each of the `columns`.

        `stand_in` may give another `call` for an operation.
        """
        whole = dict(zip(self.shared, shared, strict=True))
        values = dict(zip(self.columns, batch, strict=True))
        for node, inputs in self.steps.items():
            assert node.call is not None
            length = self._lengths[node]
            changes = {self.rows: size, length: length // self.rows * size}
            operands = ((values if is_sliced else whole)[x] for x, is_sliced in inputs)
            call = stand_in(node) or node.call
            values[node] = call(self._resized(node.params, changes), *operands)
        return [values[node] for node in self._outputs]

    def _check_reshapes(self) -> None:
        """`(rows, 3)` reshaped to `(3, rows)` has an axis as long as the rows, but not of them."""
        repeats: dict[Node, int] = {}  # how often the flattened array runs through the rows
        for node, length in self._lengths.items():
            sources = [x for x, _ in self.steps.get(node, ()) if x in repeats]
            if length == self.rows:
                repeats[node] = math.prod(node.shape[: node.shape.index(length)])
                if node.op == "reshape" and any(repeats[x] != repeats[node] for x in sources):
                    raise CannotMinibatch("the operation `reshape` mixes the rows")
            elif sources and (node.op == "reshape" or self._lengths[sources[0]] == length):
                repeats[node] = repeats[sources[0]]

    def _is_table(self, node: Node, source: Node) -> bool:
        """In `X[index]`, each row may look anywhere in `X`. A lookup within each row may not."""
        if node.op != "move" or node.varies or node.detail != (0,) or source is not node.inputs[0]:
            return False
        is_by_row = any(x in self._lengths for x in node.inputs[1:])
        return is_by_row and self._lengths[source] in node.addressed

    def _resized(self, params: Any, changes: Mapping[int, int]) -> Any:
        if type(params) in (tuple, list):
            return type(params)(self._resized(item, changes) for item in params)
        if type(params) is dict:
            return {key: self._resized(item, changes) for key, item in params.items()}
        if type(params) is int:
            return changes.get(params, params)
        return self._resized_program(params, lambda inner: self._resized(inner, changes))


def is_data(rows: int, node: Node) -> bool:
    """Whatever a model computes from its data alone (centring, say) is computed on all rows."""
    is_view = node.op == "broadcast" or (node.op == "reshape" and rows in node.inputs[0].shape)
    return node.op == "batch" or not (node.varies or is_view)


def is_source(rows: int, node: Node) -> bool:
    """Where a computation that goes row by row begins."""

    def has_rows(node: Node) -> bool:
        return rows in node.shape or any(length % rows == 0 for length in node.shape[:1])

    return not (has_rows(node) and (node.op == "broadcast" or any(map(has_rows, node.inputs))))


def probe_rows(rows: int) -> tuple[Array, Array]:
    """Some rows, and the places of a few among them that get another order and other company."""
    return np.arange(23) * (rows // 23), np.arange(21, 0, -3)
