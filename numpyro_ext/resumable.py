"""Run a NumPyro `MCMC` into a folder."""

import functools
import math
import operator
import os
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.infer import MCMC

from minibatch_mcmc.arrays import Array, HostArray
from minibatch_mcmc.calls import Call
from minibatch_mcmc.run import check_is_ours
from minibatch_mcmc.store.draws import Groups
from minibatch_mcmc.store.segments import Chains, Counts, run_in_segments
from numpyro_ext.bound_model import BoundModel
from numpyro_ext.host_internals import adopt_results
from numpyro_ext.kernel import Kernel, Latents
from numpyro_ext.results import ARVIZ_NAMES
from numpyro_ext.state import is_batch_of_keys

_MOST_BYTES, _MOST_DRAWS = 2**23, 4096  # in one compiled call


def run_resumable(
    mcmc: MCMC,
    folder: str | os.PathLike[str],
    rng_key: HostArray,
    /,
    *args: Any,
    save_every: float = 30.0,
    extra_fields: Sequence[str] = (),
    init_params: Latents | None = None,
    **kwargs: Any,
) -> None:
    """`mcmc.run(rng_key, *args, **kwargs)`, kept in `folder`. The same call resumes it.

    :param save_every: the most seconds of work that a crash may cost.
    """
    check_is_ours(mcmc.sampler, Kernel)
    if mcmc.post_warmup_state is not None:
        raise ValueError("`run_resumable` does its own warm-up: set `post_warmup_state = None`.")
    chains = _Chains(mcmc, rng_key, (args, kwargs), extra_fields, init_params)
    groups = run_in_segments(chains, folder, save_every, mcmc.progress_bar)
    fields = {name: groups["sample_stats"][ARVIZ_NAMES.get(name, name)] for name in chains.fields}
    adopt_results(mcmc, (args, kwargs), {"z": groups["posterior"], **fields}, chains.present)


class _Chains(Chains):
    def __init__(
        self, mcmc: MCMC, key: HostArray, call: Call, fields: Sequence[str], start: Latents | None
    ) -> None:
        self.kernel, self._mcmc, self._call, count = mcmc.sampler, mcmc, call, mcmc.num_chains
        self._keys = key[None] if count == 1 else key
        self._keys = self._keys if is_batch_of_keys(self._keys) else jax.random.split(key, count)
        self._starts = jax.tree.map(lambda x: jnp.asarray(x)[None if count == 1 else ...], start)
        self.kernel.take_shapes(self._starts, batch_axes=1)
        self.model = BoundModel(self.kernel.model, call, self.kernel.is_raw)
        draws, spare = divmod(mcmc.num_samples, mcmc.thinning)
        self.counts = Counts(count, mcmc.num_warmup + spare, draws)
        self._dropped = {name.removeprefix("~z.") for name in fields if name.startswith("~z.")}
        names = dict.fromkeys([*self.kernel.default_fields, *fields])
        self.fields = [name for name in names if name != "z" and not name.startswith("~")]
        settings = ("num_warmup", "num_samples", "num_chains", "thinning", "postprocess_fn")
        self.given = {name: getattr(mcmc, name) for name in settings} | {
            "host": "numpyro",
            "rng_key": jax.random.key_data(self._keys),
            "extra_fields": list(fields),
            "init_params": start,
        }
        self._steps = jax.jit(self._several)

    def start(self, chain: int, state: Mapping[str, Array] | None) -> Mapping[str, Any]:
        key, start = jax.tree.map(lambda x: x[chain], (self._keys, self._starts))
        fresh = self.kernel.init(key, self._mcmc.num_warmup, start, *self._call)

        def restored(path: Any, like: HostArray) -> HostArray:
            value = _plain(like) if state is None else state[jax.tree_util.keystr(path)]
            if _is_key(like):
                return jax.random.wrap_key_data(jnp.asarray(value), impl=jax.random.key_impl(like))
            return jnp.asarray(value)

        self.present = jax.tree.map_with_path(restored, fresh)
        return self.kernel.settings

    def advance(self, most: int, is_warmup: bool) -> tuple[int, Groups]:
        thinning = 1 if is_warmup else self._mcmc.thinning
        count = min(most, self._buffers[0])
        self.present, groups = self._steps(self.present, count, thinning)
        return count, jax.tree.map(lambda x: np.array(np.asarray(x)[:count]), groups)

    def state(self) -> dict[str, Array]:
        leaves = jax.tree.leaves_with_path(self.present)
        return {jax.tree_util.keystr(path): _plain(leaf) for path, leaf in leaves}

    def _kept(self, state: Any) -> Any:
        constrained = self._mcmc.postprocess_fn or self.kernel.postprocess_fn(*self._call)
        return {
            "posterior": {k: x for k, x in constrained(state.z).items() if k not in self._dropped},
            "sample_stats": {
                ARVIZ_NAMES.get(k, k): operator.attrgetter(k)(state) for k in self.fields
            },
        }

    @functools.cached_property
    def _buffers(self) -> tuple[int, Any]:
        """How many draws a call may make, and the shapes of one."""
        shapes = jax.eval_shape(self._kept, self.present)
        size = sum(math.prod(x.shape) * x.dtype.itemsize for x in jax.tree.leaves(shapes))
        return int(np.clip(_MOST_BYTES // size, 1, _MOST_DRAWS)), shapes

    def _several(self, state: Any, count: HostArray, thinning: HostArray) -> Any:
        def draw(at: HostArray, carry: Any) -> Any:
            step = functools.partial(self.kernel.step, call=self._call)
            state = jax.lax.fori_loop(0, thinning, lambda _, state: step(state), carry[0])
            return state, jax.tree.map(lambda xs, x: xs.at[at].set(x), carry[1], self._kept(state))

        length, shapes = self._buffers
        empty = jax.tree.map(lambda x: jnp.zeros((length, *x.shape), x.dtype), shapes)
        return jax.lax.fori_loop(0, count, draw, (state, empty))


def _is_key(leaf: HostArray) -> bool:
    return bool(jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key))


def _plain(leaf: HostArray) -> Array:
    return np.asarray(jax.random.key_data(leaf) if _is_key(leaf) else leaf)
