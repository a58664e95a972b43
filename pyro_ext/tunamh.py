"""TunaMH for Pyro."""

from collections.abc import Callable
from typing import Any

import torch

from minibatch_mcmc.arrays import Array, HostArray
from minibatch_mcmc.model import Call
from minibatch_mcmc.tuna.chain import Chain, after
from minibatch_mcmc.tuna.options import Bounds, TunaOptions
from minibatch_mcmc.tuna.plan import Plan, make_plan
from minibatch_mcmc.validation import explaining_shapes
from pyro_ext.full_data_sampler import full_data_draws
from pyro_ext.full_model import Model
from pyro_ext.kernel import Draws, Kernel, Latents, fresh_generator
from pyro_ext.tracing import Traced, trace_model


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
    ) -> None:
        super().__init__(model, init_strategy)
        self._options = TunaOptions(control_variates, bounds, chi, step_size, steps_per_draw)
        self._plan: Plan | None = None

    def chain(
        self, call: Call, arguments: dict[str, HostArray], start: Latents | None, num_warmup: int
    ) -> Draws:
        with explaining_shapes(arguments):
            traced = trace_model(self.model, call, decompose=True)
        self._plan = plan = make_plan(traced.model, self._options, call, arguments, self._plan)
        self.report = {"settings": plan.settings(self._options)}
        theta = None if start is None else traced.model.flatten(start)
        if plan.chain is not None:
            return _minibatch_draws(traced, plan.chain, theta, num_warmup)
        steps = self._options.steps_per_draw or 1
        return full_data_draws(traced, plan.whitening, theta, num_warmup, steps)


def _minibatch_draws(traced: Traced, chain: Chain, theta: Array | None, num_warmup: int) -> Draws:
    layout, constrain = traced.model.constrained()
    engine, rng = traced.engine, fresh_generator()

    def in_support(positions: Array) -> list[Latents]:
        with torch.no_grad():
            thetas = engine.to_host(chain.thetas(positions))
            parts = layout.split(torch.vmap(constrain)(thetas).to(engine.dtype))
        return [dict(zip(parts, draw, strict=True)) for draw in zip(*parts.values(), strict=True)]

    cursor = chain.start(rng, theta)
    yield in_support(cursor.position[None])[0], {}
    while True:
        block = chain.advance(rng, cursor, num_warmup)
        cursor = after(cursor, block)
        statistics = zip(*(values.tolist() for values in block[1:]), strict=True)
        for draw, values in zip(in_support(block.position), statistics, strict=True):
            yield draw, dict(zip(block._fields[1:], values, strict=True))
