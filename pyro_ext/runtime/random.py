"""Random numbers from torch's global generator, which is the one that Pyro's users seed."""

import math
from collections.abc import Callable

import torch

from minibatch_mcmc.arrays import HostArray
from minibatch_mcmc.runtime.protocols import Key, Scalar

_OUTER_BYTES = 43  # of the 256 values of a byte, this many give each of -1 and 1


class TorchRandom:
    def __init__(self, dtype: torch.dtype, device: torch.device) -> None:
        self._dtype, self._device = dtype, device

    def key(self, seed: int) -> Key:
        return None

    def fold(self, key: Key, number: Scalar) -> Key:
        return None

    def split(self, key: Key, count: int) -> list[Key]:
        return [None] * count

    def integers(self, key: Key, count: int, below: int) -> HostArray:
        # Below 2**32 torch takes the remainder of 32 bits, which favours the first rows.
        return torch.randint(2**62, (count,), device=self._device).remainder_(below)

    def uniform(self, key: Key, count: int) -> HostArray:
        return torch.rand(count, dtype=self._dtype, device=self._device)

    def normal(self, key: Key, count: int) -> HostArray:
        return torch.randn(count, dtype=self._dtype, device=self._device)

    def three_point(self, key: Key, count: int) -> tuple[HostArray, float]:
        words = torch.empty(-(-count // 8), dtype=torch.int64, device=self._device)
        values = words.random_(-(2**63), None).view(torch.int8)[:count]
        edge = 128 - _OUTER_BYTES
        signs = values.clamp(edge - 1, edge).add_(values.clamp_(-edge - 1, -edge)).add_(1)
        return signs.to(self._dtype), math.sqrt(128 / _OUTER_BYTES)

    def seeded[Carry](self, function: Callable[[], Carry], seed: int = 0) -> Carry:
        device = self._device
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            generator_of(device).manual_seed(seed)
            return function()


def generator_of(device: torch.device) -> torch.Generator:
    is_cuda = device.type == "cuda"
    return torch.cuda.default_generators[device.index] if is_cuda else torch.default_generator
