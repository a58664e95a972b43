"""Random numbers in a compiled step. A key is a pair of 32-bit integers."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from minibatch_mcmc.arrays import HostArray
from minibatch_mcmc.runtime.processes import ALONE, ProcessGroup
from minibatch_mcmc.runtime.protocols import Key, Scalar

_GOLDEN_RATIO = 0x9E3779B9  # as 32 bits; any word that is not mostly zeros would do


def key_from(rng_key: Any, processes: ProcessGroup = ALONE) -> Key:
    """The same in all processes, since their chain must add the same noise."""
    return tuple(processes.from_first(jax.random.bits(rng_key, (2,), np.uint32)))


def as_jax_key(key: Key) -> HostArray:
    return jax.random.wrap_key_data(jnp.stack(key), impl="threefry2x32")


class Threefry:
    """`jax.random`. On the CPU each call is a loop of its own, so one long draw beats many short."""

    def key(self, seed: int) -> Key:
        return np.uint32(seed % 2**32), np.uint32(_GOLDEN_RATIO)

    def fold(self, key: Key, number: Scalar) -> Key:
        return tuple(jax.random.key_data(jax.random.fold_in(as_jax_key(key), number)))

    def split(self, key: Key, count: int) -> list[Key]:
        return list(map(tuple, jax.random.key_data(jax.random.split(as_jax_key(key), count))))

    def integers(self, key: Key, count: int, below: int) -> HostArray:
        return jax.random.randint(as_jax_key(key), (count,), 0, below, np.int32)

    def uniform(self, key: Key, count: int) -> HostArray:
        return jax.random.uniform(as_jax_key(key), (count,))

    def normal(self, key: Key, count: int) -> HostArray:
        return jax.random.normal(as_jax_key(key), (count,))

    def seeded[Carry](self, function: Callable[[], Carry], seed: int = 0) -> Carry:
        return function()


class CounterHash:
    """An integer hash of a counter, which XLA fuses into the update that uses the numbers."""

    def fold(self, key: Key, number: Scalar) -> Key:
        word = jnp.asarray(number).astype(np.uint32)
        first = _mixed(key[0] + _mixed(key[1] ^ word) + np.uint32(1))
        return first, _mixed(key[1] + first)

    def integers(self, key: Key, count: int, below: int) -> HostArray:
        # A remainder favours small numbers slightly, so a random rotation spreads that evenly.
        limit = np.uint32(below)
        return ((_bits(key, count) % limit + self.fold(key, 0)[0] % limit) % limit).astype(np.int32)

    def normal(self, key: Key, count: int) -> HostArray:
        centred = (_bits(key, count) >> 9).astype(float) * 2.0**-22 + (2.0**-23 - 1)
        return math.sqrt(2) * jax.lax.erf_inv(centred)

    def three_point(self, key: Key, count: int) -> tuple[HostArray, float]:
        bits, sixth = _bits(key, count), np.uint32(2**32 // 6)
        return (bits < sixth).astype(float) - (~bits < sixth).astype(float), math.sqrt(3)


def _mixed(x: HostArray) -> HostArray:
    """A bijection of 32-bit integers, with the constants of Wellons's `lowbias32`."""
    x = (x ^ (x >> 16)) * np.uint32(0x7FEB352D)
    x = (x ^ (x >> 15)) * np.uint32(0x846CA68B)
    return x ^ (x >> 16)


def _bits(key: Key, count: int) -> HostArray:
    return _mixed(_mixed(jax.lax.iota(np.uint32, count) + key[0]) ^ key[1])
