"""Hand out, one for each step of the driver, the draws that a NumPy chain makes in blocks."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.infer.gibbs import GIBBS_SITES_KWARG

from minibatch_mcmc.arrays import Array, HostArray
from minibatch_mcmc.kernels.chain import NumPyChain, block_generator
from minibatch_mcmc.kernels.plan import Plan
from minibatch_mcmc.model.arguments import Call
from minibatch_mcmc.numerics.arrays import is_near
from numpyro_ext.driver.state import STATIC, ChainState, Latents, field_name
from numpyro_ext.runtime.callback import on_host
from numpyro_ext.runtime.control import when
from numpyro_ext.tracing.model import Outline

# The counters are: draws made, draws of warm-up, draws left in the block, and the block's owner.
_DONE, _WARMUP, _LEFT, _OWNER = range(4)
_NEEDS_START, _STARTS_AT_Z = -1, -2  # in place of an owner
_AVERAGED = ("acceptance_rate", "rows_read")  # since the start of the phase, for the progress bar
_ROUNDING = 16  # units in the last place, by which another machine may differ


class _Packing(NamedTuple):
    """A chain's state as 32-bit words, since JAX would round its float64 arrays."""

    kind: Any
    record: np.dtype[np.void]

    @staticmethod
    def like(state: Any) -> _Packing:
        fields = [(name, np.result_type(x), np.shape(x)) for name, x in state._asdict().items()]
        return _Packing(type(state), np.dtype(fields, align=True))

    def packed(self, state: Any) -> Array:
        record = np.zeros(1, self.record)
        record[0] = tuple(state)
        return record.view(np.uint32)

    def unpacked(self, words: Array) -> Any:
        return self.kind(*np.array(words).view(self.record)[0].item())


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class BlockState(ChainState):
    z: Latents
    block: (
        HostArray  # the coming draws, the next one last. Each is its statistics, then its latents
    )
    counters: HostArray
    end: HostArray  # the chain's state after the block's draws
    packing: _Packing = dataclasses.field(metadata=STATIC)

    @property
    def i(self) -> HostArray:
        return self.counters[..., _DONE]


