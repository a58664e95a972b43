"""Follow, for each row of a term, one element of the arrays that the term is computed from."""

from collections.abc import Iterator, Sequence

import numpy as np

from minibatch_mcmc.arrays import Array, Shape
from minibatch_mcmc.errors import CannotMinibatch
from minibatch_mcmc.graph.axes import loops
from minibatch_mcmc.graph.engine import Engine
from minibatch_mcmc.graph.moves import origins
from minibatch_mcmc.graph.nodes import Node
from minibatch_mcmc.numerics.arrays import without_repeats

# An element for each row: one index array for each of a node's axes. Each broadcasts to the term.
type Place = tuple[Array, ...]
_GLANCE = 8  # entries that tell most arrays apart


class Places:
    """Equal index arrays are one object, so that an `id` tells whether two places are the same."""

    def __init__(self, engine: Engine, shape: Shape) -> None:
        self._engine, self._rank = engine, len(shape)
        self._known: list[Array] = []
        self._origins: dict[Node, tuple[Array, list[tuple[Node, int]]]] = {}
        self.own = tuple(map(self.one, np.indices(shape, sparse=True)))

    def one(self, array: Array | int) -> Array:
        array = without_repeats(np.array(array, copy=None, ndmin=self._rank))
        for other in self._known:
            if other is array or is_equal(other, array):
                return other
        self._known.append(array)
        return array

    def operands(self, node: Node, place: Place, position: int = 0) -> list[tuple[Node, Place]]:
        """Of a nest of loops, at this position along those that it reduces."""
        shape, placements = loops(node)
        inner = map(int, np.unravel_index(position, shape[len(place) :] or (1,)))
        counters, zero = (*place, *map(self.one, inner)), self.one(0)
        return [
            (x, tuple(counters[at] if n > 1 else zero for at, n in zip(axes, x.shape, strict=True)))
            for x, axes in zip(node.inputs, placements, strict=True)
        ]

    def reshaped(self, place: Place, shape: Shape, other: Shape) -> Place:
        if [n for n in shape if n > 1] != [n for n in other if n > 1]:
            return self._unravelled(np.asarray(np.ravel_multi_index(place, shape)), other)
        kept = (at for at, n in zip(place, shape, strict=True) if n > 1)
        return tuple(next(kept) if n > 1 else self.one(0) for n in other)

    def sources(self, move: Node, place: Place) -> Iterator[tuple[Node, Place, Array]]:
        """The arrays that it copies from, each with its elements and the rows that use them."""
        if move not in self._origins:
            self._origins[move] = origins(self._engine, move)
        numbers, starts = self._origins[move]
        numbers, unexplained = self.values(numbers, place), np.array(True)
        for source, start in starts:
            is_used = (numbers >= start) & (numbers < start + source.size)
            if is_used.any():
                unexplained = unexplained & ~is_used
                flat = np.where(is_used, numbers, numbers[is_used][0]) - start
                yield source, self._unravelled(flat, source.shape, is_used), is_used
        if unexplained.any():
            raise CannotMinibatch("an index is out of range")

    def values(self, array: Array, place: Place) -> Array:
        """Those of a fixed array. They are a view of it, if they can be."""
        array = np.asarray(array)
        is_own = [any(at is x for x in self.own) and at.size == n for at, n in _pairs(place, array)]
        is_fixed = [at.size == 1 or n == 1 for at, n in _pairs(place, array)]
        axes = [int(np.argmax(at.shape)) for at, x in zip(place, is_fixed, strict=True) if not x]
        if all(np.logical_or(is_own, is_fixed)) and axes == sorted(set(axes)):
            key = (at.item() if at.size == 1 else slice(None) for at in place)
            return array[(*key, ...)].reshape(
                np.broadcast_shapes(self.one(0).shape, *map(np.shape, place))
            )
        return array[place]

    def _unravelled(self, flat: Array, shape: Shape, matters: Array | bool = True) -> Place:
        """An index that runs with the rows wherever it `matters` is taken to do so everywhere."""

        def simplest(index: Array, length: int) -> Array:
            like = (
                x
                for x in self.own
                if x.size == length and ((x == index) | ~np.array(matters)).all()
            )
            return self.one(next(like, index))

        return (
            tuple(map(simplest, np.unravel_index(flat, shape), shape, strict=True)) if shape else ()
        )


def _pairs(place: Sequence[Array], array: Array) -> Iterator[tuple[Array, int]]:
    return zip(place, array.shape, strict=True)


def is_equal(first: Array, second: Array) -> bool:
    return first.shape == second.shape and all(
        np.array_equal(a, b, equal_nan=a.dtype.kind == b.dtype.kind == "f")
        for a, b in ((first.flat[:_GLANCE], second.flat[:_GLANCE]), (first, second))
    )
