"""The values that each latent of a model traced raw can take."""

from functools import cached_property

import numpy as np

from minibatch_mcmc.arrays import Array
from minibatch_mcmc.model.traced import TracedModel
from minibatch_mcmc.model.validation import InvalidModel

MOST_STATES = 256


class Domains:
    """Integers or reals from `lowest` to `highest`, along the layout. `given` sites are left out."""

    def __init__(self, model: TracedModel, given: frozenset[str] = frozenset()) -> None:
        size = model.layout.size
        self.lowest, self.highest = np.zeros(size), np.zeros(size)
        self.is_discrete, self.is_free = np.zeros(size, bool), np.zeros(size, bool)
        for site in (s for s in model.sites if not s.observed and s.name not in given):
            ends = [site.parameters.get(name) for name in ("lowest", "highest")]
            values = [model.engine.constant(end) for end in ends if end and not end.varies]
            if len(values) < 2 or not all(np.isfinite(end).all() for end in values):
                raise InvalidModel(
                    f"The latent site '{site.name}' does not range over a fixed, bounded interval, "
                    "which PoissonGibbs needs. Truncate it, or give it to NUTS in `numpyro.infer.Gibbs`."
                )
            at = model.layout.slices[site.name]
            self.lowest[at], self.highest[at] = (
                np.broadcast_to(x, site.value.shape).ravel() for x in values
            )
            self.is_discrete[at], self.is_free[at] = site.is_discrete, True
            if site.is_discrete and self.states > MOST_STATES:
                raise InvalidModel(
                    f"The latent site '{site.name}' has more than {MOST_STATES} states."
                )

    @property
    def states(self) -> int:
        """The most that any discrete latent has."""
        return int((self.highest - self.lowest)[self.is_discrete].max(initial=0)) + 1

    @cached_property
    def counts(self) -> Array:
        """Each discrete latent's number of states, and 1 for the others."""
        return np.where(self.is_discrete, self.highest - self.lowest, 0).astype(np.int64) + 1

    def draw(self, rng: np.random.Generator) -> Array:
        values = rng.uniform(self.lowest, self.highest + self.is_discrete)
        return np.where(self.is_discrete, np.floor(values), values)

    def holds(self, values: Array) -> bool:
        slack = 1e-6 * np.maximum(np.abs(self.lowest), np.abs(self.highest))  # for float32
        is_inside = (self.lowest - slack <= values) & (values <= self.highest + slack)
        is_whole = ~self.is_discrete | (values == np.round(values))
        return bool((is_inside & is_whole)[self.is_free].all())

    def check(self, values: Array) -> None:
        if not self.holds(values):
            raise ValueError("A starting value is outside its latent's support.")
