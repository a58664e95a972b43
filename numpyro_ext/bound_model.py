"""Run a NumPyro model again, at many draws."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import checkify
from numpyro import handlers
from numpyro.distributions import MaskedDistribution

from minibatch_mcmc import fit
from minibatch_mcmc.arrays import Array, HostArray
from minibatch_mcmc.calls import Call, named_arrays
from minibatch_mcmc.validation import explaining_shapes
from numpyro_ext.full_model import FullModel, Model
from numpyro_ext.optimiser import optimiser
from numpyro_ext.runtime import JaxRuntime
from numpyro_ext.tracing import outline_model, trace_model


class BoundModel(fit.BoundModel):
    input_axis = -2
    optimiser = staticmethod(optimiser)

    def __init__(self, model: Model, call: Call, raw: bool = False) -> None:
        self._model = model if isinstance(model, FullModel) else FullModel(model)
        self.function, self.call, self.runtime = self._model.__wrapped__, call, JaxRuntime()
        with explaining_shapes(named_arrays(model, *call)):
            self._outline = outline_model(self._model, *call, raw)
        self.traced = trace_model(self._model, self._outline, *call)
        self.plates = self._outline.plates

    def given(self, values: Mapping[str, Array]) -> "BoundModel":
        def conditioned(*args: Any, **kwargs: Any) -> Any:
            return handlers.condition(self.function, data=dict(values))(*args, **kwargs)

        return BoundModel(conditioned, self.call)

    def simulation(
        self,
        site: str,
        fixed: Mapping[str, Array],
        make_call: Callable[[list[HostArray]], Call],
        quantities: fit.Quantities,
        summary: Callable[..., tuple[HostArray, ...]],
    ) -> fit.Simulation:
        def at_draw(draw: Any, key: HostArray, columns: Any, y: HostArray) -> Any:
            (args, kwargs), (key, other_key) = make_call(columns), jax.random.split(key)
            model = handlers.substitute(self._model, data={**self._outline.fixed, **fixed, **draw})
            sites = handlers.trace(handlers.seed(model, key)).get_trace(*args, **kwargs)
            distribution = sites[site]["fn"]
            while isinstance(distribution, MaskedDistribution):
                distribution = distribution.base_dist
            outcome = fit.Outcome(
                distribution,
                lambda count: distribution.sample(other_key, (count,)),
                sites.get(fit.MODEL_VARIANCE.format(site), {"value": jnp.zeros(())})["value"],
            )
            return quantities(outcome, y)

        # JAX would give a group that the training data lack the effect of the last group.
        checked = jax.vmap(checkify.checkify(at_draw, checkify.index_checks), (0, 0, None, None))

        @jax.jit
        def at_draws(draws: Any, columns: Any, y: HostArray, seed: HostArray) -> Any:
            keys = jax.random.split(jax.random.key(seed), len(jax.tree.leaves(draws)[0]))
            errors, values = checked(draws, keys, columns, y)
            return jax.tree.map(lambda x: x[0], errors), summary(*values)

        def simulate(*arguments: Any) -> tuple[Array, ...]:
            error, results = at_draws(*arguments)
            if cause := error.get():
                raise ValueError(f"The new data name a group or entry that the draws lack: {cause}")
            return tuple(map(np.asarray, results))

        return simulate
