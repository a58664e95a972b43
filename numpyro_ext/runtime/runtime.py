"""Loops, random numbers and gradients for the core's gradient-based chains, in JAX.

Random numbers come from an integer hash of a counter. XLA fuses that into the update that uses
them, while `jax.random` runs a loop of its own that takes longer than a small model's whole step.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from minibatch_mcmc.arrays import Array, HostArray, HostFunction
from minibatch_mcmc.runtime.processes import ALONE, ProcessGroup
from minibatch_mcmc.runtime.protocols import Arrays, Carry, Key, Runtime, Scalar
from numpyro_ext.runtime.callback import on_host


def _mixed(x: HostArray) -> HostArray:
    """A bijection of 32-bit integers, with the constants of Wellons's `lowbias32`."""
    x = (x ^ (x >> 16)) * np.uint32(0x7FEB352D)
    x = (x ^ (x >> 15)) * np.uint32(0x846CA68B)
    return x ^ (x >> 16)


def _bits(key: Key, count: int) -> HostArray:
    return _mixed(_mixed(jax.lax.iota(np.uint32, count) + key[0]) ^ key[1])


@jax.tree_util.register_static
class _OnDisk:
    """Read through a callback, since a compiled step would hold a copy of the whole array."""

    def __init__(self, values: Array) -> None:
        self.values = values


class JaxRuntime(Runtime):
    """A key is a pair of 32-bit integers."""

    xp = scalars = jnp

    def __init__(self, processes: ProcessGroup = ALONE) -> None:
        self.processes = processes

    def array(self, values: Array) -> HostArray:
        return jax.device_put(values)

    def scalar(self, value: HostArray) -> Scalar:
        return value

    def take(self, array: HostArray, rows: HostArray, axis: int) -> HostArray:
        return array.at[(*[slice(None)] * axis, rows)].get(wrap_negative_indices=False)

    def mapped(self, values: HostArray) -> HostArray:
        return _OnDisk(np.asarray(values))

    def rows_of(self, columns: Arrays, axes: Sequence[int], rows: HostArray) -> list[HostArray]:
        if not (columns and isinstance(columns[0], _OnDisk)):
            return super().rows_of(columns, axes, rows)
        pairs = [(column.values, axis) for column, axis in zip(columns, axes, strict=True)]
        like = [
            jax.ShapeDtypeStruct((*x.shape[:axis], len(rows), *x.shape[axis + 1 :]), x.dtype)
            for x, axis in pairs
        ]
        return list(on_host(lambda rows: [x.take(rows, axis) for x, axis in pairs], like, rows))

    def window_of(
        self, columns: Arrays, axes: Sequence[int], start: Scalar, size: int
    ) -> list[HostArray]:
        if columns and isinstance(columns[0], _OnDisk):
            return self.rows_of(columns, axes, start + jnp.arange(size))
        pairs = zip(columns, axes, strict=True)
        return [jax.lax.dynamic_slice_in_dim(x, start, size, axis) for x, axis in pairs]

    def join(self, parts: Sequence[HostArray]) -> HostArray:
        parts = [part for part in parts if len(part)]
        size = sum(map(len, parts))
        if size < 10_000:
            return jnp.concatenate(parts)
        # XLA would fuse this into the update, as a loop four times slower. A branch stops it.
        spoilt = jnp.isnan(parts[0][0])
        return jax.lax.cond(spoilt, lambda x: jnp.full(size, x[0][0]), jnp.concatenate, parts)

    def add_product(
        self, start: HostArray, factor: Scalar, *arrays: HostArray, kept: Scalar = None
    ) -> HostArray:
        return (start if kept is None else kept * start) + math.prod(arrays, start=factor)

    def copy(self, array: HostArray) -> HostArray:
        return array

    def loop(
        self, start: Scalar, stop: Scalar, body: Callable[[Scalar, Carry], Carry], carry: Carry
    ) -> Carry:
        return jax.lax.fori_loop(start, stop, body, carry)

    def select(self, condition: Scalar, if_true: Callable[[], Carry], if_false: Carry) -> Carry:
        return jax.lax.cond(condition, if_true, lambda: if_false)

    def key(self, seed: int) -> Key:
        return np.uint32(seed % 2**32), np.uint32(0x9E3779B9)

    def fold(self, key: Key, number: Scalar) -> Key:
        first = _mixed(
            key[0] + _mixed(key[1] ^ jnp.asarray(number).astype(np.uint32)) + np.uint32(1)
        )
        return first, _mixed(key[1] + first)

    def rows(self, key: Key, count: int, below: int) -> HostArray:
        # A remainder favours small numbers slightly, so a random rotation spreads that evenly.
        limit = np.uint32(below)
        return ((_bits(key, count) % limit + self.fold(key, 0)[0] % limit) % limit).astype(np.int32)

    def normal(self, key: Key, size: int) -> HostArray:
        centred = (_bits(key, size) >> 9).astype(float) * 2.0**-22 + (2.0**-23 - 1)
        return math.sqrt(2) * jax.lax.erf_inv(centred)

    def three_point(self, key: Key, size: int) -> tuple[HostArray, float]:
        bits, sixth = _bits(key, size), np.uint32(2**32 // 6)
        return (bits < sixth).astype(float) - (~bits < sixth).astype(float), math.sqrt(3)

    def seeded(self, function: Callable[[], Carry], seed: int = 0) -> Carry:
        return function()

    def compile(self, function: HostFunction) -> HostFunction:
        return jax.jit(function, inline=True)

    def value_and_grad(self, function: HostFunction) -> HostFunction:
        return jax.value_and_grad(function)


def key_from(rng_key: Any, processes: ProcessGroup = ALONE) -> Key:
    """The same in all processes, since their chain must add the same noise."""
    first, second = processes.from_first(jax.random.bits(rng_key, (2,), np.uint32))
    return first, second
