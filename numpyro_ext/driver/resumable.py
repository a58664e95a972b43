"""Run a NumPyro `MCMC` into a folder."""

import functools
import math
import operator
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro.infer import MCMC

from minibatch_mcmc.arrays import Array, HostArray
from minibatch_mcmc.graph.nodes import Node
from minibatch_mcmc.interface.docstrings import documented
from minibatch_mcmc.model.arguments import Call
from minibatch_mcmc.model.traced import TracedModel
from minibatch_mcmc.results.run import check_is_ours
from minibatch_mcmc.results.storage.chains import Chains, Counts, Position
from minibatch_mcmc.results.storage.draws import Groups
from minibatch_mcmc.results.storage.formulas import software
from minibatch_mcmc.results.storage.segments import run_in_segments
from numpyro_ext.driver.kernel import Kernel, draw_graph
from numpyro_ext.driver.results import ARVIZ_NAMES
from numpyro_ext.driver.state import Latents, is_batch_of_keys
from numpyro_ext.host_internals import adopt_results
from numpyro_ext.passages import PASSAGES
from numpyro_ext.runtime.interrupts import forwarding_interrupts
from numpyro_ext.tracing.bound_model import BoundModel
from numpyro_ext.tracing.engine import JaxEngine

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
    """`mcmc.run(rng_key, *args, **kwargs)`, kept in `folder`.

    $resuming

    Args:
        $folder_arguments
        rng_key: As for `mcmc.run`.
        extra_fields: As for `mcmc.run`.
        init_params: As for `mcmc.run`.

    Example:
        $fitted
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     numpyro_ext.run_resumable(mcmc, folder, jax.random.key(1), *data)
        ...     numpyro_ext.open_run(folder).posterior["slope"].shape
        (1, 400)
    """
    check_is_ours(mcmc.sampler, Kernel)
    if mcmc.post_warmup_state is not None:
        raise ValueError("`run_resumable` does its own warm-up: set `post_warmup_state = None`.")
    chains = _Chains(mcmc, rng_key, (args, kwargs), extra_fields, init_params)
    with forwarding_interrupts():
        groups = run_in_segments(chains, folder, save_every, mcmc.progress_bar)
    stored, names = groups["sample_stats"], {k: ARVIZ_NAMES.get(k, k) for k in chains.fields}
    fields = {field: stored[name] for field, name in names.items() if name in stored}
    adopt_results(mcmc, (args, kwargs), {"z": groups["posterior"], **fields}, chains.present)


documented(PASSAGES, run_resumable)


class _Chains(Chains):
    def __init__(
        self, mcmc: MCMC, key: HostArray, call: Call, fields: Sequence[str], start: Latents | None
    ) -> None:
        self.kernel, self._mcmc, self._call, count = mcmc.sampler, mcmc, call, mcmc.num_chains
        self._keys = key[None] if count == 1 else key
        self._keys = self._keys if is_batch_of_keys(self._keys) else jax.random.split(key, count)
        self._starts = jax.tree.map(lambda x: jnp.asarray(x)[None if count == 1 else ...], start)
        self.kernel.take_shapes(self._starts, batch_axes=1)
        self.kernel.model.mapped.forget()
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
        self.software = software(Path(__file__).parent, [jax.__version__, numpyro.__version__])
        self._steps = jax.jit(self._several)

    def graphs(self) -> tuple[TracedModel, Mapping[str, Node]]:
        self.kernel.read_outline(self._call)  # which its postprocessing needs
        return self.model.traced, draw_graph(self.kernel.outline, self._posterior)[0]

    def start(self, chain: int, position: Position | None = None, steps: int = 0) -> None:
        key, start = jax.tree.map(lambda x: x[chain], (self._keys, self._starts))
        if position:
            key, start = jax.random.fold_in(key, steps), position
        fresh = self.kernel.init(key, self._mcmc.num_warmup, start, *self._call)
        self.present = _filled(fresh, _by_path(fresh))

    def settings(self) -> Mapping[str, Any]:
        return self.kernel.settings

    def advance(self, most: int, is_warmup: bool) -> tuple[int, Groups]:
        thinning = 1 if is_warmup else self._mcmc.thinning
        count = min(most, self._buffers[0])
        self.present, groups = self._steps(self.present, count, thinning)
        return count, jax.tree.map(lambda x: np.array(np.asarray(x)[:count]), groups)

    def state(self) -> dict[str, Array]:
        return _by_path(self.present)

    def restore(self, state: Mapping[str, Array]) -> bool:
        fresh, stored = (
            {k: (x.shape, x.dtype) for k, x in s.items()} for s in (self.state(), state)
        )
        if fresh != stored:
            return False
        adopted = self.kernel.sampler_for(self.present).adopted(_filled(self.present, state))
        self.present = adopted or self.present
        return adopted is not None

    def position(self) -> Position:
        """Unconstrained."""
        return self.kernel.sampler_for(self.present).position(self.present)

    def theta(self, position: Position) -> Array:
        return self.model.traced.flatten(position).astype(self.model.traced.dtype)

    def position_in_format_1(self, state: Mapping[str, Array], last_draw: Position) -> Position:
        layout = self.model.traced.layout
        if ".chain.phase.position" in state:
            return layout.split(state.get(".theta", state[".chain.phase.position"]))
        return {name: state[f".z[{name!r}]"] for name in layout.shapes}

    def _posterior(self, z: Latents) -> Latents:
        constrained = self._mcmc.postprocess_fn or self.kernel.postprocess_fn(*self._call)
        return {name: x for name, x in constrained(z).items() if name not in self._dropped}

    def _kept(self, state: Any) -> Any:
        return {
            "posterior": self._posterior(state.z),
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


def _by_path(state: Any) -> dict[str, Array]:
    leaves, to_numpy = jax.tree.leaves_with_path(state), JaxEngine().to_numpy
    return {jax.tree_util.keystr(path): to_numpy(leaf) for path, leaf in leaves}


def _filled(like: Any, arrays: Mapping[str, Array]) -> Any:
    """The inverse. No leaf has a weak type, so a new and a resumed chain compute alike."""

    def leaf(path: Any, old: HostArray) -> HostArray:
        value = jnp.asarray(arrays[jax.tree_util.keystr(path)])
        if jnp.issubdtype(old.dtype, jax.dtypes.prng_key):
            return jax.random.wrap_key_data(value, impl=jax.random.key_impl(old))
        return value

    return jax.tree.map_with_path(leaf, like)
