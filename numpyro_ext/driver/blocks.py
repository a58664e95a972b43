"""Hand out, one per step of the driver, draws that the core makes a block at a time."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from minibatch_mcmc.arrays import Array, HostArray
from minibatch_mcmc.kernels.tunamh.chain import Cursor, most_draws
from minibatch_mcmc.kernels.tunamh.plan import Plan
from minibatch_mcmc.model.layout import Layout
from numpyro_ext.driver.state import KernelState, when
from numpyro_ext.runtime.callback import on_host

# A draw is one row of floats: these statistics, the whitened position, then the latents.
_ACCEPTANCE, _ROWS, _STEP_SIZE, _DIVERGING, _MEAN_ACCEPTANCE, _MEAN_ROWS = range(6)
_STATISTICS = 6
# The counters are: draws made, draws of warm-up, draws left in the block, and the block's owner.
_DONE, _WARMUP, _LEFT, _OWNER = range(4)
_NEEDS_START, _STARTS_AT_Z = -1, -2  # in place of an owner


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class BlockState(KernelState):
    """Numbers are packed in few arrays, since with a progress bar each costs time at every step."""

    z: dict[str, HostArray]
    draw: HostArray
    block: HostArray  # the coming draws, the next one last
    counters: HostArray

    @property
    def i(self) -> HostArray:
        return self.counters[..., _DONE]

    @property
    def accept_prob(self) -> HostArray:
        return self.draw[..., _ACCEPTANCE]

    @property
    def mean_accept_prob(self) -> HostArray:
        return self.draw[..., _MEAN_ACCEPTANCE]

    @property
    def rows_read(self) -> HostArray:
        return self.draw[..., _ROWS].astype(int)

    @property
    def step_size(self) -> HostArray:
        return self.draw[..., _STEP_SIZE]

    @property
    def diverging(self) -> HostArray:
        return self.draw[..., _DIVERGING] > 0

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"A minibatch step has no `{name}`: it never computes the full log density. Its fields "
            "are z, i, accept_prob, mean_accept_prob, rows_read, step_size and diverging."
        )

    def progress(self) -> str:
        draw = np.asarray(self.draw)
        return f"{draw[_MEAN_ROWS]:,.1f} rows read per draw. acc. prob={draw[_MEAN_ACCEPTANCE]:.2f}"


def initial_state(
    rng_key: HostArray, layout: Layout, num_warmup: int, start: dict[str, HostArray] | None
) -> BlockState:
    """Without a `start`, the first block picks one near the posterior."""
    dtype = jnp.result_type(float)
    draw = np.zeros(_STATISTICS + 2 * layout.size, dtype)
    counters = np.array(
        [0, num_warmup, 0, _NEEDS_START if start is None else _STARTS_AT_Z], np.int32
    )
    z = layout.split(draw[-layout.size :]) if start is None else start
    block = np.zeros((most_draws(layout.size), len(draw)), dtype)
    return BlockState(rng_key, *jax.device_put((np.False_, z, draw, block, counters)))


def next_draw(state: BlockState, layout: Layout, current_plan: Callable[[], Plan]) -> BlockState:
    """The plan is looked up when a block is made, so that compiled steps do not keep it alive."""

    def refill(old: tuple[HostArray, HostArray]) -> Any:
        theta = layout.join(jnp, state.z)
        key = jax.random.key_data(state.rng_key)
        return on_host(
            lambda *arrays: _make_block(current_plan(), *arrays),
            old,
            *(key, state.counters, state.draw, theta),
        )

    is_stale = state.is_resumed | (state.counters[_LEFT] == 0)
    block, counters = when(is_stale, refill, (state.block, state.counters))
    counters += np.array([1, 0, -1, 0], np.int32)
    draw = block[counters[_LEFT]]
    z = layout.split(draw[-layout.size :])
    return BlockState(state.rng_key, jnp.asarray(False), z, draw, block, counters)


def owned_by(plan: Plan, state: BlockState) -> BlockState:
    """For a stored state of the same model and data, whose fingerprint may be another release's."""
    return dataclasses.replace(state, counters=state.counters.at[_OWNER].set(_owner(plan)))


def theta_under(plan: Plan, state: BlockState) -> Array:
    """The latents from which this plan's chain would go on."""
    assert plan.chain is not None
    draw = np.asarray(state.draw)
    position, _ = np.split(draw[_STATISTICS:].astype(np.float64), 2)
    return plan.chain.thetas(position).astype(draw.dtype)


def _owner(plan: Plan) -> int:
    return int.from_bytes(plan.fingerprint[:4]) >> 1


def _make_block(
    plan: Plan, key: Array, counters: Array, last: Array, theta: Array
) -> tuple[Array, Array]:
    chain = plan.chain
    if chain is None:
        raise ValueError(
            "This state was warmed up with minibatches, but the present data need full-data steps. "
            "Set `mcmc.post_warmup_state = None` and run again."
        )
    done, num_warmup, _, last_owner = map(int, counters)
    rng = np.random.default_rng([*key.tolist(), done])
    owner = _owner(plan)
    if last_owner == owner:
        position = last[_STATISTICS : _STATISTICS + len(theta)].astype(np.float64)
        cursor = Cursor(position, float(last[_STEP_SIZE]), done)
    else:
        # A state from other data may lie far from this posterior, with no warm-up left to travel.
        cursor = chain.start(rng, theta if last_owner == _STARTS_AT_Z else None)
    draws = chain.advance(rng, cursor._replace(draws_done=done), num_warmup)

    count = len(draws.position)
    statistics = np.stack(draws[1:], 1)
    means = _running_means(statistics[:, :2], last[_MEAN_ACCEPTANCE:_STATISTICS], done, num_warmup)
    rows = np.hstack([statistics, means, draws.position, chain.thetas(draws.position)])
    block = np.zeros((most_draws(len(theta)), len(last)), last.dtype)
    block[:count] = rows[::-1]
    return block, np.array([done, num_warmup, count, owner], np.int32)


def _running_means(values: Array, last: Array, done: int, num_warmup: int) -> Array:
    """Means since the start of the present phase, warm-up or sampling."""
    warming = min(max(num_warmup - done, 0), len(values))
    counts = done, max(done - num_warmup, 0)
    phases = [
        (last * count + part.cumsum(0)) / (count + np.arange(1, len(part) + 1)[:, None])
        for part, count in zip(np.split(values, [warming]), counts, strict=True)
    ]
    return np.concatenate(phases)
