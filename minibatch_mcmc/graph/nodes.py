"""The graph that each host translates its trace into."""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from minibatch_mcmc.arrays import HostArray, Shape

_VARYING = ("latent", "random", "batch")
next_serial = itertools.count().__next__


@dataclass(eq=False, repr=False)
class Node:
    """One array in a traced program.

    `op` is the host's own name unless the operation is one of these:

    - leaves: `latent`, `constant`, `random` for fresh random numbers, and `batch` for a stream's;
    - elementwise, with NumPy broadcasting: `add`, `sub`, `mul`, `div`, `neg`, `exp`, `log`, `sqrt`;
    - `copy` (casts between float types too), `reshape`, and `broadcast`, whose `detail` gives
      the output axis of each input axis;
    - `sum` and the hosts' other reductions (`detail`: axes);
    - `contract` (`detail`: contracted and batch axes of both sides);
    - `move`: each output element is a copy of one element of the inputs listed in `detail`.

    `addressed` holds the lengths of the input axes along which the operation depends on position, as
    a lookup, an indexed write or a running sum does. It cannot be run on some of those entries alone.
    """

    op: str
    shape: Shape
    inputs: tuple[Node, ...] = ()
    call: Callable[..., HostArray] | None = None  # call(params, *input values)
    params: Any = None
    detail: Any = None
    value: HostArray = None
    kind: str = "f"  # of its elements: f for floats, i for integers, b for booleans
    addressed: frozenset[int] = frozenset()
    serial: int = field(default_factory=next_serial)

    def __post_init__(self) -> None:
        self.size: int = math.prod(self.shape)
        self.latent: bool = self.op == "latent" or any(node.latent for node in self.inputs)
        self.random: bool = self.op == "random" or any(node.random for node in self.inputs)
        self.varies: bool = self.op in _VARYING or any(node.varies for node in self.inputs)
        # The largest array needed to compute this one, and the largest that the latents change.
        self.extent: int = max([self.size, *(node.extent for node in self.inputs)])
        widths = [self.size, *(node.width for node in self.inputs)]
        self.width: int = max(widths) if self.latent else 0

    def apply(self, *values: HostArray) -> HostArray:
        """Run the host's operation on host arrays."""
        return self.value if self.call is None else self.call(self.params, *values)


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
