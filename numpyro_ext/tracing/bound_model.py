"""Run a NumPyro model again, at many draws."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers
from numpyro.distributions import MaskedDistribution

from minibatch_mcmc.arrays import Array, HostArray
from minibatch_mcmc.graph.nodes import Node
from minibatch_mcmc.graph.operations import Basic
from minibatch_mcmc.model import bound
from minibatch_mcmc.model.arguments import Call, named_arrays
from minibatch_mcmc.model.validation import check_lookups, explaining_shapes
from numpyro_ext.runtime import RUNTIME
from numpyro_ext.tracing.engine import JaxEngine
from numpyro_ext.tracing.full_model import FullModel, Model
from numpyro_ext.tracing.jaxpr_graph import trace_graph
from numpyro_ext.tracing.model import outline_model, trace_model
from numpyro_ext.tracing.optimiser import optimiser


class BoundModel(bound.BoundModel):
    input_axis = -2
    optimiser = staticmethod(optimiser)

    def __init__(self, model: Model, call: Call, raw: bool = False) -> None:
        self._model = model if isinstance(model, FullModel) else FullModel(model)
        self.function, self.call, self.runtime = self._model.__wrapped__, call, RUNTIME
        with explaining_shapes(named_arrays(model, *call)):
            self._outline = outline_model(self._model, *call, raw)
        self.traced = trace_model(self._model, self._outline, *call)
        self.plates = self._outline.plates

    def given(self, values: Mapping[str, Array]) -> BoundModel:
        def conditioned(*args: Any, **kwargs: Any) -> Any:
            return handlers.condition(self.function, data=dict(values))(*args, **kwargs)

        return BoundModel(conditioned, self.call)

    def simulation(
        self,
        site: str,
        fixed: Mapping[str, Array],
        make_call: Callable[[list[HostArray]], Call],
        quantities: bound.Quantities,
        summary: Callable[..., tuple[HostArray, ...]],
    ) -> bound.Simulation:
        def at_draw(draw: Any, key: HostArray, columns: Any, y: HostArray) -> Any:
            key, other_key = jax.random.split(key)
            sites = self._sites({**fixed, **draw}, key, make_call(columns))
            distribution = sites[site]["fn"]
            while isinstance(distribution, MaskedDistribution):
                distribution = distribution.base_dist
            outcome = bound.Outcome(
                distribution,
                lambda count: distribution.sample(other_key, (count,)),
                sites.get(bound.MODEL_VARIANCE.format(site), {"value": jnp.zeros(())})["value"],
            )
            return quantities(outcome, y)

        @jax.jit
        def at_draws(draws: Any, columns: Any, y: HostArray, seed: HostArray) -> Any:
            keys = jax.random.split(jax.random.key(seed), len(jax.tree.leaves(draws)[0]))
            return summary(*jax.vmap(at_draw, (0, 0, None, None))(draws, keys, columns, y))

        return lambda *arguments: tuple(map(np.asarray, at_draws(*arguments)))

    def check_indices(self, site: str, draw: Mapping[str, Array], call: Call) -> None:
        """JAX would give a group that the training data lack the effect of the last group."""

        def parameters(*values: HostArray) -> list[HostArray]:
            sites = self._sites(dict(zip(draw, values, strict=True)), jax.random.key(0), call)
            return jax.tree.leaves(sites[site]["fn"])

        nodes, _ = trace_graph(
            parameters, [(Node(Basic.LATENT, x.shape), x) for x in draw.values()]
        )
        check_lookups(JaxEngine(), site, nodes)

    def _sites(self, latents: Mapping[str, HostArray], key: HostArray, call: Call) -> Any:
        model = handlers.substitute(self._model, data={**self._outline.fixed, **latents})
        return handlers.trace(handlers.seed(model, key)).get_trace(*call[0], **call[1])
