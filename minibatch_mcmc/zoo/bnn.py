"""Bayesian neural networks."""

import functools
import math
from collections.abc import Sequence
from typing import Any

from minibatch_mcmc.arrays import HostArray, Shape
from minibatch_mcmc.kernels.options import check_choice, check_number
from minibatch_mcmc.zoo.networks import MLP, ResNet
from minibatch_mcmc.zoo.primitives import Network, Primitives
from minibatch_mcmc.zoo.regression import Regression
from minibatch_mcmc.zoo.units import Standardise

_DEGREES = 4.0  # of freedom of the Student-t prior


class Weights:
    """A network under a prior. A weight's standard deviation is `scale * sqrt(2 / fan_in)`."""

    def __init__(
        self,
        host: Primitives,
        hidden: Sequence[int],
        activation: str,
        network: Any,
        last_layer: bool,
        prior: str,
        scale: float,
    ) -> None:
        check_choice("prior", prior, ("normal", "laplace", "student-t", "learned"))
        check_number("prior_scale", scale)
        self._host, self._prior, self._scale = host, prior, scale
        self.is_own = network is not None and not isinstance(network, ResNet)
        if last_layer and not self.is_own:
            raise ValueError("`last_layer=True` needs a trained `network` of your own.")
        self._network: Network = (
            host.adopt(network, last_layer)
            if self.is_own
            else network or MLP(host, hidden, activation)
        )

    def __call__(self, X: HostArray, outputs: int) -> HostArray:
        result = self._network(X, functools.partial(self._draw, X), outputs)
        return result[:, None] if result.ndim == 1 else result

    def _draw(self, X: HostArray, name: str, shape: Shape, fan_in: int) -> HostArray:
        host, dist = self._host, self._host.dist
        number = functools.partial(host.array, like=X)
        deviation, factor = self._scale * (math.sqrt(2 / fan_in) if fan_in else 1.0), None
        if self._prior == "learned" and fan_in:
            # As a factor and not as the prior's scale, whose joint density would have no maximum.
            factor = host.sample(f"{name}_scale", dist.LogNormal(number(0.0), number(1.0)))
        if self._prior == "laplace":
            prior = dist.Laplace(number(0.0), number(deviation / math.sqrt(2)))
        elif self._prior == "student-t":
            spread = deviation * math.sqrt(1 - 2 / _DEGREES)
            prior = dist.StudentT(number(_DEGREES), number(0.0), number(spread))
        else:
            prior = dist.Normal(number(0.0), number(deviation))
        value = host.sample(name, prior.expand(shape).to_event(len(shape)))
        return value if factor is None else factor * value


class BNN(Regression):
    """A Bayesian neural network: an MLP, a `ResNet`, or a `network` of your own.

    $called_as

    Args:
        likelihood: "normal", "heteroscedastic" (noise that depends on the input), "bernoulli",
            "categorical" or "poisson".
        classes: How many, for the categorical likelihood. By default it is the largest label plus 1.
        $network_arguments
        $unit_arguments

    Example:
        $curve
        >>> kernel = $package.SGHMC($package.zoo.BNN(hidden=(16,)))
        $curve_fitted
    """

    def __init__(
        self,
        hidden: Sequence[int] = (50,),
        likelihood: str = "normal",
        *,
        network: Any = None,
        last_layer: bool = False,
        activation: str = "relu",
        prior: str = "learned",
        prior_scale: float = 1.0,
        noise: Any = None,
        classes: int | None = None,
        standardise: Standardise = True,
    ) -> None:
        super().__init__(likelihood, noise, standardise, classes)
        options = hidden, activation, network, last_layer, prior, prior_scale
        self._weights = Weights(self.host, *options)

    def __call__(self, X: HostArray, y: HostArray = None) -> HostArray:
        X, y = self._data(X, y)
        is_own, is_classes = self._weights.is_own, self.likelihood == "categorical"
        units, outputs = self._target_units(X, y), 0 if is_own and is_classes else self._outputs(y)
        f = self._weights(X if is_own else self._input_units(X).standard(X), outputs)
        if f.ndim != 2 or (f.shape[1] < 2 if is_classes else f.shape[1] != outputs):
            raise ValueError(
                f"The {self.likelihood} likelihood needs {'2 or more' if is_classes else outputs} "
                f"outputs for each row, but the network's result has shape {tuple(f.shape)}."
            )
        return self._observe(f[:, 0] if f.shape[1] == 1 else f, y, units)
