"""SGLD, SGHMC, their cyclical forms and AMAGOLD for NumPyro.

docs/stochastic-gradients.md has the options and the equations.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp

from minibatch_mcmc.arrays import HostArray
from minibatch_mcmc.kernels.sgmcmc import options as kinds
from minibatch_mcmc.kernels.sgmcmc.lengths import check_length_is_unused
from minibatch_mcmc.kernels.sgmcmc.plan import Plan, make_plan
from minibatch_mcmc.kernels.sgmcmc.sampler import ChainState
from minibatch_mcmc.model.arguments import Call
from minibatch_mcmc.model.layout import Layout
from minibatch_mcmc.results.run import STATISTIC_TYPES
from numpyro_ext.driver.caches import make_room
from numpyro_ext.driver.kernel import Latents
from numpyro_ext.driver.searching_kernel import SearchingKernel
from numpyro_ext.driver.state import KernelState
from numpyro_ext.runtime.processes import process_group
from numpyro_ext.runtime.runtime import JaxRuntime, key_from
from numpyro_ext.tracing.bound_model import BoundModel
from numpyro_ext.tracing.full_model import Model
from numpyro_ext.tracing.model import require_concrete_data, trace_model


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class GradientState(KernelState):
    chain: ChainState
    theta: HostArray | None  # None if it is the chain's position, to spare a large model a copy
    statistics: HostArray
    names: tuple[str, ...] = dataclasses.field(metadata={"static": True})
    layout: Layout = dataclasses.field(metadata={"static": True})

    @property
    def z(self) -> Latents:
        return self.layout.split(self.chain.phase.position if self.theta is None else self.theta)

    @property
    def i(self) -> HostArray:
        return self.chain.draws_done

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self).get("names", ()):
            raise AttributeError(f"This kernel's state has no `{name}`.")
        return self.statistics[..., self.names.index(name)].astype(STATISTIC_TYPES.get(name, float))

    def progress(self) -> str:
        values = dict(zip(self.names, self.statistics.tolist(), strict=True))
        text = f"{values['rows_read']:,.0f} rows read per draw. step size={values['step_size']:.2e}"
        return text + (
            f". acc. prob={values['accept_prob']:.2f}" if "accept_prob" in values else ""
        )


class _GradientKernel(SearchingKernel[Plan]):
    options_type: ClassVar[type[kinds.Options]]
    extra_statistics: ClassVar[tuple[str, ...]] = ()

    def __init__(
        self,
        model: Model | None = None,
        *,
        potential_fn: Callable[[Any], HostArray] | None = None,
        init_strategy: Callable[..., Any] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(model, init_strategy, potential_fn)
        self.options = self.options_type(**options)
        self.options.check()
        self._names = ("diverging", "rows_read", "step_size", *self.extra_statistics)
        self.default_fields = ("z", *self._names)

    def prepare(self, call: Call, arguments: dict[str, HostArray]) -> None:
        traced, previous = trace_model(self.model, self.outline, *call), self._plan
        require_concrete_data(traced)
        runtime = JaxRuntime(process_group(self.options.distributed))
        self._plan = make_plan(
            traced, runtime, self.options, arguments, previous, self.starts(call)
        )
        target = self._plan.sampler.estimator.target
        if previous is not self._plan:
            make_room(target.columns.arrays)
            self._starter = jax.jit(self._begin, static_argnums=2)  # once for all chains
        self.settings = self._plan.settings
        check_length_is_unused(target, functools.partial(BoundModel, self.model), call)

    def start(self, key: HostArray, start: Latents | None, num_warmup: int, call: Call) -> Any:
        return self._starter(key, start, num_warmup)

    def _begin(self, key: HostArray, start: Latents | None, num_warmup: int) -> GradientState:
        plan, (key, start_key) = self._current_plan(), jax.random.split(key)
        theta = start and self.outline.layout.join(jnp, start)
        chain = plan.sampler.start(plan.position(key_from(start_key), theta), num_warmup)
        return self._state(key, chain, jnp.zeros(len(self._names)))

    def step(self, state: GradientState, call: Call) -> GradientState:
        key, draw_key = jax.random.split(state.rng_key)
        sampler = self._current_plan().sampler
        processes = sampler.estimator.target.runtime.processes
        chain, statistics = sampler.draw(state.chain, key_from(draw_key, processes))
        statistics["accept_prob"] = statistics.get("acceptance_rate")
        return self._state(key, chain, jnp.array([statistics[name] for name in self._names], float))

    def _state(self, key: HostArray, chain: ChainState, statistics: HostArray) -> GradientState:
        estimator = self._current_plan().sampler.estimator
        theta = estimator.frame and estimator.theta(chain.phase.position)
        chain = jax.tree.map(lambda x: jnp.asarray(x, x.dtype), chain)  # weak types would recompile
        fields = chain, theta, statistics, self._names, self.outline.layout
        return GradientState(key, jnp.asarray(False), *fields)


class SGLD(_GradientKernel):
    """Stochastic gradient Langevin dynamics. Approximate.

    Options: `batch_size`, `step_size`, `temperature`, `preconditioner`, `control_variates`,
    `steps_per_draw`, `init_strategy`, `potential_fn`, `distributed`.
    """

    options_type = kinds.SGLDOptions


class SGHMC(_GradientKernel):
    """Stochastic gradient Hamiltonian Monte Carlo. Approximate. SGLD's options, and `friction`."""

    options_type = kinds.SGHMCOptions
    extra_statistics = ("kinetic_temperature",)


class CyclicalSGLD(_GradientKernel):
    """SGLD in cycles. Its options, and `steps_per_cycle`, `draws_per_cycle` and `exploration`."""

    options_type = kinds.CyclicalSGLDOptions
    extra_statistics = ("cycle",)


class CyclicalSGHMC(_GradientKernel):
    """SGHMC in cycles. CyclicalSGLD's options, and `friction`."""

    options_type = kinds.CyclicalSGHMCOptions
    extra_statistics = ("cycle",)


class AMAGOLD(_GradientKernel):
    """SGHMC with one full-data test per draw. Exact. SGHMC's options but `temperature`."""

    options_type = kinds.AMAGOLDOptions
    extra_statistics = ("accept_prob",)
