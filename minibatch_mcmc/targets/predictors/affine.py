"""Arrays whose elements are affine in the coefficients, held symbolically.

Axes of length one stand for broadcasting throughout, so `X @ b` holds `X` without a copy and
`a[group]` holds one index per row.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from minibatch_mcmc.arrays import Array, Shape
from minibatch_mcmc.errors import CannotMinibatch
from minibatch_mcmc.numerics.arrays import without_repeats
from minibatch_mcmc.targets.predictors.coefficients import Block, Product

MAX_COEFFICIENTS = 1000
_MAX_NEW_ELEMENTS = 2**28


@dataclass(frozen=True)
class Term:
    """`factor * sum(weight * block[index])`, summed over a last axis that the array lacks."""

    block: Block
    index: Array
    weight: Array
    factor: float = 1.0

    @property
    def width(self) -> int:
        return max(self.index.shape[-1], self.weight.shape[-1])

    def scaled(self, by: Array) -> Term:
        if by.size == 1:
            return replace(self, factor=self.factor * by.item())
        if self.weight.size == 1:
            return replace(self, weight=by, factor=self.factor * self.weight.item())
        _check_growth(self.weight, by)
        return replace(self, weight=self.weight * by)

    def times(self, other: Term) -> Term:
        block = Product(self.block, other.block)
        _check_width(block.size // MAX_COEFFICIENTS)
        _check_growth(self.index[..., None], other.index[..., None, :])
        index = self.index[..., None] * other.block.size + other.index[..., None, :]
        pairs = Term(block, index, self.weight[..., None], self.factor * other.factor)
        pairs = pairs.scaled(other.weight[..., None, :])
        return pairs.absorb((index.ndim - 2,), (self.width,))

    def absorb(self, axes: Shape, lengths: Shape) -> Term:
        """Sum over `axes` by moving them into the last axis."""
        lengths = (*lengths, self.width)
        _check_width(math.prod(lengths))

        def fold(array: Array) -> Array:
            array = np.moveaxis(array, (*axes, -1), range(-len(lengths), 0))
            kept = array.shape[: -len(lengths)]
            return np.broadcast_to(array, kept + lengths).reshape(*kept, -1)

        return replace(self, index=fold(self.index), weight=fold(self.weight))


@dataclass(frozen=True)
class Affine:
    """`offset + sum(terms)`, of the given shape."""

    shape: Shape
    offset: Array
    terms: tuple[Term, ...] = ()

    __array_ufunc__ = None

    @staticmethod
    def constant(value: Array) -> Affine:
        value = np.asarray(value)
        is_float = value.dtype.kind == "f"
        return Affine(value.shape, value if is_float else value.astype(np.float64))

    @staticmethod
    def of(block: Block, shape: Shape) -> Affine:
        ones = (1,) * len(shape)
        term = Term(block, np.arange(block.size).reshape(*shape, 1), np.ones((*ones, 1)))
        return Affine(shape, np.zeros(ones), (term,))

    def _rearranged(self, shape: Shape, move: Callable[[Array], Array]) -> Affine:
        terms = [replace(t, index=move(t.index), weight=move(t.weight)) for t in self.terms]
        return Affine(shape, move(self.offset[..., None])[..., 0], tuple(terms))

    def broadcast(self, shape: Shape, axes: Sequence[int] | None = None) -> Affine:
        """Axis `i` becomes axis `axes[i]` of `shape`; by default, as NumPy broadcasts."""
        axes = range(len(shape) - len(self.shape), len(shape)) if axes is None else axes
        new_axes = tuple(sorted(set(range(len(shape))) - set(axes)))
        order = (*np.argsort(axes), len(self.shape))
        return self._rearranged(shape, lambda a: np.expand_dims(a.transpose(order), new_axes))

    def reshape(self, shape: Shape) -> Affine:
        old_axes = [axis for axis, length in enumerate(self.shape) if length != 1]
        new_axes = [axis for axis, length in enumerate(shape) if length != 1]
        keeps_axes = [self.shape[axis] for axis in old_axes] == [shape[axis] for axis in new_axes]

        def move(array: Array) -> Array:
            if not keeps_axes and array.size > array.shape[-1]:
                return np.broadcast_to(array, (*self.shape, array.shape[-1])).reshape(*shape, -1)
            lengths = dict(zip(new_axes, (array.shape[axis] for axis in old_axes), strict=False))
            return array.reshape(*(lengths.get(axis, 1) for axis in range(len(shape))), -1)

        return self._rearranged(shape, move)

    def take(self, where: Sequence[Array], shape: Shape) -> Affine:
        """Index with one integer array per axis, each broadcastable to `shape`."""
        first = np.zeros((1,) * len(shape), int)
        where = [without_repeats(index + first) for index in where]

        def move(array: Array) -> Array:
            index = [at if n > 1 else first for at, n in zip(where, array.shape, strict=False)]
            if _is_identity(index[:1], array) and all(at.size == 1 for at in index[1:]):
                view = array[(slice(None), *(at.item() for at in index[1:]))]
                return view.reshape(*index[0].shape, -1)
            return array[tuple(index)] if index else array.reshape(*first.shape, -1)

        return self._rearranged(shape, move)

    def pick(self, position: Array | int) -> Affine:
        """One element along the last axis, at a position that may differ from row to row."""
        rows = np.indices(self.shape[:-1], sparse=True)
        return self.take([*rows, np.asarray(position, int)], self.shape[:-1])

    def sum(self, axes: Shape) -> Affine:
        lengths = tuple(self.shape[axis] for axis in axes)
        terms = tuple(term.absorb(axes, lengths) for term in self.terms)
        repeats = math.prod(self.shape[axis] for axis in axes if self.offset.shape[axis] == 1)
        shape = tuple(length for axis, length in enumerate(self.shape) if axis not in axes)
        return Affine(shape, self.offset.sum(axes, dtype=np.float64) * repeats, terms)

    def added_at(self, places: Array, length: int) -> Affine:
        """A vector's sums by place. Each sum is padded to as many addends as the longest has."""
        order = np.argsort(places, kind="stable")
        ends = np.searchsorted(places[order], np.arange(length + 1))
        counts = np.diff(ends)[:, None]
        _check_width(int(counts.max()))
        _check_growth(counts, steps := np.arange(max(counts.max(), 1)))
        at = order[np.minimum(ends[:-1, None] + steps, len(order) - 1)]
        return (self.take([at], at.shape) * without_repeats(steps < counts)).sum((1,))

    def _aligned(self, other: Affine | Array | float) -> tuple[Affine, Affine]:
        other = other if isinstance(other, Affine) else Affine.constant(np.asarray(other))
        shape = np.broadcast_shapes(self.shape, other.shape)
        return self.broadcast(shape), other.broadcast(shape)

    def __add__(self, other: Affine | Array | float) -> Affine:
        left, right = self._aligned(other)
        offset = np.add(left.offset, right.offset, dtype=np.float64)
        return Affine(left.shape, offset, left.terms + right.terms)

    def __mul__(self, other: Affine | Array | float) -> Affine:
        left, right = self._aligned(other)
        terms = [first.times(second) for first in left.terms for second in right.terms]
        for one, offset in ((left, right.offset), (right, left.offset)):
            if one.terms and offset.any():
                terms += [term.scaled(offset[..., None]) for term in one.terms]
        _check_width(len(terms))
        if any(side.offset.size == 1 and not side.offset.any() for side in (left, right)):
            return Affine(left.shape, np.zeros((1,) * len(left.shape)), tuple(terms))
        return Affine(left.shape, left.offset * right.offset, tuple(terms))

    def __neg__(self) -> Affine:
        return self * -1.0

    def __sub__(self, other: Affine) -> Affine:
        return self + -other


def _is_identity(index: Sequence[Array], array: Array) -> bool:
    """Whether `index` holds one array, which takes all of `array`'s first axis in order."""
    return len(index) == 1 and np.array_equal(index[0].ravel(), np.arange(len(array)))


def _check_width(width: int) -> None:
    if width > MAX_COEFFICIENTS:
        raise CannotMinibatch(
            f"a row depends on more than {MAX_COEFFICIENTS:,} coefficients, or on the other rows"
        )


def _check_growth(left: Array, right: Array) -> None:
    size = math.prod(np.broadcast_shapes(left.shape, right.shape))
    if size > max(left.size, right.size, _MAX_NEW_ELEMENTS):
        raise CannotMinibatch(f"writing out the linear predictor would take {size:,} numbers")
