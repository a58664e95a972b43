"""Loops and branches in Python, around functions that are captured as straight-line code."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from minibatch_mcmc.arrays import HostArray, HostFunction
from minibatch_mcmc.runtime.protocols import Random, Scalar
from pyro_ext.tracing.program import straight_line


class TorchControl:
    scalars: Any = np

    def __init__(self, random: Random) -> None:
        self._random = random

    def scalar(self, value: HostArray) -> Scalar:
        return np.float64(value.item())

    def loop[Carry](
        self, start: Scalar, stop: Scalar, body: Callable[[Scalar, Carry], Carry], carry: Carry
    ) -> Carry:
        for at in range(start, stop):
            carry = body(at, carry)
        return carry

    def select[Carry](
        self, condition: Scalar, if_true: Callable[[], Carry], if_false: Carry
    ) -> Carry:
        return if_true() if condition else if_false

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
                programs[shapes] = self._random.seeded(
                    lambda: _flat_program(function, arguments, flat)
                )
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
