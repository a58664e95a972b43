"""The part of the model that the host computes at every step."""

import functools
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from minibatch_mcmc.arrays import Array, HostArray, HostFunction
from minibatch_mcmc.model.traced import Site, TracedModel

BATCH = 256  # points in a compiled call, whose overhead is then small
_SPAN, _RELATIVE_SPAN = 1e-4, 1e-7  # of a central difference, which in float64 keeps eight digits


class Values(NamedTuple):
    log_density: Array
    coefficients: Array
    gradient: Array  # of `log_density + cotangent @ coefficients`


class Prior:
    """The log density of everything but the data rows, and the coefficients that the rows see."""

    def __init__(self, model: TracedModel, sites: list[Site], coefficients: HostFunction) -> None:
        engine, log_density, xp = model.engine, model.log_density(sites), model.engine.xp
        both = engine.vmap(lambda theta: (log_density(theta), coefficients(theta)))

        def values(thetas: HostArray, cotangent: HostArray) -> tuple[HostArray, ...]:
            def tilted(thetas: HostArray) -> tuple[HostArray, HostArray]:
                result = both(thetas)
                return xp.sum(result[0]) + xp.sum(cotangent * result[1]), result

            gradient, result = engine.grad(tilted)(thetas)
            return *result, gradient

        self.size, self.coefficients = model.layout.size, coefficients
        self._compiled = functools.cache(
            lambda count: engine.compile(
                values, np.zeros((count, self.size)), np.zeros((count, len(self._no_cotangent)))
            )
        )
        self._no_cotangent = np.zeros(engine.shape_of(coefficients, self.size))

    def batch(self, thetas: Array, cotangent: Array | None = None, padded: bool = True) -> Values:
        """At any number of points, with one `cotangent` or one for each. Unless `padded`, that very
        number gets compiled code.
        """
        count, cotangents = len(thetas), np.empty((len(thetas), len(self._no_cotangent)))
        cotangents[:] = self._no_cotangent if cotangent is None else cotangent
        size = count if not padded else 2 if count <= 2 else BATCH
        if size == count:
            return Values(*self._compiled(size)(thetas, cotangents))
        parts = (np.resize(x, (-(-count // size), size, x.shape[1])) for x in (thetas, cotangents))
        results = zip(*map(self._compiled(size), *parts, strict=True), strict=True)
        return Values(*(np.concatenate(result)[:count] for result in results))

    def energy(
        self, log_likelihood: Callable[[Array], tuple[Array, Array]], thetas: Array
    ) -> tuple[Array, Array]:
        """And its gradient, given a log likelihood and its gradient in the coefficients."""
        log_prior, coefficients, _ = self.batch(thetas)
        values, cotangents = log_likelihood(coefficients)
        return -log_prior - values, -self.batch(thetas, cotangents).gradient

    def at(self, theta: Array, cotangent: Array | None = None) -> Values:
        return Values(*(values[0] for values in self.batch(np.array([theta, theta]), cotangent)))

    def slopes(self, theta: Array, cotangent: Array | None, axes: Iterable[int]) -> Values:
        """Derivatives along `axes`, as columns. Differences need no more code compiled."""
        shifts = np.diag(_SPAN + _RELATIVE_SPAN * np.abs(theta))[list(axes)]
        values = self.batch(np.concatenate([theta + shifts, theta - shifts]), cotangent)
        return Values(*(np.subtract(*np.split(x, 2)).T / (2 * shifts.sum(1)) for x in values))
