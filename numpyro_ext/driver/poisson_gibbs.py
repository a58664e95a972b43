"""Poisson-Gibbs for NumPyro, alone or as a block of `numpyro.infer.Gibbs`."""

import copy
import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.infer.gibbs import GIBBS_SITES_KWARG
from numpyro.util import identity

from minibatch_mcmc.arrays import Array, HostArray
from minibatch_mcmc.kernels.gibbs.plan import GibbsOptions, Plan, current_plan
from minibatch_mcmc.model.arguments import Call
from numpyro_ext.driver.kernel import Kernel, Latents
from numpyro_ext.driver.state import KernelState, when
from numpyro_ext.runtime.callback import on_host
from numpyro_ext.tracing.full_model import Model
from numpyro_ext.tracing.model import require_concrete_data, trace_model
from numpyro_ext.tracing.semantics import SEMANTICS


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class SweepState(KernelState):
    z: Latents
    i: HostArray
    reads: HostArray  # a float, since there may be billions
    block: HostArray  # the coming draws, the next one last, each followed by its reads
    left: HostArray

    @property
    def rows_read(self) -> HostArray:
        return self.reads.astype(int)

    @property
    def diverging(self) -> HostArray:
        return self.reads < 0

    def progress(self) -> str:
        return f"{self.reads.item():,.0f} factor rows read per draw"


class PoissonGibbs(Kernel[Plan]):
    """Exact Gibbs sampling of a dense factor graph, at a cost that does not grow with its degree.

    A step is one sweep. docs/poisson-gibbs.md has the options and the method.
    """

    default_fields = ("z", "diverging", "rows_read")
    is_raw = True

    def __init__(
        self,
        model: Model,
        *,
        minibatch_rate: float | None = None,
        bounds: Any = None,
        steps_per_draw: int = 1,
        init_strategy: Callable[..., Any] | None = None,
    ) -> None:
        super().__init__(model, init_strategy)
        self.options = GibbsOptions(minibatch_rate, bounds, steps_per_draw)
        self._given: frozenset[str] = frozenset()
        self._num_warmup = 0

    def init(
        self,
        rng_key: HostArray,
        num_warmup: int,
        init_params: Latents | None = None,
        model_args: tuple[Any, ...] = (),
        model_kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = dict(model_kwargs or {})
        siblings = kwargs.pop(GIBBS_SITES_KWARG, {})
        self._given, self._num_warmup = frozenset(siblings), num_warmup
        start = init_params and {**init_params, **siblings}
        return super().init(rng_key, num_warmup, start, model_args, kwargs)

    def prepare(self, call: Call, arguments: dict[str, HostArray]) -> None:
        traced = trace_model(self.model, self.outline, *call)
        require_concrete_data(traced)
        self._plan = current_plan(
            self._plan, traced, SEMANTICS, self.options, call, arguments, self._given
        )
        self.settings = self._plan.settings

    def start(
        self, key: HostArray, start: Latents | None, num_warmup: int, call: Call
    ) -> SweepState:
        domains, layout = self._current_plan().domains, self.outline.layout
        key, start_key = jax.random.split(key)
        if start is None:
            values = jax.random.uniform(
                start_key,
                (layout.size,),
                float,
                domains.lowest,
                domains.highest + domains.is_discrete,
            )
            start = layout.split(jnp.where(domains.is_discrete, jnp.floor(values), values))
        if self._given:  # the blocks that start after this one need a finite log density
            start = self._allowed(start_key, start)
        # A callback takes as long as thousands of updates, so each makes several draws if it may.
        count = 1 if self._given else int(np.clip(2**17 // layout.size, 1, 32))
        zero, block = jnp.asarray(0), jnp.zeros((count, layout.size + 1))
        return SweepState(
            key, jnp.asarray(False), self._own(start), zero, jnp.zeros(()), block, zero
        )

    def step(self, state: SweepState, call: Call) -> SweepState:
        data = call[0], {k: x for k, x in call[1].items() if k != GIBBS_SITES_KWARG}
        if self._given and not any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(data)):
            self.read(data)  # `Gibbs` skips `init` for a warm state, and the data may be new
        layout, count = self.outline.layout, len(state.block)

        def make_block(key: Array, done: Array, values: Array) -> list[Array]:
            plan = self._current_plan()  # looked up now, since the driver reuses compiled steps
            rng, rows = np.random.Generator(np.random.SFC64([*key.tolist(), int(done)])), []
            # During warm-up, a constraint between blocks may wait for the other block to meet it.
            may_wait = bool(self._given) and done < self._num_warmup
            for at in range(count):
                values, reads = plan.draw(values, rng, must_check=not (at or may_wait))
                rows.append(np.append(values, reads))
            return [np.array(rows[::-1])]

        def refill(old: tuple[HostArray, HostArray]) -> tuple[HostArray, HostArray]:
            latents = {**state.z, **call[1].get(GIBBS_SITES_KWARG, {})}
            values = layout.join(jnp, latents).astype(float)
            key = jax.random.key_data(state.rng_key)
            return on_host(make_block, old[:1], key, state.i, values)[0], jnp.full_like(
                old[1], count
            )

        block, left = when(state.is_resumed | (state.left == 0), refill, (state.block, state.left))
        z, reads = self._own(layout.split(block[left - 1, :-1])), block[left - 1, -1]
        return SweepState(state.rng_key, jnp.asarray(False), z, state.i + 1, reads, block, left - 1)

    def postprocess_fn(self, model_args: Any, model_kwargs: Any) -> Callable[[Latents], Latents]:
        return identity if self._given else super().postprocess_fn(model_args, model_kwargs)

    def refresh(self, state: SweepState, model_args: Any, model_kwargs: Any) -> SweepState:
        """Nothing in the state depends on the other blocks."""
        return state

    def wrap_model(self, wrapper: Callable[[Model], Model]) -> "PoissonGibbs":
        """The other blocks' sites are inputs of the traced model, so it needs no conditioning."""
        return copy.copy(self)

    def _allowed(self, key: HostArray, start: Latents) -> Latents:
        plan, layout = self._current_plan(), self.outline.layout

        def search(key: Array, values: Array) -> list[Array]:
            return [plan.start(values, np.random.default_rng(key))]

        values = layout.join(jnp, start).astype(float)
        return layout.split(on_host(search, [values], jax.random.key_data(key), values)[0])

    def _own(self, latents: Latents) -> Latents:
        return self.outline.typed({k: x for k, x in latents.items() if k not in self._given})
