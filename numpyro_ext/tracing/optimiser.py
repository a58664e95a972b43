"""NumPyro's SVI, for an energy that is known by its estimated gradient."""

import jax
import jax.numpy as jnp
import numpyro
from numpyro.infer import SVI, Trace_ELBO, autoguide, init_to_value

from minibatch_mcmc.arrays import HostArray
from minibatch_mcmc.model.bound import Gradient, Optimiser
from numpyro_ext.runtime.random import key_from
from numpyro_ext.tracing.full_model import PotentialModel


def optimiser(gradient: Gradient, steps: int, rate: float, spread: float) -> Optimiser:
    def tangent(latents: dict[str, HostArray]) -> HostArray:
        key = numpyro.prng_key()
        key = key_from(jax.random.key(0) if key is None else key)
        return gradient(jax.lax.stop_gradient(latents["x"]), key) @ latents["x"]

    @jax.jit
    def optimise(start: HostArray, seed: int) -> tuple[HostArray, HostArray]:
        model, at_start = PotentialModel(tangent), init_to_value(values={"x": start})
        model.shapes = {"x": start.shape}
        if spread:
            guide = autoguide.AutoNormal(model, init_loc_fn=at_start, init_scale=spread)
        else:
            guide = autoguide.AutoDelta(model, init_loc_fn=at_start)
        adam = numpyro.optim.Adam(lambda step: rate * jnp.cos(jnp.pi / 2 * step / steps) ** 2)
        svi = SVI(model, guide, adam, Trace_ELBO())
        first = svi.init(jax.random.key(seed))
        fitted = svi.get_params(jax.lax.fori_loop(0, steps, lambda _, x: svi.update(x)[0], first))
        return fitted["x_auto_loc"], fitted.get("x_auto_scale", 0.0)

    return optimise
