"""Run a chain of array code inside the driver's compiled loop."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from minibatch_mcmc.arrays import HostArray
from minibatch_mcmc.kernels.chain import Chain
from minibatch_mcmc.model.arguments import Call
from minibatch_mcmc.model.layout import Layout
from minibatch_mcmc.runtime.processes import ProcessGroup
from numpyro_ext.driver.state import STATIC, ChainState, Latents, field_name
from numpyro_ext.runtime.random import key_from


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class CompiledState(ChainState):
    chain: Any
    theta: HostArray | None  # None if the chain's state holds it, to spare a large model a copy
    theta_leaf: int | None = dataclasses.field(
        metadata=STATIC
    )  # which of that state's arrays it then is
    layout: Layout = dataclasses.field(metadata=STATIC)

    @property
    def z(self) -> Latents:
        leaf = self.theta_leaf
        return self.layout.split(self.theta if leaf is None else jax.tree.leaves(self.chain)[leaf])

    @property
    def i(self) -> HostArray:
        return self.chain.draws_done


class CompiledSampler:
    def __init__(
        self,
        chain: Chain[Any],
        layout: Layout,
        statistics: tuple[str, ...],
        processes: ProcessGroup,
    ) -> None:
        self._chain, self._layout, self._statistics = chain, layout, statistics
        self._processes = processes
        self._start = jax.jit(self._begin, static_argnums=2)  # once for all chains

    def start(self, key: HostArray, start: Latents | None, num_warmup: int, call: Call) -> Any:
        return self._start(key, start, num_warmup)

    def step(self, state: CompiledState, call: Call) -> CompiledState:
        key, draw_key = jax.random.split(state.rng_key)
        chain, draws = self._chain.advance(key_from(draw_key, self._processes), state.chain)
        statistics = jnp.array([draws.statistics[name][0] for name in self._statistics], float)
        return self._state(key, chain, draws.thetas[0], statistics)

    def position(self, state: CompiledState) -> Latents:
        """Its own `z` is a copy, which another set-up's chain might not go on from."""
        return self._layout.split(np.asarray(self._chain.theta(state.chain)))

    def adopted(self, state: CompiledState) -> CompiledState:
        return state

    def _begin(self, key: HostArray, start: Latents | None, num_warmup: int) -> CompiledState:
        key, start_key = jax.random.split(key)
        theta = start and self._layout.join(jnp, start)
        chain = self._chain.init(key_from(start_key), theta, num_warmup)
        return self._state(key, chain, self._chain.theta(chain), jnp.zeros(len(self._statistics)))

    def _state(
        self, key: HostArray, chain: Any, theta: HostArray, statistics: HostArray
    ) -> CompiledState:
        leaf = next((at for at, x in enumerate(jax.tree.leaves(chain)) if x is theta), None)
        chain = jax.tree.map(lambda x: jnp.asarray(x, x.dtype), chain)  # weak types would recompile
        names, own = tuple(map(field_name, self._statistics)), theta if leaf is None else None
        return CompiledState(
            key, jnp.asarray(False), statistics, names, chain, own, leaf, self._layout
        )
