"""Evaluate a node a chunk of rows at a time, where its intermediate arrays might not fit."""

from collections.abc import Callable, Sequence
from typing import Protocol

from minibatch_mcmc.arrays import Array, HostArray
from minibatch_mcmc.errors import SHAPE_ERRORS, CannotMinibatch
from minibatch_mcmc.graph.nodes import Node, ancestors
from minibatch_mcmc.graph.rows import RowRules, RowSlice
from minibatch_mcmc.numerics.chunks import allocate, chunks

_LARGE = 2**22  # numbers, in an array that derives from a file
_IN_MEMORY = 32  # times as many, in one that derives from data in memory
_FEWEST_ROWS = 100  # a shorter first axis would not make the chunks much smaller


class _Engine(RowRules, Protocol):
    on_disk: bool

    def to_numpy(self, value: HostArray) -> Array: ...
    def to_host(self, value: Array) -> HostArray: ...
    def run(self, outputs: Sequence[Node], theta: Array | None = None) -> list[Array]: ...
    def constant(self, node: Node) -> Array: ...
    def fold(self, node: Node) -> HostArray: ...


def for_some_rows(
    engine: _Engine, node: Node, theta: Array | None = None
) -> Callable[[Array | slice], Array]:
    """`node` at these latents, as a function of places along its first axis. Raises if they mix."""
    part = RowSlice({node: 0}, engine, through_data=not node.latent)
    if node in part.columns:
        raise CannotMinibatch("its rows are not computed one by one")
    columns = list(map(engine.constant, part.columns))
    shared = [
        engine.to_host(engine.run([x], theta)[0]) if x.latent else engine.fold(x)
        for x in part.shared
    ]

    def of_rows(some: Array | slice) -> Array:
        size = len(range(part.rows)[some] if isinstance(some, slice) else some)
        batch = (x[(*[slice(None)] * at, some)] for x, at in zip(columns, part.axes, strict=True))
        return engine.to_numpy(part(shared, list(map(engine.to_host, batch)), size)[0])

    return of_rows


def constant_in_chunks(engine: _Engine, node: Node) -> Array | None:
    """None if it is small enough to compute at once, or cannot be computed otherwise."""
    given = max(x.size for x in ancestors([node]) if not x.inputs or x is node)
    limit = _LARGE if engine.on_disk else max(_IN_MEMORY * _LARGE, 2 * given)
    if node.extent <= limit or not node.shape or node.shape[0] < _FEWEST_ROWS:
        return None
    try:
        of_rows = for_some_rows(engine, node)
        dtype = of_rows(slice(2)).dtype
    except (CannotMinibatch, *SHAPE_ERRORS):
        return None
    result = allocate(node.shape, dtype, engine.on_disk)
    for chunk in chunks((len(result), node.extent // len(result)), "Transforming the data"):
        result[chunk] = of_rows(chunk)
    return result
