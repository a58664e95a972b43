"""A model with its data, and what the core needs of a host to run it again."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from minibatch_mcmc.arrays import Array, HostArray
from minibatch_mcmc.graph.nodes import ancestors
from minibatch_mcmc.model.arguments import Call, signature_of
from minibatch_mcmc.model.traced import Site, TracedModel
from minibatch_mcmc.runtime.protocols import Key, Runtime

MODEL_VARIANCE = "{}_model_variance"  # names the part of a site's variance that is not noise
_COMPARED_ROWS = 1000  # enough to tell one argument from another


class Outcome(NamedTuple):
    """Of a site, in one run of the model."""

    distribution: Any  # less any mask
    sample: Callable[[int], HostArray]  # that many values, along a new first axis
    model_variance: HostArray  # the part of its variance that the model says is not noise


Quantities = Callable[[Outcome, HostArray], tuple[HostArray, ...]]
# (latents by site with a first axis of draws, the arrays that are split by rows, y, a seed)
Simulation = Callable[[Mapping[str, Array], list[HostArray], HostArray, int], tuple[Array, ...]]
Gradient = Callable[[HostArray, Key], HostArray]
# (start, seed) -> the guide's centre and standard deviations
Optimiser = Callable[[HostArray, int], tuple[HostArray, HostArray]]


class BoundModel(ABC):
    """A user's model, traced on its training data."""

    function: Callable[..., Any]  # as the user wrote it
    call: Call
    traced: TracedModel
    runtime: Runtime
    plates: dict[str, list[str]]  # of each site that has a plate for every batch axis
    input_axis: int  # of a layer's weight, by the host's custom

    @abstractmethod
    def simulation(
        self,
        site: str,
        fixed: Mapping[str, Array],
        make_call: Callable[[list[HostArray]], Call],
        quantities: Quantities,
        summary: Callable[..., tuple[HostArray, ...]],
    ) -> Simulation:
        """`summary` of the `quantities` at many draws. Latents not given come from their priors."""

    @abstractmethod
    def optimiser(self, gradient: Gradient, steps: int, rate: float, spread: float) -> Optimiser:
        """The host's SVI, by Adam with a cosine decay of `rate`, for an energy with this gradient.

        Its guide is normal and starts with this `spread`, or is a point if that is 0.
        """

    @abstractmethod
    def given(self, values: Mapping[str, Array]) -> BoundModel:
        """With these latents fixed."""

    def argument(self, array: Any) -> Any:
        """A user's new array, as the model takes it."""
        return array

    def check_indices(self, site: str, draw: Mapping[str, Array], call: Call) -> None:  # noqa: B027
        """For a host that does not refuse an index out of range by itself."""

    def observed(self, name: str | None = None) -> Site:
        sites = {s.name: s for s in self.traced.sites if s.observed and s.value.size}
        if name is None and len(sites) == 1:
            return next(iter(sites.values()))
        if name not in sites:
            raise ValueError(
                f"`site` must name one of the observed sites, which are {list(sites)}."
            )
        return sites[name]

    def argument_of(self, site: Site) -> inspect.Parameter | None:
        """The model's parameter that holds the site's values."""
        engine, signature = self.traced.engine, signature_of(self.function)
        if site.name in signature.parameters:
            return signature.parameters[site.name]
        leaves = [node.value for node in ancestors([site.value]) if node.shape == site.value.shape]
        for name, value in signature.bind(*self.call[0], **self.call[1]).arguments.items():
            if leaves and tuple(getattr(value, "shape", ())) == site.value.shape:
                given, read = (engine.to_numpy(x)[:_COMPARED_ROWS] for x in (value, leaves[0]))
                if read.ndim and np.allclose(given, read, equal_nan=True):
                    return signature.parameters[name]
        return None
