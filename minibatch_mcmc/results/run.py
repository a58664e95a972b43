"""A finished run, described in the same way for both hosts."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from minibatch_mcmc.approximation.starts import Starts
from minibatch_mcmc.arrays import Array
from minibatch_mcmc.model.bound import BoundModel
from minibatch_mcmc.model.traced import TracedModel
from minibatch_mcmc.results.fit import Fit
from minibatch_mcmc.targets.rows.passes import Passes
from minibatch_mcmc.targets.rows.target import Target


@dataclass(frozen=True)
class Run:
    """Draws and statistics have the leading axes (chain, draw)."""

    posterior: dict[str, Array]
    statistics: dict[str, Array]
    settings: dict[str, Any]
    bound: BoundModel
    starts: Starts  # for a search for modes
    # The draws as the kernel made them, of the sites that the driver then transformed.
    untransformed: dict[str, Array] = field(default_factory=dict)

    @property
    def model(self) -> TracedModel:
        return self.bound.traced

    @property
    def fit(self) -> Fit:
        count = math.prod(self.shape)
        draws = {name: x.reshape(count, *x.shape[2:]) for name, x in self.posterior.items()}
        return Fit(self.bound, draws)

    @property
    def shape(self) -> tuple[int, int]:
        chains, draws = next(iter(self.posterior.values())).shape[:2]
        return chains, draws

    @property
    def has_all_rows(self) -> bool:
        return not self.model.stream and self.settings.get("shards", 1) == 1

    @property
    def latents(self) -> list[str]:
        """Those whose draws were kept."""
        return [name for name in self.model.layout.shapes if name in self.posterior]

    @property
    def has_all_latents(self) -> bool:
        return len(self.latents) == len(self.model.layout.shapes)

    @cached_property
    def passes(self) -> Passes:
        if not self.has_all_rows:
            raise ValueError("This needs all the rows, but the run read a loader or a shard.")
        return Passes(Target(self.model, self.bound.runtime))

    def thetas(self, places: Iterable[tuple[int, ...]]) -> Array:
        """The unconstrained latents of the draws at these (chain, draw) places."""
        made = self.posterior | self.untransformed
        draws = ({name: values[at] for name, values in made.items()} for at in places)
        return np.array([self.model.unconstrain(draw) for draw in draws])


def check_is_ours(kernel: Any, base: type) -> None:
    if not isinstance(kernel, base):
        raise TypeError(f"{type(kernel).__name__} is not one of our kernels.")


def check_has_run(has_run: bool) -> None:
    if not has_run:
        raise ValueError("There are no draws yet: call `mcmc.run` first.")
