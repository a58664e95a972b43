"""The part of the driver's contract that all our kernels share."""

import functools
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import jax
import jax.numpy as jnp
from numpyro import handlers
from numpyro.infer.mcmc import MCMCKernel
from numpyro.infer.util import constrain_fn, find_valid_initial_params

from minibatch_mcmc.arrays import HostArray
from minibatch_mcmc.calls import Call, named_arrays
from minibatch_mcmc.validation import check_model, explaining_shapes, require_start
from numpyro_ext.full_model import FullModel, Model, PotentialModel
from numpyro_ext.host_internals import InitialisesEveryRun, outside_transformations
from numpyro_ext.jaxpr_graph import without_dead_code
from numpyro_ext.state import DEFAULT_FIELDS, is_batch_of_keys
from numpyro_ext.tracing import Outline, outline_model

Latents = dict[str, HostArray]


_Plan = TypeVar("_Plan")


class Kernel(InitialisesEveryRun, MCMCKernel, Generic[_Plan]):
    """A subclass prepares for the data once, then starts and steps a single chain."""

    sample_field = "z"
    default_fields: tuple[str, ...] = DEFAULT_FIELDS
    is_raw = False  # whether latents are sampled as they are, with no transform
    options: Any  # a dataclass
    outline: Outline
    settings: dict[str, Any]  # of the last run, for `to_arviz`

    def __init__(
        self,
        model: Model | None,
        init_strategy: Callable[..., Any] | None,
        potential_fn: Callable[[Latents], HostArray] | None = None,
    ) -> None:
        check_model(model, potential_fn)
        self.model = FullModel(model or PotentialModel(potential_fn))
        self.init_strategy = init_strategy
        self._plan: _Plan | None = None

    def prepare(self, call: Call, arguments: dict[str, HostArray]) -> None:
        raise NotImplementedError

    def start(self, key: HostArray, start: Latents | None, num_warmup: int, call: Call) -> Any:
        raise NotImplementedError

    def step(self, state: Any, call: Call) -> Any:
        raise NotImplementedError

    def frozen_model(self) -> Model:
        return self.outline.freeze(self.model)

    def take_shapes(self, start: Latents | None, batch_axes: int) -> None:
        """A bare potential has no others."""
        if isinstance(self.model.__wrapped__, PotentialModel):
            shapes = {name: jnp.shape(x)[batch_axes:] for name, x in require_start(start).items()}
            self.model.__wrapped__.shapes = shapes

    def read(self, call: Call) -> None:
        """Check the model and its data, and prepare for them."""
        arguments = named_arrays(self.model, *call)
        self.model.mapped.forget()
        with outside_transformations():
            with explaining_shapes(arguments):
                self.outline = outline_model(self.model, *call, self.is_raw)
            self.prepare(call, arguments)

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
        self.read(call)

        def start_chain(key: HostArray, start: Latents | None) -> Any:
            if start is None and self.init_strategy is not None:
                start = self._strategy_start(jax.random.fold_in(key, 0), call)
            if start is not None:
                self.outline.layout.check(start)
                start = {
                    name: jnp.asarray(start[name], float) for name in self.outline.layout.shapes
                }
            return self.start(key, start, num_warmup, call)

        return (jax.vmap(start_chain) if is_batch_of_keys(rng_key) else start_chain)(
            rng_key, init_params
        )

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
        """A plan holds compiled code and a copy of the data. The next run makes the same one."""
        return {**vars(self), "_plan": None, "_starter": None}

    def _current_plan(self) -> _Plan:
        assert self._plan is not None, "`init` must be called before `sample`."
        return self._plan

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
            validate_grad=False,
        )
        return dict(start)
