"""Evaluate a node a chunk of rows at a time, where its intermediate arrays might not fit."""

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from minibatch_mcmc.arrays import Array, HostArray
from minibatch_mcmc.errors import SHAPE_ERRORS, CannotMinibatch
from minibatch_mcmc.graph.nodes import Node, ancestors
from minibatch_mcmc.graph.rows import RowSlice, is_data, is_source, probe_rows
from minibatch_mcmc.numerics.chunks import allocate, chunks

_LARGE = 2**22  # numbers
# A trial on a few rows could miss these if most of their input is zero.
_ALONG_AN_AXIS = re.compile("scan|while|fft")
_WINDOWS = re.compile("conv_general|convolution|window")


class _Engine(Protocol):
    on_disk: bool

    def to_numpy(self, value: HostArray) -> Array: ...
    def to_host(self, value: Array) -> HostArray: ...
    def run(self, outputs: Sequence[Node], theta: Array | None = None) -> list[Array]: ...
    def constant(self, node: Node) -> Array: ...
    def fold(self, node: Node) -> HostArray: ...
    def resized_program(self, param: Any, resize: Callable[[Any], Any]) -> Any: ...


def for_some_rows(
    engine: _Engine, node: Node, theta: Array | None = None
) -> Callable[[Array | slice], Array]:
    """`node` at these latents, as a function of the rows. Raises if its rows plainly mix."""
    rows = node.shape[0]
    is_given = functools.partial(is_data if node.latent else is_source, rows)
    part = RowSlice([node], rows, is_given, engine.resized_program)
    if node in part.columns or any(part.axes) or any(_may_mix(x, rows) for x in part.steps):
        raise CannotMinibatch("its rows are not computed one by one")
    columns = list(map(engine.constant, part.columns))
    shared = [
        engine.to_host(engine.run([x], theta)[0]) if x.latent else engine.fold(x)
        for x in part.shared
    ]

    def of_rows(some: Array | slice) -> Array:
        size = len(range(rows)[some] if isinstance(some, slice) else some)
        return engine.to_numpy(part(shared, [engine.to_host(x[some]) for x in columns], size)[0])

    return of_rows


def constant_in_chunks(engine: _Engine, node: Node) -> Array | None:
    """None if it is small enough to compute at once, or cannot be computed otherwise."""
    given = max(x.size for x in ancestors([node]) if not x.inputs or x is node)
    limit = _LARGE if engine.on_disk else max(32 * _LARGE, 2 * given)
    if node.extent <= limit or not node.shape or node.shape[0] < 100:
        return None
    try:
        of_rows, (some, places) = for_some_rows(engine, node), probe_rows(node.shape[0])
        many, few = of_rows(some), of_rows(some[places])
    except (CannotMinibatch, *SHAPE_ERRORS):
        return None
    if not np.allclose(many[places], few, 1e-3, 1e-5, equal_nan=True):
        return None
    result = allocate(node.shape, many.dtype, engine.on_disk)
    for chunk in chunks((len(result), node.extent // len(result)), "Transforming the data"):
        result[chunk] = of_rows(chunk)
    return result


def _may_mix(node: Node, rows: int) -> bool:
    is_window = _WINDOWS.search(node.op) and len(node.shape) < 3
    return bool(node.shape[0] % rows or is_window or _ALONG_AN_AXIS.search(node.op))
