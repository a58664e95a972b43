"""`MCMC(transforms=...)`: the driver maps each site's draws back through its transform's inverse.

It does not tell the kernel, which makes draws in the latents' supports. So the kernel finds the
transforms itself, and hands the draws over in the space that the driver expects.
"""

import inspect
import traceback
from collections.abc import Mapping
from typing import Any

import torch
from pyro.infer.mcmc.api import AbstractMCMC

from pyro_ext.tracing.supports import bijection

Latents = dict[str, torch.Tensor]
Transforms = Mapping[str, Any]  # by site, from its support to unconstrained space


def transforms_of_driver(kernel: Any) -> Transforms | None:
    """Of the driver whose `run` has led to this call, if one has."""
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        driver = frame.f_locals.get("self") if frame.f_code.co_name == "run" else None
        if isinstance(driver, AbstractMCMC) and driver.kernel is kernel:
            return driver.transforms or {}
    return None


def handed_over(latents: Latents, transforms: Transforms) -> Latents:
    free = {name: transforms[name](x) for name, x in latents.items() if name in transforms}
    for name, x in free.items():
        if x.isnan().any():
            raise ValueError(
                f"The transform of '{name}' does not cover that site's support. Each of "
                "`transforms` must map a support to unconstrained space: `biject_to(support).inv`."
            )
    return latents | free


def start_in_support(start: Latents, transforms: Transforms, is_raw: bool) -> Any:
    """An `init_strategy` that reads `initial_params` in the space of `transforms`."""

    def value(site: dict[str, Any]) -> torch.Tensor:
        name = site["name"]
        if name not in start:
            raise ValueError(f"The starting values lack the latent site '{name}'.")
        if name in transforms:
            return transforms[name].inv(start[name])
        return start[name] if is_raw else bijection(site["fn"].support)(start[name])

    return value
