"""TunaMH for NumPyro."""

import functools
from collections.abc import Callable
from typing import Any

import jax

from minibatch_mcmc.arrays import HostArray
from minibatch_mcmc.kernels.tunamh.options import Bounds, TunaOptions
from minibatch_mcmc.kernels.tunamh.plan import Plan, make_plan
from minibatch_mcmc.model.arguments import Call
from minibatch_mcmc.model.validation import check_not_random, no_finite_start
from numpyro_ext.driver import blocks as block_sampler
from numpyro_ext.driver.kernel import Latents
from numpyro_ext.driver.nuts import FullDataSampler, FullDataState
from numpyro_ext.driver.searching_kernel import SearchingKernel
from numpyro_ext.runtime.processes import process_group
from numpyro_ext.runtime.runtime import JaxRuntime
from numpyro_ext.tracing.full_model import Model
from numpyro_ext.tracing.model import has_traced_data, trace_model

State = block_sampler.BlockState | FullDataState


class TunaMH(SearchingKernel[Plan]):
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
        self._starter: Callable[..., tuple[FullDataState, HostArray]] | None = None

    def prepare(self, call: Call, arguments: dict[str, HostArray]) -> None:
        traced, previous = trace_model(self.model, self.outline, *call), self._plan
        if has_traced_data(traced):
            check_not_random(traced)
            reason = "the data are traced by `jit` or `vmap`; call `run` outside of it"
            self._plan = Plan(reason=reason).announce()
        else:
            host = JaxRuntime(), self.starts(call), process_group(self.options.distributed)
            self._plan = make_plan(traced, self.options, call, arguments, previous, *host)
        if self._plan is not previous:
            self._starter = None
        self.settings = self._plan.settings(self.options)

    def start(self, key: HostArray, start: Latents | None, num_warmup: int, call: Call) -> State:
        plan = self._current_plan()
        if plan.chain is not None:
            return block_sampler.initial_state(key, self.outline.layout, num_warmup, start)
        if self._starter is None:
            # Compiled as a whole, and once for all sequential chains.
            begin = functools.partial(self._full_data().initial_state, plan, call)
            self._starter = jax.jit(begin, static_argnums=2)
        state, is_finite = self._starter(key, start, num_warmup)
        if not isinstance(is_finite, jax.core.Tracer) and not is_finite:
            raise no_finite_start()
        return state

    def step(self, state: State, call: Call) -> State:
        if isinstance(state, FullDataState):
            return self._full_data().next_draw(state, call)
        return block_sampler.next_draw(state, self.outline.layout, self._current_plan)

    def _full_data(self) -> FullDataSampler:
        steps = self.options.steps_per_draw or 1
        return FullDataSampler(self.frozen_model, self.outline.layout, self.outline.rows, steps)
