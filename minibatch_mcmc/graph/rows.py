"""Run a graph on some of its rows, whichever way the model was written.

The rows are one axis of each output. Each operation's rule carries that label back to its inputs,
until it reaches the data. No other axis is ever taken for the rows, whatever its length.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

from minibatch_mcmc.arrays import HostArray, HostFunction
from minibatch_mcmc.errors import CannotMinibatch
from minibatch_mcmc.graph.axes import InputAxes, along, before_reshape
from minibatch_mcmc.graph.nodes import Node, ancestors, constant_frontier
from minibatch_mcmc.graph.operations import Basic, Broadcast, Move, Streamed


class RowRules(Protocol):
    def along(self, node: Node, axis: int) -> InputAxes | None:
        """See `axes.along`, which asks this about the operations that only the host understands."""

    def resized(self, node: Node, axis: int, length: int) -> HostFunction:
        """The node's `call`, for another length of an axis that has a rule."""


class _Label(NamedTuple):
    node: Node
    axis: int
    run: int = 1  # neighbouring entries that belong to one row, after a reshape has merged axes


class RowSlice:
    """The operations between the data and `outputs`, which map to their rows' axes.

    What a model computes from its data alone (centring, say) is computed on all rows, and is a
    column. With `through_data`, columns lie as far back as the rules reach.

    Attributes:
        columns: The arrays that a batch is taken from.
        axes: Their rows' axes.
        shared: The arrays that every row needs whole.
    """

    def __init__(
        self, outputs: Mapping[Node, int], rules: RowRules, through_data: bool = False
    ) -> None:
        self._outputs, self._rules = [_Label(*pair) for pair in outputs.items()], rules
        self.rows = max((node.shape[axis] for node, axis in outputs.items()), default=1)
        found: dict[_Label, list[_Label | Node] | None] = {}
        pending = list(self._outputs)
        while pending:
            if (label := pending.pop()) not in found:
                found[label] = self._step(label, through_data)
                pending += [x for x in found[label] or () if isinstance(x, _Label)]
        ordered = sorted(found.items(), key=lambda pair: pair[0].node.serial)
        self._steps = {label: inputs for label, inputs in ordered if inputs is not None}
        self._columns = [label for label, inputs in ordered if inputs is None]
        self.columns, self.axes = [x.node for x in self._columns], [x.axis for x in self._columns]
        self.shared = list({x: 0 for xs in self._steps.values() for x in xs if isinstance(x, Node)})
        self._check_shared({label.node for label in found})

    def __call__(
        self,
        shared: Sequence[HostArray],
        batch: Sequence[HostArray],
        size: int,
        stand_in: Callable[[Node], HostFunction | None] = lambda _: None,
    ) -> list[HostArray]:
        """`outputs` for a `batch`: `size` entries along `axes` of each of the `columns`.

        `stand_in` may give another `call` for an operation.
        """
        values = dict(zip([*self.shared, *self._columns], [*shared, *batch], strict=True))
        for label, inputs in self._steps.items():
            node, axis, _ = label
            length = node.shape[axis] // self.rows * size
            call = stand_in(node) or self._rules.resized(node, axis, length)
            values[label] = call(*(values[x] for x in inputs))
        return [values[label] for label in self._outputs]

    def _step(self, label: _Label, through_data: bool) -> list[_Label | Node] | None:
        """The operands, or None for a column."""
        node, inputs = label.node, self._inputs(label)
        if isinstance(node.op, Streamed) and label.axis == 0 and self._is_plain(label):
            return None
        if not node.varies and self._is_plain(label):
            sliced = [x for x in inputs or () if isinstance(x, _Label)]
            is_free = not sliced or node.op is Basic.RESHAPE or isinstance(node.op, Broadcast)
            return inputs if (is_free or through_data) and all(map(self._ends, sliced)) else None
        if inputs is not None:
            return inputs
        if any(x.op is Basic.LATENT for x in (node, *node.inputs)):
            raise CannotMinibatch("it has a latent for each row")
        if node.call is None:
            raise CannotMinibatch("its rows are not an axis of the data")
        raise CannotMinibatch(
            f"the operation `{node.name}` depends on the rows' positions, or is not known to treat "
            "each row apart"
        )

    def _inputs(self, label: _Label) -> list[_Label | Node] | None:
        node, axis, run = label
        if node.op is Basic.RESHAPE:
            found = before_reshape(node, axis, run, self.rows)
            return None if found is None else [_Label(node.inputs[0], *found)]
        if (axes := along(node, axis, self._rules.along)) is None:
            return None
        pairs = zip(node.inputs, axes, strict=True)
        return [x if at is None else _Label(x, at, run) for x, at in pairs]

    def _is_plain(self, label: _Label) -> bool:
        return label.node.shape[label.axis] == self.rows

    def _ends(self, label: _Label) -> bool:
        """Whether a constant's rows are an axis of their own, there or further back."""

        @functools.cache
        def ends(x: _Label | Node) -> bool:
            if isinstance(x, Node) or self._is_plain(x):
                return True
            return (inputs := self._inputs(x)) is not None and all(map(ends, inputs))

        return ends(label)

    def _check_shared(self, sliced: set[Node]) -> None:
        """A shared array is computed at every step, so it must not take a pass over the data."""
        needed = ancestors(self.shared, stop=lambda node: not node.varies)
        for node in (x for x in needed if x.varies and x not in sliced):
            takes_rows = any(x in sliced or isinstance(x.op, Streamed) for x in node.inputs)
            is_summary = any(x.size >= self.rows * node.size > 0 for x in node.inputs)
            if takes_rows or (is_summary and self._takes_a_pass(node)):
                raise CannotMinibatch(f"the operation `{node.name}` mixes the rows")
        for (node, *_), inputs in self._steps.items():
            for x in (x for x in inputs if isinstance(x, Node) and x.varies):
                if x.streamed or x in sliced:
                    raise CannotMinibatch(f"the operation `{node.name}` mixes the rows")
                if isinstance(node.op, Move) and x.size >= self.rows and self._takes_a_pass(x):
                    raise CannotMinibatch(f"the operation `{node.name}` looks up other rows")

    def _takes_a_pass(self, node: Node) -> bool:
        """Over data as large as the rows. A step makes a pass over the latents in any case."""
        latents = sum(x.size for x in ancestors([node]) if x.op is Basic.LATENT)
        return reads_data(node, max(self.rows, latents + 1))


def reads_data(node: Node, least: int) -> bool:
    """Whether it comes from a stream, or from a fixed array of at least this many numbers."""
    fixed = (x for x in constant_frontier([node]) if not isinstance(x.op, Broadcast))
    return node.streamed or any(x.size >= least for x in fixed)
