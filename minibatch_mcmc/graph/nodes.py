"""The graph that each host translates its trace into."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from minibatch_mcmc.arrays import HostArray, HostFunction, Shape
from minibatch_mcmc.graph.operations import Basic, Op, Streamed

type Kind = Literal["f", "i", "b"]  # floats, integers or booleans
next_serial = itertools.count().__next__


@dataclass(eq=False, repr=False)
class Node:
    """One array in a traced program. `op` says what it means, and `call` is how the host makes it."""

    op: Op
    shape: Shape
    inputs: tuple[Node, ...] = ()
    call: HostFunction | None = None  # of the inputs' values; a leaf has a `value` instead
    value: HostArray = None
    kind: Kind = "f"
    name: str = ""  # the host's, for messages
    serial: int = field(default_factory=next_serial)
    restate: Callable[[], Node] | None = None  # see `stated`
    line: Callable[[], str] = str  # of the user's model, if that made it

    def __post_init__(self) -> None:
        op, inputs = self.op, self.inputs
        self.size: int = math.prod(self.shape)
        self.latent: bool = op is Basic.LATENT or any(node.latent for node in inputs)
        self.random: bool = op is Basic.RANDOM or any(node.random for node in inputs)
        self.streamed: bool = isinstance(op, Streamed) or any(node.streamed for node in inputs)
        self.varies: bool = self.latent or self.random or self.streamed
        # The largest array needed to compute this one, and the largest that the latents change.
        self.extent: int = max([self.size, *(node.extent for node in inputs)])
        self.width: int = max([self.size, *(node.width for node in inputs)]) if self.latent else 0

    @functools.cached_property
    def stated(self) -> Node:
        """One with the same values, in operations that a reader knows. It may have no `call`."""
        return self.restate().stated if self.restate and self.latent else self

    def apply(self, *values: HostArray) -> HostArray:
        """Run the host's operation on host arrays."""
        return self.value if self.call is None else self.call(*values)


def ancestors(
    outputs: Iterable[Node], stop: Callable[[Node], bool] = lambda _: False
) -> list[Node]:
    """`outputs` and all that they need, inputs first. Nothing is visited beyond a `stop` node."""
    seen: set[Node] = set()
    pending = list(outputs)
    while pending:
        node = pending.pop()
        if node not in seen:
            seen.add(node)
            pending.extend(() if stop(node) else node.inputs)
    return sorted(seen, key=lambda node: node.serial)


def evaluate(outputs: Sequence[Node], known: Mapping[Node, HostArray]) -> list[HostArray]:
    """Run the part of the graph between `known` and `outputs`."""
    values = dict(known)
    for node in ancestors(outputs, stop=known.__contains__):
        if node not in values:
            values[node] = node.apply(*(values[source] for source in node.inputs))
    return [values[node] for node in outputs]


def constant_frontier(outputs: Iterable[Node]) -> list[Node]:
    """The last nodes on the way to `outputs` that do not vary."""
    return [node for node in ancestors(outputs, lambda node: not node.varies) if not node.varies]
