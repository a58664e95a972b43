"""The processes of `jax.distributed`, with one device each."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils

from minibatch_mcmc.arrays import Array, HostArray
from minibatch_mcmc.runtime.processes import ALONE, ProcessGroup


class _Processes(ProcessGroup):
    def __init__(self) -> None:
        self.rank, self.size = jax.process_index(), jax.process_count()
        devices = [jax.local_devices(process)[0] for process in range(self.size)]
        self._mesh = jax.sharding.Mesh(devices, ("shard",))

    def gathered(self, values: Array) -> Array:
        """As bytes, which JAX does not round to 32 bits."""
        every = multihost_utils.process_allgather(np.ravel(values).view(np.uint8))
        return np.asarray(every).view(values.dtype).reshape(self.size, *values.shape)

    def summed(self, values: HostArray) -> HostArray:
        return self._sum_of_first(self.size, values)

    def from_first(self, values: HostArray) -> HostArray:
        """With a constant zero, the other processes would move the sum out of their loops."""
        return self._sum_of_first(1, values)

    def _sum_of_first(self, count: int, values: HostArray) -> HostArray:
        def total(mine: HostArray) -> HostArray:
            # The compiler takes `mine` for the same in all processes, and would only multiply it.
            place = jax.lax.optimization_barrier(jax.lax.axis_index("shard"))
            return jax.lax.psum(jnp.where(place < count, mine, 0), "shard")

        same, mesh = jax.P(), self._mesh
        return jax.shard_map(total, mesh=mesh, in_specs=same, out_specs=same, check_vma=False)(
            values
        )


def process_group(is_distributed: bool) -> ProcessGroup:
    if is_distributed and not jax.distributed.is_initialized():
        raise ValueError("`distributed=True` needs `jax.distributed.initialize` first.")
    return _Processes() if is_distributed else ALONE
