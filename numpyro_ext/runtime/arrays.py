"""Array operations, in the forms that XLA compiles well."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp

from minibatch_mcmc.arrays import Array, HostArray
from minibatch_mcmc.runtime.protocols import Scalar

_LONGEST_FUSED = 10_000  # numbers in a concatenation; beyond this, fusing costs more than it saves


class JaxArrays:
    def place(self, values: Array) -> HostArray:
        return jax.device_put(values)

    def take(self, array: HostArray, rows: HostArray, axis: int) -> HostArray:
        return array.at[(*[slice(None)] * axis, rows)].get(wrap_negative_indices=False)

    def join(self, parts: Sequence[HostArray]) -> HostArray:
        parts = [part for part in parts if len(part)]
        size = sum(map(len, parts))
        if size < _LONGEST_FUSED:
            return jnp.concatenate(parts)
        # XLA would fuse this into the update, as a loop four times slower. A branch stops it.
        spoilt = jnp.isnan(parts[0][0])
        return jax.lax.cond(spoilt, lambda x: jnp.full(size, x[0][0]), jnp.concatenate, parts)

    def add_product(
        self, start: HostArray, factor: Scalar, *arrays: HostArray, kept: Scalar = None
    ) -> HostArray:
        return (start if kept is None else kept * start) + math.prod(arrays, start=factor)

    def plus_product(self, start: HostArray, a: HostArray, b: HostArray) -> HostArray:
        return start + a * b

    def copy(self, array: HostArray) -> HostArray:
        return array
