"""Markov random fields."""

import numpy as np

from minibatch_mcmc.arrays import Array, HostArray
from minibatch_mcmc.model.couplings import Couplings
from minibatch_mcmc.zoo.primitives import OnHost


class _Field(OnHost):
    def _bits(self, name: str, logits: HostArray) -> HostArray:
        return self.host.sample(name, self.host.dist.Bernoulli(logits=logits).to_event(logits.ndim))


class Potts(_Field):
    """Each coupled pair adds its weight to the log density if it agrees. The site is `x`.

    It is called as `model(fields=0)`, with each site's log weight for each state.

    Args:
        couplings: The weight of each pair of sites, as `Couplings`.
        states: How many each site has.

    Example:
        $imports
        >>> model = $package.zoo.Potts($package.Couplings.all_pairs(30, 0.05), states=3)
        $field_sampled
        >>> tuple(mcmc.get_samples()["x"].shape)
        (400, 30)
    """

    def __init__(self, couplings: Couplings, states: int) -> None:
        self.couplings, self.states = couplings, states

    def __call__(self, fields: HostArray = 0.0) -> HostArray:
        """`fields` are each site's log weights, broadcast to (*shape, states)."""
        host = self.host
        logits = host.array(np.zeros((*self.couplings.shape, self.states))) + fields
        x = host.sample("x", host.dist.Categorical(logits=logits).to_event(logits.ndim - 1))
        host.pairwise("pairs", x, self.couplings, np.eye(self.states))
        return x


class Ising(_Field):
    """The log density is the sum of `weight * s * s'` and of `field * s`, with `s = 2 * x - 1`.

    It is called as `model(field=0)`. The site is `x`, which is 0 or 1.

    Args:
        couplings: The weight of each pair of sites, as `Couplings`.

    Example:
        $imports
        >>> model = $package.zoo.Ising($package.Couplings.all_pairs(30, 0.02))
        $field_sampled
        >>> tuple(mcmc.get_samples()["x"].shape)
        (400, 30)
    """

    def __init__(self, couplings: Couplings) -> None:
        self.couplings = couplings

    def __call__(self, field: HostArray = 0.0) -> HostArray:
        host = self.host
        x = self._bits("x", host.array(np.zeros(self.couplings.shape)) + 2 * field)
        host.pairwise("pairs", x, self.couplings, 2 * np.eye(2) - 1)
        return x


class RBM(_Field):
    """A restricted Boltzmann machine over the bits `visible` and `hidden`.

    The log density is `visible @ weights @ hidden`, plus each bit times its bias. It is called as
    `model()`.

    Args:
        weights: A matrix with a row for each visible bit, and a column for each hidden one.
        visible_bias: One number, or one for each visible bit.
        hidden_bias: The same for the hidden bits.

    Example:
        $imports
        >>> model = $package.zoo.RBM([[1.0, -1.0], [0.5, 0.5], [0.0, 2.0]])
        $field_sampled
        >>> tuple(mcmc.get_samples()["hidden"].shape)
        (400, 2)
    """

    def __init__(
        self, weights: Array, visible_bias: Array | float = 0.0, hidden_bias: Array | float = 0.0
    ) -> None:
        self.weights = np.asarray(weights, float)
        sides = zip(self.weights.shape, (visible_bias, hidden_bias), strict=True)
        self.biases = [np.zeros(length) + bias for length, bias in sides]

    def __call__(self) -> HostArray:
        host, names = self.host, ("visible", "hidden")
        visible, hidden = (
            self._bits(n, host.array(b)) for n, b in zip(names, self.biases, strict=True)
        )
        host.factor("pairs", visible @ host.array(self.weights) @ hidden)
        return visible
