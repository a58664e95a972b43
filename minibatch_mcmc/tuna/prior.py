"""The part of the model that the host computes at every step."""

import numpy as np

from minibatch_mcmc.arrays import Array, HostArray
from minibatch_mcmc.graph.engine import HostFunction
from minibatch_mcmc.model import Site, TracedModel

BATCH = 256


class Prior:
    """The log density of everything but the data rows, and the coefficients that the rows see."""

    def __init__(self, model: TracedModel, sites: list[Site], coefficients: HostFunction) -> None:
        engine, log_density = model.engine, model.log_density(sites)

        def both(theta: HostArray) -> tuple[HostArray, HostArray]:
            return log_density(theta), coefficients(theta)

        def gradient(theta: HostArray, pull: HostArray) -> tuple[HostArray]:
            def tilted(theta: HostArray) -> HostArray:
                return log_density(theta) + engine.xp.sum(pull * coefficients(theta))

            return (engine.grad(tilted)(theta),)

        self.size = model.layout.size
        origin = np.zeros(self.size)
        self.at = engine.compile(both, origin)
        self._batch = engine.compile(engine.vmap(both), np.zeros((BATCH, self.size)))
        self._gradient = engine.compile(gradient, origin, np.zeros_like(self.at(origin)[1]))

    def batch(self, thetas: Array) -> tuple[Array, Array]:
        """Log densities and coefficients at any number of points."""
        if len(thetas) <= 2:
            log_densities, coefficients = zip(*map(self.at, thetas), strict=True)
            return np.array(log_densities), np.array(coefficients)
        padded = np.resize(thetas, (-(-len(thetas) // BATCH), BATCH, self.size))
        log_densities, coefficients = zip(*map(self._batch, padded), strict=True)
        count = len(thetas)
        return np.concatenate(log_densities)[:count], np.concatenate(coefficients)[:count]

    def gradient(self, theta: Array, pull: Array) -> Array:
        """The gradient of `log density + pull @ coefficients`."""
        return self._gradient(theta, pull)[0]
