"""Poisson-Gibbs's options, the same in both hosts."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from minibatch_mcmc.arrays import Array
from minibatch_mcmc.graph.addends import addends
from minibatch_mcmc.kernels.options import check_count, check_number
from minibatch_mcmc.model.arguments import Call
from minibatch_mcmc.model.traced import TracedModel

Bounds = dict[str, tuple[Array, Array]]  # by site, the least and the greatest value of each term
GivenBounds = Mapping[str, Any] | Callable[..., Mapping[str, Any]]


@dataclass(frozen=True)
class GibbsOptions:
    minibatch_rate: float | None = None
    bounds: GivenBounds | None = None
    steps_per_draw: int = 1

    def __post_init__(self) -> None:
        check_number("minibatch_rate", self.minibatch_rate, most=1e8)
        check_count("steps_per_draw", self.steps_per_draw)


def user_bounds(model: TracedModel, options: GibbsOptions, call: Call) -> Bounds:
    given = options.bounds(*call[0], **call[1]) if callable(options.bounds) else options.bounds
    terms = {site.name: addends(model.engine, site.log_prob) for site in model.sites if given}
    result = {}
    for name, pair in (given or {}).items():
        if len(terms.get(name, ())) != 1:
            raise ValueError(
                f"`bounds` names '{name}', which is not a site with one array of terms."
            )
        shape = terms[name][0][1].shape
        low, high = (
            np.broadcast_to(model.engine.to_numpy(x), shape).ravel().astype(float) for x in pair
        )
        if not (low <= high).all():
            raise ValueError(
                f"In `bounds['{name}']`, term {np.argmin(low <= high)} has no low <= high."
            )
        result[name] = low, high
    return result
