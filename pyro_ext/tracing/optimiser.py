"""Pyro's SVI, for an energy that is known by its estimated gradient."""

import pyro
import torch
from pyro.infer import SVI, Trace_ELBO, autoguide

from minibatch_mcmc.arrays import HostArray
from minibatch_mcmc.model.bound import Gradient, Optimiser
from pyro_ext.tracing.full_model import PotentialModel


def optimiser(gradient: Gradient, steps: int, rate: float, spread: float) -> Optimiser:
    def tangent(latents: dict[str, HostArray]) -> HostArray:
        with torch.no_grad():
            slope = gradient(latents["x"].detach(), None)
        return slope @ latents["x"]

    def optimise(start: HostArray, seed: int) -> tuple[HostArray, HostArray]:
        model, at_start = (
            PotentialModel(tangent),
            autoguide.init_to_value(values={"x": start.clone()}),
        )
        model.start = {"x": start}
        if spread:
            guide = autoguide.AutoNormal(model, init_loc_fn=at_start, init_scale=spread)
        else:
            guide = autoguide.AutoDelta(model, init_loc_fn=at_start)
        adam = pyro.optim.CosineAnnealingLR(
            {"optimizer": torch.optim.Adam, "optim_args": {"lr": rate}, "T_max": steps}
        )
        with pyro.get_param_store().scope(), pyro.validation_enabled(False):
            svi = SVI(model, guide, adam, Trace_ELBO())
            for _ in range(steps):
                svi.step()
                adam.step()
            return guide.median()["x"].detach(), guide.scales.x.detach() if spread else 0.0

    return optimise
