"""What a host must say of its operations before they can be read element by element."""

from collections.abc import Callable
from typing import NamedTuple

from minibatch_mcmc.graph.nodes import Node


class Lookup(NamedTuple):
    """How a lookup treats its indices, which are in the order of `Engine.index_places`."""

    axes: list[int]  # of the table
    lasts: list[int]  # the largest index that is in range
    wraps: bool  # whether a negative index counts from the end
    fill: float | None  # the result if an index is out of range; None to take the nearest entry


class Semantics(NamedTuple):
    lookup: Callable[[Node], Lookup]
    # The same operation with every operand as an input, under a name of `factors.operations`.
    restated: Callable[[Node], Node] = lambda node: node
