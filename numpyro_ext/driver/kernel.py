"""Meet the contract of NumPyro's driver, once for all the core's methods."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers
from numpyro.infer.mcmc import MCMCKernel
from numpyro.infer.util import constrain_fn, find_valid_initial_params

from minibatch_mcmc.approximation.starts import Starts
from minibatch_mcmc.arrays import HostArray
from minibatch_mcmc.graph.nodes import Node, ancestors
from minibatch_mcmc.graph.operations import Basic
from minibatch_mcmc.kernels.chain import NumPyChain
from minibatch_mcmc.kernels.method import Function, Method
from minibatch_mcmc.kernels.plan import Nuts, Problem
from minibatch_mcmc.model.arguments import Call, named_arrays
from minibatch_mcmc.model.traced import TracedModel
from minibatch_mcmc.model.validation import explaining_shapes, require_start
from minibatch_mcmc.numerics.chunks import digest
from minibatch_mcmc.runtime.processes import ProcessGroup
from numpyro_ext.driver.blocks import BlockSampler, BlockState
from numpyro_ext.driver.caches import forget_finished_steps, forget_steps_of, note_start
from numpyro_ext.driver.compiled import CompiledSampler
from numpyro_ext.driver.nuts import NutsSampler, NutsState
from numpyro_ext.driver.state import Latents, field_name, is_batch_of_keys
from numpyro_ext.host_internals import InitialisesEveryRun, outside_transformations
from numpyro_ext.runtime import RUNTIME
from numpyro_ext.runtime.interrupts import forward_interrupts_while_alive, forwarding_interrupts
from numpyro_ext.runtime.processes import process_group
from numpyro_ext.tracing.bound_model import BoundModel
from numpyro_ext.tracing.engine import JaxEngine
from numpyro_ext.tracing.full_model import FullModel, Model, PotentialModel
from numpyro_ext.tracing.jaxpr_graph import trace_graph, without_dead_code
from numpyro_ext.tracing.model import Outline, has_traced_data, outline_model, trace_model
from numpyro_ext.tracing.starts import starts_of


class Sampler(Protocol):
    """Starts and steps a single chain, in code that JAX can trace."""

    def start(self, key: HostArray, start: Latents | None, num_warmup: int, call: Call) -> Any: ...

    def step(self, state: Any, call: Call) -> Any: ...

    def position(self, state: Any) -> Latents:
        """The unconstrained latents from which this sampler would go on."""

    def adopted(self, state: Any) -> Any:
        """A stored state as its own, or None if it cannot go on from that."""


class Kernel(Method, InitialisesEveryRun, MCMCKernel):
    sample_field = "z"
    outline: Outline
    settings: dict[str, Any]  # of the last run, for `to_arviz`
    _given: frozenset[str] = frozenset()  # the sites of a `Gibbs`'s other blocks
    _postprocessing: list[str] | None = None  # a fingerprint of the last run's

    def __init__(
        self,
        options: Any,
        model: Function | None,
        init_strategy: Function | None,
        potential_fn: Function | None = None,
    ) -> None:
        super().__init__(options, model, init_strategy, potential_fn)
        self.model = FullModel(model or PotentialModel(potential_fn))
        self._sampler: Sampler | None = None

    @property
    def default_fields(self) -> tuple[str, ...]:
        return ("z", *map(field_name, self.statistics))

    def sampler_for(self, state: Any) -> Sampler:
        """A warm state stays on its own route, although new data may have changed the plan's."""
        assert self._sampler is not None, "`init` must be called before `sample`."
        if isinstance(state, BlockState):
            return self._block_sampler()
        if isinstance(state, NutsState) and not isinstance(self._sampler, NutsSampler):
            return NutsSampler(
                Nuts(self.options.steps_per_draw or 1, tuning=self.options.for_nuts),
                self.frozen_model,
                self.outline,
            )
        return self._sampler

    def step(self, state: Any, call: Call) -> Any:
        """Of one chain."""
        return self.sampler_for(state).step(state, call)

    def frozen_model(self) -> Model:
        return self.outline.freeze(self.model)

    def take_shapes(self, start: Latents | None, batch_axes: int) -> None:
        """A bare potential has no others."""
        if isinstance(self.model.__wrapped__, PotentialModel):
            shapes = {name: jnp.shape(x)[batch_axes:] for name, x in require_start(start).items()}
            self.model.__wrapped__.shapes = shapes

    @forwarding_interrupts()  # or a reader would take Ctrl-C in a callback for the model's error
    def read(self, call: Call, init_params: Latents | None = None) -> None:
        """Check the model and its data, and prepare for them."""
        previous = self._plan
        if previous is not None:
            # Parallel chains may still be running, and look up the plan. Their errors are theirs.
            with contextlib.suppress(jax.errors.JaxRuntimeError):
                jax.effects_barrier()
        self.model.mapped.forget()
        last, self._postprocessing = self._postprocessing, None  # in case this reading fails
        with outside_transformations():
            self.read_outline(call)
            traced = trace_model(self.model, self.outline, *call)
            processes = process_group(getattr(self.options, "distributed", False))
            if has_traced_data(traced):
                self._plan = self._plan_without_values(traced)
            else:
                self._prepare(self._problem(traced, call, init_params, processes))
            self.settings = self.current_plan().settings
            if self._plan is not previous:
                self._sampler = self._new_sampler(processes)
            self._postprocessing = self._postprocessing_fingerprint(call)
        if self._plan is not previous:
            forget_finished_steps()
        if self._plan is not previous or self._postprocessing != last:
            forget_steps_of(self)

    def read_outline(self, call: Call) -> None:
        with explaining_shapes(named_arrays(self.model, *call)):
            self.outline = outline_model(self.model, *call, self.is_raw)

    def init(
        self,
        rng_key: HostArray,
        num_warmup: int,
        init_params: Latents | None = None,
        model_args: tuple[Any, ...] = (),
        model_kwargs: dict[str, Any] | None = None,
    ) -> Any:
        call = model_args, model_kwargs or {}
        self.take_shapes(init_params, int(is_batch_of_keys(rng_key)))
        self.read(call, init_params)

        def start_chain(key: HostArray, start: Latents | None) -> Any:
            if start is None and self.init_strategy is not None:
                start = self._strategy_start(jax.random.fold_in(key, 0), call)
            if start is not None:
                self.outline.layout.check(start)
                start = {
                    name: jnp.asarray(start[name], float) for name in self.outline.layout.shapes
                }
            return self.sampler_for(None).start(key, start, num_warmup, call)

        start = jax.vmap(start_chain) if is_batch_of_keys(rng_key) else start_chain
        state = start(rng_key, init_params)
        forward_interrupts_while_alive(state)  # the driver holds it until the chain has ended
        note_start(self, state)
        return state

    def sample(self, state: Any, model_args: Any, model_kwargs: Any) -> Any:
        step = functools.partial(self.step, call=(model_args, model_kwargs or {}))
        return jax.vmap(step)(state) if is_batch_of_keys(state.rng_key) else step(state)

    def postprocess_fn(self, model_args: Any, model_kwargs: Any) -> Callable[[Latents], Latents]:
        """Always replays the model, since the host misses supports with only a latent upper end."""

        def constrained(z: Latents) -> Any:
            model, kwargs = self.frozen_model(), model_kwargs or {}
            if not self.is_raw:
                return constrain_fn(model, model_args, kwargs, z, True)
            sites = handlers.trace(handlers.substitute(model, data=z)).get_trace(
                *model_args, **kwargs
            )
            return z | {
                k: site["value"] for k, site in sites.items() if site["type"] == "deterministic"
            }

        return jax.jit(functools.partial(without_dead_code, constrained))

    def get_diagnostics_str(self, state: Any) -> str:
        return str(state.progress())

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_sampler": None}

    def _problem(
        self, traced: TracedModel, call: Call, init_params: Latents | None, processes: ProcessGroup
    ) -> Problem:
        def starts() -> Starts:
            given = init_params
            if given is None and self.init_strategy is not None:
                given = self._strategy_start(jax.random.key(0), call)
            return starts_of(self.model, self.outline, call, given)

        runtime = dataclasses.replace(RUNTIME, processes=processes)
        arguments, bind = named_arrays(self.model, *call), functools.partial(BoundModel, self.model)
        return Problem(traced, call, arguments, runtime, starts, bind, self._given)

    def _new_sampler(self, processes: ProcessGroup) -> Sampler:
        chain = self.current_plan().chain
        if isinstance(chain, Nuts):
            return NutsSampler(chain, self.frozen_model, self.outline)
        if isinstance(chain, NumPyChain):
            return self._block_sampler()
        return CompiledSampler(chain, self.outline.layout, self.statistics, processes)

    def _block_sampler(self) -> BlockSampler:
        return BlockSampler(self.current_plan, self.outline, self.statistics, self._given)

    def _postprocessing_fingerprint(self, call: Call) -> list[str]:
        """A plan's covers the density, but not the deterministic sites."""
        sites, text = draw_graph(self.outline, self.postprocess_fn(*call))
        nodes, engine = ancestors(sites.values()), JaxEngine()
        leaves = [
            x for x in nodes if x.op is Basic.CONSTANT and not isinstance(x.value, jax.core.Tracer)
        ]
        hidden = [array for node in nodes for array in engine.hidden_constants(node)]
        return [text, *map(digest, [*map(engine.constant, leaves), *hidden])]

    def _strategy_start(self, key: HostArray, call: Call) -> Latents:
        if self.is_raw:
            model = handlers.substitute(
                handlers.seed(self.model, key), substitute_fn=self.init_strategy
            )
            sites = handlers.trace(model).get_trace(*call[0], **call[1])
            return {name: sites[name]["value"] for name in self.outline.layout.shapes}
        (start, _, _), _ = find_valid_initial_params(
            key,
            self.frozen_model(),
            init_strategy=self.init_strategy,
            model_args=call[0],
            model_kwargs=call[1],
            prototype_params={k: jnp.zeros(x) for k, x in self.outline.layout.shapes.items()},
            validate_grad=False,
        )
        return dict(start)


def draw_graph(
    outline: Outline, postprocess: Callable[[Latents], Latents]
) -> tuple[dict[str, Node], str]:
    """The sites that `postprocess` gives, as a graph over the flat latents; and its text."""
    names: list[str] = []

    def sites(theta: HostArray) -> list[HostArray]:
        leaves = jax.tree.leaves_with_path(postprocess(outline.typed(outline.layout.split(theta))))
        names.extend(jax.tree_util.keystr(path, simple=True, separator=".") for path, _ in leaves)
        return [leaf for _, leaf in leaves]

    shape = (outline.layout.size,)
    nodes, text = trace_graph(sites, [(Node(Basic.LATENT, shape), np.zeros(shape))])
    return dict(zip(names, nodes, strict=True)), text
