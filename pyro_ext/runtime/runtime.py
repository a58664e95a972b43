"""Loops, random numbers and gradients for the core's gradient-based chains, in torch."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import array_api_compat.torch
import numpy as np
import torch

from minibatch_mcmc.arrays import Array, HostArray, HostFunction
from minibatch_mcmc.runtime.processes import ALONE, ProcessGroup
from minibatch_mcmc.runtime.protocols import Arrays, Carry, Key, Runtime, Scalar
from pyro_ext.tracing.engine import TorchEngine
from pyro_ext.tracing.program import straight_line

_OUTER_BYTES = 43  # of the 256 values of a byte, this many give each of -1 and 1


class TorchRuntime(Runtime):
    xp, scalars = array_api_compat.torch, np

    def __init__(self, engine: TorchEngine, processes: ProcessGroup = ALONE) -> None:
        self._engine, self.processes = engine, processes

    def array(self, values: Array | torch.Tensor) -> HostArray:
        if isinstance(values, torch.Tensor):
            return values.detach().to(self._engine.device)
        tensor = self._engine.to_host(np.asarray(values))
        return tensor.to(self._engine.dtype) if tensor.is_floating_point() else tensor

    def scalar(self, value: HostArray) -> Scalar:
        return np.float64(value.item())

    def take(self, array: HostArray, rows: HostArray, axis: int) -> HostArray:
        return torch.index_select(array, axis, rows)

    def window_of(
        self, columns: Arrays, axes: Sequence[int], start: Scalar, size: int
    ) -> list[HostArray]:
        return [x.narrow(axis, start, size) for x, axis in zip(columns, axes, strict=True)]

    def join(self, parts: Sequence[HostArray]) -> HostArray:
        return torch.cat(list(parts))

    def add_product(
        self, start: HostArray, factor: Scalar, *arrays: HostArray, kept: Scalar = None
    ) -> HostArray:
        if kept is not None:
            start.mul_(kept)
        if len(arrays) == 1:
            return start.add_(arrays[0], alpha=factor)
        return start.addcmul_(*arrays, value=factor)

    def plus_product(self, start: HostArray, a: HostArray, b: HostArray) -> HostArray:
        return torch.addcmul(start, a, b)

    def copy(self, array: HostArray) -> HostArray:
        return array.clone()

    def loop(
        self, start: Scalar, stop: Scalar, body: Callable[[Scalar, Carry], Carry], carry: Carry
    ) -> Carry:
        for at in range(start, stop):
            carry = body(at, carry)
        return carry

    def select(self, condition: Scalar, if_true: Callable[[], Carry], if_false: Carry) -> Carry:
        return if_true() if condition else if_false

    def key(self, seed: int) -> Key:
        return None

    def fold(self, key: Key, number: Scalar) -> Key:
        return None

    def rows(self, key: Key, count: int, below: int) -> HostArray:
        # Below 2**32 torch takes the remainder of 32 bits, which favours the first rows.
        return torch.randint(2**62, (count,), device=self._engine.device).remainder_(below)

    def normal(self, key: Key, size: int) -> HostArray:
        return torch.randn(size, dtype=self._engine.dtype, device=self._engine.device)

    def three_point(self, key: Key, size: int) -> tuple[HostArray, float]:
        words = torch.empty(-(-size // 8), dtype=torch.int64, device=self._engine.device)
        values = words.random_(-(2**63), None).view(torch.int8)[:size]
        edge = 128 - _OUTER_BYTES
        signs = values.clamp(edge - 1, edge).add_(values.clamp_(-edge - 1, -edge)).add_(1)
        return signs.to(self._engine.dtype), math.sqrt(128 / _OUTER_BYTES)

    def seeded(self, function: Callable[[], Carry], seed: int = 0) -> Carry:
        device = self._engine.device
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            generator_of(device).manual_seed(seed)
            return function()

    def compile(self, function: HostFunction) -> HostFunction:
        programs: dict[Any, HostFunction] = {}

        def call(*arguments: Any) -> Any:
            flat = [
                x
                for part in arguments
                for x in (part if isinstance(part, list) else [part])
                if x is not None
            ]
            shapes = tuple(x.shape for x in flat)
            if shapes not in programs:
                # Recording must not use up random numbers, or a resumed run would differ.
                programs[shapes] = self.seeded(lambda: _flat_program(function, arguments, flat))
            return programs[shapes](*flat)

        return call

    def value_and_grad(self, function: HostFunction) -> HostFunction:
        def both(parts: list[torch.Tensor]) -> tuple[torch.Tensor, list[torch.Tensor]]:
            with torch.enable_grad():
                parts = [part.detach().requires_grad_() for part in parts]
                value = function(parts)
                one = torch.ones((), dtype=value.dtype, device=value.device)  # not tied to `value`
                return value.detach(), list(
                    torch.autograd.grad(value, parts, one, materialize_grads=True)
                )

        return both


def generator_of(device: torch.device) -> torch.Generator:
    is_cuda = device.type == "cuda"
    return torch.cuda.default_generators[device.index] if is_cuda else torch.default_generator


def _flat_program(function: HostFunction, arguments: Any, flat: list[torch.Tensor]) -> HostFunction:
    is_single = []

    def of_flat(*tensors: torch.Tensor) -> Any:
        rest = iter(tensors)
        nested = [
            [next(rest) for _ in part]
            if isinstance(part, list)
            else None
            if part is None
            else next(rest)
            for part in arguments
        ]
        result = function(*nested)
        is_single.append(torch.is_tensor(result))
        return [result] if is_single[0] else result

    program = straight_line(of_flat, *flat)
    return (lambda *tensors: program(*tensors)[0]) if is_single[0] else lambda *x: list(program(*x))
