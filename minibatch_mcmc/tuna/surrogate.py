"""The stand-in for the posterior that proposals are drawn from, at no cost in rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from minibatch_mcmc.arrays import Array
from minibatch_mcmc.likelihood.calculus import Jet
from minibatch_mcmc.likelihood.table import Expansion, RowTable, add_expansions
from minibatch_mcmc.tuna.prior import Prior


class Points(NamedTuple):
    """Several points, along the first axis."""

    theta: Array
    coefficients: Array
    log_prior: Array
    log_surrogate: Array


class HeavyRows:
    """Rows that a quadratic fits badly (rare categories, outliers), kept exact instead."""

    def __init__(self, table: RowTable) -> None:
        self.table = table
        design, size = table.design, table.design.mixing.shape[1]
        self._slopes = design.predict(design.tables(np.eye(size))).reshape(size, -1)
        self._axes = np.eye(design.predictors)[..., None]

    def log_likelihood(self, coefficients: Array) -> Array:
        etas = (coefficients @ self._slopes).reshape(len(coefficients), -1, len(self.table))
        return np.asarray(self.table.terms(list(etas.swapaxes(0, 1))).sum(-1))

    def gradient(self, coefficients: Array) -> Array:
        etas = (coefficients @ self._slopes).reshape(-1, len(self.table))
        jet = self.table.terms(
            [Jet(eta, (axis,)) for eta, axis in zip(etas, self._axes, strict=True)]
        )
        return np.asarray(self._slopes @ jet.slopes[0].ravel())


class Surrogate:
    """The exact prior, times the exact heavy rows, times a quadratic for the other rows."""

    def __init__(
        self, prior: Prior, centre: Array, expansion: Expansion, heavy: Sequence[RowTable] = ()
    ) -> None:
        self.prior, self.centre = prior, centre
        self._heavy = [HeavyRows(table) for table in heavy if len(table)]
        self.heavy_rows = sum(map(len, heavy))
        exact = (rows.table.expand(centre) for rows in self._heavy)
        removed = [Expansion(-e.value, -e.gradient, -e.information) for e in exact]
        _, self._gradient, self._information = add_expansions([expansion, *removed])

    @staticmethod
    def without_data(prior: Prior, centre: Array) -> "Surrogate":
        return Surrogate(prior, centre, Expansion(0.0, 0 * centre, np.zeros((len(centre),) * 2)))

    def at(self, thetas: Array) -> Points:
        log_prior, coefficients, _ = self.prior.batch(thetas)
        shift = coefficients - self.centre
        log_density = log_prior + np.vecdot(shift, self._gradient - shift @ self._information / 2)
        for rows in self._heavy:
            log_density += rows.log_likelihood(coefficients)
        return Points(thetas, coefficients, log_prior, log_density)

    def gradient(self, theta: Array) -> Array:
        coefficients = self.prior.at(theta)[1]
        pull = self._gradient - self._information @ (coefficients - self.centre)
        for rows in self._heavy:
            pull += rows.gradient(coefficients)
        return self.prior.at(theta, pull).gradient
