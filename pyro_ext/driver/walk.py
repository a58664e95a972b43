"""Hand out one of the core's chains to the driver, a draw at a time."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, Protocol, cast

import numpy as np
import torch

from minibatch_mcmc.arrays import Array
from minibatch_mcmc.kernels.chain import STATISTIC_TYPES, Chain, Draws, NumPyChain, block_generator
from minibatch_mcmc.model.traced import TracedModel
from minibatch_mcmc.runtime.protocols import Runtime
from pyro_ext.driver.transforms import Latents
from pyro_ext.tracing.loader import LoaderStream


class Walk(Protocol):
    """One run of one chain. Beyond its `state`, it depends only on torch's global generator."""

    def present(self) -> Latents: ...

    def step(self) -> Mapping[str, Any]:
        """Move to the next draw, and give its statistics."""

    def state(self) -> dict[str, Array]: ...

    def restore(self, state: Mapping[str, Array]) -> None: ...


class ChainWalk:
    """Within a block, its `state` is the chain's before that block, which `restore` makes again."""

    def __init__(
        self,
        chain: Chain[Any],
        model: TracedModel,
        runtime: Runtime,
        theta: Array | None,
        num_warmup: int,
        statistics: tuple[str, ...],
    ) -> None:
        self._names = statistics
        self._chain, self._model, self._runtime = chain, model, runtime
        self._in_numpy = isinstance(chain, NumPyChain)
        self._in_support = _in_support(model, self._in_numpy)
        self._seed = torch.randint(2**62, (2,), device="cpu").numpy()
        if stream := cast(LoaderStream | None, model.stream):
            stream.seek(int(self._seed[0]), 0)
        self._stream = stream
        if self._in_numpy:
            first = chain.init(np.random.default_rng(self._seed), theta, num_warmup)
        else:
            first = chain.init(
                None, None if theta is None else runtime.arrays.place(theta), num_warmup
            )
        self._stand_at(first)

    def present(self) -> Latents:
        return self._draws[self._handed_out - 1]

    def step(self) -> Mapping[str, Any]:
        if self._handed_out == len(self._statistics):
            self._next_block()
        self._handed_out += 1
        return self._statistics[self._handed_out - 1]

    def state(self) -> dict[str, Array]:
        is_within = self._handed_out < len(self._statistics)
        own = {
            "seed": self._seed,
            "handed_out": self._handed_out * is_within,
            "loader": self._stream.position if self._stream else (0, 0),
        }
        arrays = _leaves(self._origin if is_within else self._end) | own
        return {name: self._model.engine.to_numpy(x) for name, x in arrays.items()}

    def restore(self, state: Mapping[str, Array]) -> None:
        self._seed = state["seed"]
        if self._stream:
            self._stream.seek(*state["loader"].tolist())
        self._stand_at(_filled(self._end, state, self._runtime.arrays.place))
        if handed_out := int(state["handed_out"]):
            self._next_block()
            self._handed_out = handed_out

    def _stand_at(self, state: Any) -> None:
        self._origin, self._end, self._handed_out = None, state, 0
        self._draws = self._in_support([self._chain.theta(state)])
        self._statistics: list[dict[str, Any]] = []

    def _next_block(self) -> None:
        origin, self._draws = self._end, []  # a large model's last draw is worth freeing
        with np.errstate(all="ignore"), torch.no_grad():
            self._end, (thetas, statistics) = self._advance(origin)
        self._origin, self._handed_out = origin if len(thetas) > 1 else None, 0
        self._draws = self._in_support(thetas)
        statistics = {name: x for name, x in statistics.items() if name in self._names}
        columns = (
            np.asarray(x, STATISTIC_TYPES.get(k, float)).tolist() for k, x in statistics.items()
        )
        self._statistics = [
            dict(zip(statistics, row, strict=True)) for row in zip(*columns, strict=True)
        ]

    def _advance(self, state: Any) -> tuple[Any, Draws]:
        chain, runtime = self._chain, self._runtime
        if self._in_numpy:
            return chain.advance(block_generator(self._seed.tolist(), state.draws_done), state)
        if runtime.processes.size == 1:
            return chain.advance(None, state)
        # All shards must add the same noise.
        seed = runtime.processes.from_first(runtime.random.integers(None, 1, 2**62))
        return runtime.random.seeded(functools.partial(chain.advance, None, state), int(seed))


def _in_support(model: TracedModel, in_blocks: bool) -> Callable[[Any], list[Latents]]:
    """From flat vectors to draws by site. A block is transformed at once, and in float64."""
    if not in_blocks:
        by_site = model.constrained_sites()
        return lambda thetas: list(map(by_site, thetas))
    layout, constrained = (model.layout, None) if model.is_raw else model.constrained()
    dtype = getattr(torch, model.dtype.name)

    def transformed(thetas: Any) -> list[Latents]:
        with torch.no_grad():
            flat = model.engine.to_host(np.asarray(thetas))
            parts = layout.split((torch.vmap(constrained)(flat) if constrained else flat).to(dtype))
        return [dict(zip(parts, draw, strict=True)) for draw in zip(*parts.values(), strict=True)]

    return transformed


def _leaves(state: Any) -> dict[str, Any]:
    """The arrays in named tuples within named tuples, by their own names."""
    leaves: dict[str, Any] = {}
    for name, value in state._asdict().items():
        leaves |= _leaves(value) if isinstance(value, tuple) else {name: value}
    return {name: value for name, value in leaves.items() if value is not None}


def _filled(like: Any, arrays: Mapping[str, Array], place: Callable[[Array], Any]) -> Any:
    """The inverse."""

    def field(name: str, old: Any) -> Any:
        if isinstance(old, tuple):
            return _filled(old, arrays, place)
        return (
            None
            if old is None
            else place(arrays[name])
            if torch.is_tensor(old)
            else arrays[name][()]
        )

    return like._make(field(*item) for item in like._asdict().items())
