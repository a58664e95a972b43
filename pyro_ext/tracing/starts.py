"""The starting points that only Pyro knows: the user's, and the prior's draws."""

import contextlib
import functools
from typing import Any

import numpy as np
import pyro
import torch
from pyro.poutine.messenger import Messenger
from pyro.poutine.util import site_is_subsample

from minibatch_mcmc.approximation.starts import PRIOR_DRAWS, Starts
from minibatch_mcmc.arrays import Array
from minibatch_mcmc.model.arguments import Call
from minibatch_mcmc.model.traced import TracedModel
from minibatch_mcmc.runtime.protocols import Runtime
from pyro_ext.tracing.full_model import Model
from pyro_ext.tracing.supports import bijection


class _AllDrawn(Exception):
    """Ends a run after its last latent, which saves computing the likelihood's parameters."""


class _FromPrior(Messenger):
    def __init__(self, traced: TracedModel, runtime: Runtime) -> None:
        super().__init__()
        self._shapes, self._runtime = traced.layout.shapes, runtime
        self.free: dict[str, torch.Tensor] = {}

    def _pyro_sample(self, site: dict[str, Any]) -> None:
        if site["is_observed"] or site_is_subsample(site):
            return
        transform = bijection(site["fn"].support)
        try:
            free = transform.inv(site["fn"].sample())
        except NotImplementedError:  # a flat prior
            free = self._runtime.arrays.place(
                4 * torch.rand(self._shapes[site["name"]]).numpy() - 2
            )
        self.free[site["name"]], site["value"], site["done"] = free, transform(free), True
        if len(self.free) == len(self._shapes):
            raise _AllDrawn


def starts_of(
    model: Model, call: Call, traced: TracedModel, runtime: Runtime, given: Array | None = None
) -> Starts:
    def draw() -> Array:
        prior = _FromPrior(traced, runtime)
        with contextlib.suppress(_AllDrawn), torch.no_grad(), pyro.validation_enabled(False):
            prior(model)(*call[0], **call[1])
        return traced.flatten(prior.free)

    @functools.cache
    def from_prior() -> Array:
        return runtime.random.seeded(lambda: np.array([draw() for _ in range(PRIOR_DRAWS)]))

    return Starts(np.empty((0, traced.layout.size)) if given is None else given[None], from_prior)
