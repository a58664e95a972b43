"""The starting points that only NumPyro knows: the user's, and the prior's draws."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers
from numpyro.distributions import biject_to
from numpyro.infer import init_to_sample

from minibatch_mcmc.approximation.starts import PRIOR_DRAWS, Starts
from minibatch_mcmc.arrays import Array, HostArray
from minibatch_mcmc.model.arguments import Call
from minibatch_mcmc.model.layout import Layout
from numpyro_ext.tracing.full_model import Model
from numpyro_ext.tracing.jaxpr_graph import without_dead_code
from numpyro_ext.tracing.model import RUN_ONCE, Outline


def starts_of(model: Model, outline: Outline, call: Call, given: Any = None) -> Starts:
    """`given` holds the user's values by site, for one chain or with a first axis of chains."""
    from_prior = functools.cache(functools.partial(_prior_draws, model, outline, call))
    return Starts(_as_rows(outline.layout, given), from_prior)


def _as_rows(layout: Layout, given: Any) -> Array:
    """Under `pmap` they have no values yet."""
    if given is None or any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(given)):
        return np.empty((0, layout.size))
    name = next(iter(layout.shapes))
    is_batch = name in given and np.ndim(given[name]) > len(layout.shapes[name])
    chains = (
        [jax.tree.map(lambda x, at=at: x[at], given) for at in range(len(given[name]))]
        if is_batch
        else [given]
    )
    for values in chains:
        layout.check(values)
    return np.array([layout.join(np, jax.device_get(values)) for values in chains], float)


def _prior_draws(model: Model, outline: Outline, call: Call) -> Array:
    def draw(key: HostArray) -> HostArray:
        seeded = handlers.seed(handlers.substitute(model, data=outline.fixed), key)
        drawn = handlers.substitute(seeded, substitute_fn=init_to_sample)
        sites = handlers.trace(drawn).get_trace(*call[0], **call[1])
        free = {
            k: biject_to(sites[k]["fn"].support).inv(sites[k]["value"])
            for k in outline.layout.shapes
        }
        return outline.layout.join(jnp, free)

    def draws(key: HostArray) -> HostArray:
        return jax.lax.map(
            functools.partial(without_dead_code, draw), jax.random.split(key, PRIOR_DRAWS)
        )

    return np.asarray(
        jax.jit(draws, compiler_options=RUN_ONCE)(jax.random.key(0, impl="unsafe_rbg")), float
    )