@dataclasses.dataclass(frozen=True)
class BlockSampler:
    """The plan is looked up when a block is made, so that compiled steps do not keep it alive."""

    current_plan: Callable[[], Plan]
    outline: Outline
    statistics: tuple[str, ...]
    given: frozenset[str]  # the sites of a `Gibbs`'s other blocks

    def start(
        self, key: HostArray, start: Latents | None, num_warmup: int, call: Call
    ) -> BlockState:
        """Without a `start`, the first block picks one."""
        chain, layout, dtype = self._chain(), self.outline.layout, jnp.result_type(float)
        if self.given and start:  # the blocks that start after this one see where it stands
            theta = layout.join(jnp, start).astype(float)
            start = layout.split(
                on_host(self._started, [theta], jax.random.key_data(key), theta)[0]
            )
        packing = _Packing.like(chain.blank_state)
        names = (
            *map(field_name, self.statistics),
            *(f"mean_{field_name(x)}" for x in self._averaged),
            *map(field_name, chain.extra_statistics),
        )
        owner = _NEEDS_START if start is None else _STARTS_AT_Z
        is_resumed, statistics, *arrays = jax.device_put(
            (
                np.False_,
                np.zeros(len(names), dtype),
                self._own(start or layout.split(np.zeros(layout.size, dtype))),
                np.zeros((chain.most_draws, len(names) + layout.size), dtype),
                np.array([0, num_warmup, 0, owner], np.int32),
                np.zeros(packing.record.itemsize // 4, np.uint32),
            )
        )
        z, block, counters, end = arrays
        return BlockState(key, is_resumed, statistics, names, z, block, counters, end, packing)

    def step(self, state: BlockState, call: Call) -> BlockState:
        layout, count = self.outline.layout, len(state.names)
        packing, shape, state_names = state.packing, state.block.shape, state.names

        def refill(old: tuple[HostArray, ...]) -> tuple[HostArray, ...]:
            theta = layout.join(jnp, state.z | call[1].get(GIBBS_SITES_KWARG, {})).astype(float)
            has_moved = (state.is_resumed | bool(self.given)).astype(np.int32)
            inputs = (
                jax.random.key_data(state.rng_key),
                *old[1:],
                state.statistics,
                theta,
                has_moved,
            )
            return on_host(
                lambda *arrays: self._block(packing, shape, state_names, *arrays), old, *inputs
            )

        is_stale = state.is_resumed | (state.counters[_LEFT] == 0)
        block, counters, end = when(is_stale, refill, (state.block, state.counters, state.end))
        counters += np.array([1, 0, -1, 0], np.int32)
        draw = block[counters[_LEFT]]
        fields = self._own(layout.split(draw[count:])), block, counters, end, packing
        return BlockState(state.rng_key, jnp.asarray(False), draw[:count], state.names, *fields)

    def position(self, state: BlockState) -> Latents:
        return dict(jax.device_get(state.z))

    def adopted(self, state: BlockState) -> BlockState | None:
        """A stored state of the same model and data, unless this chain's coordinates are others."""
        last = np.asarray(state.block[0, len(state.names) :])
        theta = self._chain().theta(state.packing.unpacked(state.end))
        if not is_near(last, theta, _ROUNDING * np.finfo(last.dtype).eps):
            return None
        return dataclasses.replace(state, counters=state.counters.at[_OWNER].set(self._owner()))

    @property
    def _averaged(self) -> list[str]:
        return [name for name in _AVERAGED if name in self.statistics]

    def _chain(self) -> NumPyChain[Any]:
        if not isinstance(chain := self.current_plan().chain, NumPyChain):
            raise ValueError(
                "This state was warmed up on a faster route, but the present data need NUTS's "
                "steps. Set `mcmc.post_warmup_state = None` and run again."
            )
        return chain

    def _owner(self) -> int:
        return int.from_bytes(self.current_plan().fingerprint[:4]) >> 1

    def _own(self, latents: Latents) -> Latents:
        return self.outline.typed({k: x for k, x in latents.items() if k not in self.given})

    def _started(self, key: Array, theta: Array) -> list[Array]:
        chain = self._chain()
        return [chain.theta(chain.init(np.random.default_rng(key), theta.astype(float), 0))]

    def _block(
        self,
        packing: _Packing,
        shape: tuple[int, int],
        names: tuple[str, ...],
        key: Array,
        counters: Array,
        *arrays: Array,
    ) -> tuple[Array, Array, Array]:
        (end, last, theta, has_moved), chain, owner = arrays, self._chain(), self._owner()
        done, num_warmup, _, last_owner = map(int, counters)
        rng, theta = block_generator(key.tolist(), done), theta.astype(float)
        if last_owner == owner:
            state = packing.unpacked(end)
            state = chain.moved_to(state, theta) if has_moved else state
        else:
            # A state from other data may lie far from this posterior, with no warm-up left to travel.
            is_fresh = last_owner == _NEEDS_START or (
                last_owner >= 0 and chain.starts_near_posterior
            )
            state = chain.init(rng, None if is_fresh else theta, max(num_warmup - done, 0))
        state, (thetas, statistics) = chain.advance(rng, state)
        averaged = np.column_stack([statistics[name] for name in self._averaged])
        means = [f"mean_{field_name(x)}" for x in self._averaged]
        running = _running_means(averaged, last[list(map(names.index, means))], done, num_warmup)
        given = {field_name(x): statistics[x] for x in (*self.statistics, *chain.extra_statistics)}
        given |= zip(means, running.T, strict=True)
        unknown = np.full(len(thetas), np.nan)  # new data may have changed a warm state's route
        rows = np.column_stack([*(given.get(name, unknown) for name in names), thetas])
        block = np.zeros(shape, last.dtype)
        block[: len(rows)] = rows[::-1]
        return block, np.array([done, num_warmup, len(rows), owner]), packing.packed(state)


def _running_means(values: Array, last: Array, done: int, num_warmup: int) -> Array:
    """Means since the start of the present phase, warm-up or sampling."""
    warming = min(max(num_warmup - done, 0), len(values))
    counts = done, max(done - num_warmup, 0)
    phases = [
        (last * count + part.cumsum(0)) / (count + np.arange(1, len(part) + 1)[:, None])
        for part, count in zip(np.split(values, [warming]), counts, strict=True)
    ]
    return np.concatenate(phases)
