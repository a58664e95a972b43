"""The processes of `torch.distributed`'s default group."""

import numpy as np
import torch
from torch import distributed

from minibatch_mcmc.arrays import Array, HostArray
from minibatch_mcmc.runtime.processes import ALONE, ProcessGroup


class _Processes(ProcessGroup):
    def __init__(self, device: torch.device) -> None:
        self.rank, self.size = distributed.get_rank(), distributed.get_world_size()
        self._device = device

    def gathered(self, values: Array) -> Array:
        mine = torch.from_numpy(np.array(values, order="C").ravel()).to(self._device)
        every = [torch.empty_like(mine) for _ in range(self.size)]
        distributed.all_gather(every, mine)
        return torch.stack(every).numpy(force=True).reshape(self.size, *values.shape)

    def summed(self, values: HostArray) -> HostArray:
        total = values.clone()
        distributed.all_reduce(total)
        return total


def process_group(is_distributed: bool, device: torch.device) -> ProcessGroup:
    if is_distributed and not distributed.is_initialized():
        raise ValueError("`distributed=True` needs `torch.distributed.init_process_group` first.")
    return _Processes(device) if is_distributed else ALONE
