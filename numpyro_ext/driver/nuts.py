"""Exact full-data steps, by NumPyro's own NUTS."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from numpyro.infer.hmc import HMCState, hmc
from numpyro.infer.util import potential_energy

from minibatch_mcmc.approximation.jumps import Jumps
from minibatch_mcmc.arrays import HostArray
from minibatch_mcmc.kernels.plan import Nuts
from minibatch_mcmc.kernels.tunamh import charts
from minibatch_mcmc.kernels.tunamh.charts import Chart
from minibatch_mcmc.model.arguments import Call
from minibatch_mcmc.model.validation import no_finite_start
from numpyro_ext.driver.state import STATIC, KernelState, Latents
from numpyro_ext.runtime import RUNTIME
from numpyro_ext.runtime.control import when
from numpyro_ext.runtime.random import key_from
from numpyro_ext.tracing.full_model import Model
from numpyro_ext.tracing.model import Outline

Frame = tuple[HostArray, HostArray] | Chart | None  # the first is a whitening's mean and root
_START_TRIES = 100


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class NutsState(KernelState):
    """NUTS's own fields, such as `potential_energy` and `num_steps`, are available too."""

    z: dict[str, HostArray]
    rows_read: HostArray
    nuts: HMCState
    frame: Frame  # here and not on the kernel, where a compiled step would keep an old one
    jumps: Jumps | None  # likewise
    num_warmup: int = dataclasses.field(metadata=STATIC)

    @property
    def potential_energy(self) -> HostArray:
        idle = self.frame.idle_energy(jnp, self.nuts.z) if isinstance(self.frame, Chart) else 0
        return self.nuts.potential_energy - idle

    @property
    def step_size(self) -> HostArray:
        return self.nuts.adapt_state.step_size

    def __getattr__(self, name: str) -> Any:
        if name in HMCState._fields:
            return getattr(self.nuts, name)
        raise AttributeError(name)

    def progress(self) -> str:
        rows, acceptance = self.rows_read.item(), self.nuts.mean_accept_prob.item()
        return f"{rows:,} rows read (full data). acc. prob={acceptance:.2f}"


