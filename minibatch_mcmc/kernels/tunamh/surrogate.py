"""The stand-in for the posterior that proposals are drawn from, at no cost in rows."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from minibatch_mcmc.arrays import Array
from minibatch_mcmc.numerics.threads import in_parallel
from minibatch_mcmc.targets.predictors.prior import Prior
from minibatch_mcmc.targets.predictors.table import Expansion, RowTable, add_expansions

_NUMBERS, _FEWEST_POINTS = 2**16, 4  # in one call for the heavy rows, to stay in cache


class Points(NamedTuple):
    """Several points, along the first axis."""

    theta: Array
    coefficients: Array
    log_prior: Array
    log_surrogate: Array


class StandIn(Protocol):
    """What proposals and tests need of a surrogate."""

    @property
    def heavy_rows(self) -> int:
        """How many it reads at each point."""

    def at(self, thetas: Array) -> Points: ...

    def gradient(self, theta: Array) -> Array: ...


class HeavyRows:
    """Rows that a quadratic fits badly (rare categories, outliers), kept exact instead."""

    def __init__(self, table: RowTable) -> None:
        self.table = table.for_every_step()
        design, size = table.design, table.design.mixing.shape[1]
        self._slopes = np.ascontiguousarray(
            design.predict(design.tables(np.eye(size))).swapaxes(0, 1)
        )

    def log_likelihood(self, coefficients: Array) -> Array:
        return self._by_groups(lambda etas: self.table.terms(etas).sum(-1), coefficients)

    def gradient(self, coefficients: Array) -> Array:
        def of_group(etas: Array) -> Array:
            return (self.table.terms_and_slopes(etas)[1] @ self._slopes.mT).sum(0)

        return self._by_groups(of_group, coefficients)

    def _by_groups(self, work: Callable[[Array], Array], points: Array) -> Array:
        size = max(_NUMBERS // self._slopes[:, 0].size, _FEWEST_POINTS)
        starts = range(0, len(points), size)
        parts = in_parallel(lambda at: work(points[at : at + size] @ self._slopes), starts)
        return np.concatenate(list(parts))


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
        self._peak = expansion.value + sum(part.value for part in removed)
        _, self._gradient, self.information = add_expansions([expansion, *removed])

    @staticmethod
    def without_data(prior: Prior, centre: Array) -> Surrogate:
        return Surrogate(prior, centre, Expansion(0.0, 0 * centre, np.zeros((len(centre),) * 2)))

    def at(self, thetas: Array) -> Points:
        log_prior, coefficients, _ = self.prior.batch(thetas)
        return Points(thetas, coefficients, log_prior, log_prior + self._data_term(coefficients))

    def gradient(self, theta: Array) -> Array:
        return self.prior.at(theta, self._cotangents(self.prior.at(theta)[1][None])).gradient

    def energy(self, thetas: Array) -> tuple[Array, Array]:
        """With the constant that makes it the posterior's at the centre."""
        return self.prior.energy(
            lambda x: (self._peak + self._data_term(x), self._cotangents(x)), thetas
        )

    def _data_term(self, coefficients: Array) -> Array:
        shift = coefficients - self.centre
        quadratic = np.vecdot(shift, self._gradient - shift @ self.information / 2)
        return sum((rows.log_likelihood(coefficients) for rows in self._heavy), quadratic)

    def _cotangents(self, coefficients: Array) -> Array:
        linear = self._gradient - (coefficients - self.centre) @ self.information
        return sum((rows.gradient(coefficients) for rows in self._heavy), linear)
