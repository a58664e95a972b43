"""TunaMH for Pyro."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from minibatch_mcmc.arrays import Array, HostArray
from minibatch_mcmc.kernels.tunamh.chain import Chain, Cursor, after
from minibatch_mcmc.kernels.tunamh.options import Bounds, TunaOptions
from minibatch_mcmc.kernels.tunamh.plan import Plan, make_plan
from minibatch_mcmc.model.arguments import Call
from minibatch_mcmc.model.validation import explaining_shapes
from pyro_ext.driver.kernel import (
    Kernel,
    Latents,
    Walk,
    fresh_generator,
    generator_state,
    restore_generator,
)
from pyro_ext.driver.nuts import FullDataWalk
from pyro_ext.runtime.processes import process_group
from pyro_ext.runtime.runtime import TorchRuntime
from pyro_ext.tracing.full_model import Model
from pyro_ext.tracing.model import Traced, trace_model
from pyro_ext.tracing.starts import starts_of


class TunaMH(Kernel):
    """Exact Metropolis-Hastings that reads a few rows per step. Use it in place of `NUTS(model)`.

    Where no bound can be proved, or minibatching would not pay, it takes full-data NUTS steps and
    gives the reason in one `FullDataWarning`. docs/tunamh.md has the options and the method.
    """

    def __init__(
        self,
        model: Model,
        *,
        control_variates: bool = True,
        bounds: Bounds | None = None,
        chi: float | None = None,
        step_size: float | None = None,
        steps_per_draw: int | None = None,
        init_strategy: Callable[..., Any] | None = None,
        distributed: bool = False,
    ) -> None:
        super().__init__(model, init_strategy)
        self.options = TunaOptions(
            control_variates, bounds, chi, step_size, steps_per_draw, distributed
        )
        self._plan: Plan | None = None

    def chain(
        self, call: Call, arguments: dict[str, HostArray], start: Latents | None, num_warmup: int
    ) -> Walk:
        with explaining_shapes(arguments):
            traced = trace_model(self.model, call, decompose=True)
        options, processes = (
            self.options,
            process_group(self.options.distributed, traced.engine.device),
        )
        theta = None if start is None else traced.model.flatten(start)
        runtime = TorchRuntime(traced.engine)
        host = runtime, starts_of(self.model, call, traced.model, runtime, theta), processes
        self._plan = plan = make_plan(traced.model, options, call, arguments, self._plan, *host)
        self.report = {"settings": plan.settings(options)}
        if plan.chain is not None:
            return _MinibatchWalk(traced, plan.chain, theta, num_warmup)
        return FullDataWalk(traced, plan, theta, num_warmup, options.steps_per_draw or 1)


class _MinibatchWalk:
    """Hands out a block's draws one by one. Its state is the start of that block."""

    def __init__(self, traced: Traced, chain: Chain, theta: Array | None, num_warmup: int) -> None:
        self._layout, self._constrain = traced.model.constrained()
        self._engine, self._chain, self._num_warmup = traced.engine, chain, num_warmup
        self._rng = fresh_generator()
        self._cursor = chain.start(self._rng, theta)
        self._draws, self._at = self._in_support(self._cursor.position[None]), 0
        self._origin = self._cursor, generator_state(self._rng)
        self._statistics: list[dict[str, Any]] = []

    def present(self) -> Latents:
        return self._draws[self._at - 1]

    def step(self) -> dict[str, Any]:
        if self._at == len(self._statistics):
            self._next_block()
        self._at += 1
        return self._statistics[self._at - 1]

    def state(self) -> dict[str, Array]:
        cursor, generator = self._origin
        fields = {**cursor._asdict(), "generator": generator, "handed_out": self._at}
        return {name: np.asarray(value) for name, value in fields.items()}

    def restore(self, state: Mapping[str, Array]) -> None:
        self._cursor = Cursor(
            state["position"], float(state["step_size"]), int(state["draws_done"])
        )
        restore_generator(self._rng, state["generator"])
        self._next_block()
        self._at = int(state["handed_out"])

    def _next_block(self) -> None:
        self._origin = self._cursor, generator_state(self._rng)
        block = self._chain.advance(self._rng, self._cursor, self._num_warmup)
        self._cursor, self._at = after(self._cursor, block), 0
        self._draws = self._in_support(block.position)
        rows = zip(*(values.tolist() for values in block[1:]), strict=True)
        self._statistics = [dict(zip(block._fields[1:], row, strict=True)) for row in rows]

    def _in_support(self, positions: Array) -> list[Latents]:
        with torch.no_grad():
            thetas = self._engine.to_host(self._chain.thetas(positions))
            parts = self._layout.split(torch.vmap(self._constrain)(thetas).to(self._engine.dtype))
        return [dict(zip(parts, draw, strict=True)) for draw in zip(*parts.values(), strict=True)]