class NutsSampler:
    """NUTS on one flat vector, in whitened coordinates if the set-up found some."""

    def __init__(self, plan: Nuts, model: Callable[[], Model], outline: Outline) -> None:
        self._plan, self.model, self.layout, self.rows = plan, model, outline.layout, outline.rows
        self.steps_per_draw = plan.steps_per_draw
        self._start: Callable[..., tuple[NutsState, HostArray]] | None = None

    def start(
        self, key: HostArray, start: Latents | None, num_warmup: int, call: Call
    ) -> NutsState:
        if self._start is None:  # compiled as a whole, and once for all sequential chains
            self._start = jax.jit(functools.partial(self._begin, call), static_argnums=2)
        state, is_finite = self._start(key, start, num_warmup)
        if not isinstance(is_finite, jax.core.Tracer) and not is_finite:
            raise no_finite_start()
        return state

    def position(self, state: NutsState) -> Latents:
        return dict(jax.device_get(state.z))

    def adopted(self, state: NutsState) -> NutsState:
        return state

    def _begin(
        self, call: Call, rng_key: HostArray, start: Latents | None, num_warmup: int
    ) -> tuple[NutsState, HostArray]:
        """Also says whether the density and its gradient are finite there."""
        plan = self._plan
        whitening, jumps = plan.whitening, plan.jumps and jax.tree.map(jnp.asarray, plan.jumps)
        frame: Frame = (
            (jnp.asarray(whitening.mean), jnp.asarray(whitening.root)) if whitening else None
        )
        rng_key, start_key = jax.random.split(rng_key)
        theta = None if start is None else self.layout.join(jnp, start)
        if jumps and theta is None:
            theta = jumps.start(RUNTIME, key_from(start_key))
        jumps = jumps if plan.has_charts else None
        if jumps:
            frame, position = charts.entered(RUNTIME, jumps, theta, RUNTIME.random.key(0))
        elif theta is None:
            position = self._finite_start(start_key, frame, call)
        else:
            position = (theta - whitening.mean) @ whitening.inverse.T if whitening else theta
        nuts, _ = self._nuts(position, num_warmup, frame, call)
        z = self._latents(position, frame)
        state = NutsState(
            rng_key, jnp.asarray(False), z, jnp.asarray(0), nuts, frame, jumps, num_warmup
        )
        return state, jnp.isfinite(nuts.potential_energy + nuts.z_grad.sum())

    def step(self, state: NutsState, call: Any) -> NutsState:
        if (jumps := state.jumps) is None:
            refreshed = functools.partial(self._refreshed, state.frame, call)
            nuts = when(state.is_resumed, refreshed, state.nuts)
            return self._moved(dataclasses.replace(state, nuts=nuts), call)
        keys, potential = jax.random.split(state.rng_key, 3), self._potential(None, call)
        theta = self.layout.join(jnp, state.z)
        theta = charts.jumped(RUNTIME, jumps, theta, key_from(keys[1]), lambda x: -potential(x))
        chart, position = charts.entered(RUNTIME, jumps, theta, key_from(keys[2]))
        first = self._refreshed(chart, call, state.nuts._replace(z=position))
        state = self._moved(
            dataclasses.replace(state, rng_key=keys[0], nuts=first, frame=chart), call
        )
        stays = charts.stays(jnp, jumps, theta, self.layout.join(jnp, state.z))
        ends = {
            name: jnp.where(stays, getattr(state.nuts, name), getattr(first, name))
            for name in ("z", "z_grad", "potential_energy")
        }
        return dataclasses.replace(
            state,
            z=self._latents(ends["z"], chart),
            rows_read=(state.rows_read + jumps.count * float(self.rows)).astype(int),
            nuts=state.nuts._replace(**ends),
        )

    def _refreshed(self, frame: Frame, call: Any, nuts: HMCState) -> HMCState:
        energy, gradient = jax.value_and_grad(self._potential(frame, call))(nuts.z)
        return nuts._replace(potential_energy=energy, z_grad=gradient)

    def _moved(self, state: NutsState, call: Any) -> NutsState:
        _, transition = self._nuts(state.nuts.z, state.num_warmup, state.frame, call)

        def step(_: int, last: HMCState) -> HMCState:
            nuts = transition(last, (state.frame, call))
            diverging, steps = nuts.diverging | last.diverging, nuts.num_steps + last.num_steps
            return nuts._replace(diverging=diverging, num_steps=steps)

        nuts = state.nuts
        nuts = nuts._replace(rng_key=state.rng_key, diverging=False, num_steps=0 * nuts.num_steps)
        nuts = jax.lax.fori_loop(0, self.steps_per_draw, step, nuts)
        return dataclasses.replace(
            state,
            rng_key=nuts.rng_key,
            is_resumed=jnp.asarray(False),
            z=self._latents(nuts.z, state.frame),
            rows_read=(nuts.num_steps * float(self.rows)).astype(int),
            nuts=nuts._replace(rng_key=None),
        )

    def _nuts(
        self, position: HostArray, num_warmup: int, frame: Frame, call: Any
    ) -> tuple[HMCState, Callable[..., HMCState]]:
        """The host's transition works only after its own initialisation has been traced."""
        initialise, transition = hmc(potential_fn_gen=self._potential)
        steps, tuning = num_warmup * self.steps_per_draw, self._plan.tuning
        nuts = initialise(
            position,
            steps,
            dense_mass=tuning.is_dense,
            target_accept_prob=tuning.target_acceptance,
            max_tree_depth=tuning.depths,
            trajectory_length=None,
            model_args=(frame, call),
        )
        return nuts._replace(rng_key=None), transition

    def _potential(self, frame: Frame, call: Any) -> Callable[[HostArray], HostArray]:
        def potential(position: HostArray) -> HostArray:
            energy = potential_energy(self.model(), *call, self._latents(position, frame))
            return energy + frame.idle_energy(jnp, position) if isinstance(frame, Chart) else energy

        return potential

    def _latents(self, position: HostArray, frame: Frame) -> dict[str, HostArray]:
        return self.layout.split(position if frame is None else frame[0] + frame[1] @ position)

    def _finite_start(self, key: HostArray, frame: Frame, call: Any) -> HostArray:
        def attempt(state: Any) -> Any:
            tries, _, _ = state
            uniform = functools.partial(jax.random.uniform, minval=-2, maxval=2)
            position = uniform(jax.random.fold_in(key, tries), (self.layout.size,))
            energy, gradient = jax.value_and_grad(self._potential(frame, call))(position)
            return tries + 1, position, jnp.isfinite(energy + gradient.sum())

        first = 0, jnp.zeros(self.layout.size), False
        return jax.lax.while_loop(lambda s: ~s[2] & (s[0] < _START_TRIES), attempt, first)[1]
