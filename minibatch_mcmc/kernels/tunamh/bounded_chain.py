"""Bound the rows around a posterior's shape, and make chains that read them."""

import math

import numpy as np

from minibatch_mcmc.approximation.mixture import Mixture
from minibatch_mcmc.arrays import Array
from minibatch_mcmc.errors import CannotMinibatch
from minibatch_mcmc.kernels.tunamh.acceptance import AcceptanceTest
from minibatch_mcmc.kernels.tunamh.chain import TunaChain
from minibatch_mcmc.kernels.tunamh.derived_rows import RemainderRows
from minibatch_mcmc.kernels.tunamh.local import LocalMove
from minibatch_mcmc.kernels.tunamh.pilot import Shape
from minibatch_mcmc.kernels.tunamh.region import Region
from minibatch_mcmc.kernels.tunamh.surrogate import Surrogate
from minibatch_mcmc.targets.predictors.linear import LinearLikelihood
from minibatch_mcmc.targets.predictors.prior import Prior
from minibatch_mcmc.targets.predictors.table import add_expansions

COLLAPSED_GRADIENTS = 8  # a typical trajectory's on a hierarchy, which a collapsed move replaces
_LONGEST_STEP = 1.3  # times the pilot's, which never met the rows' remainders
_MOST_HEAVY_SLOPES = 2**24  # numbers in the dense matrix of the heavy rows' predictors
_MIXTURE_DRAWS = 1024  # enough to reach a tail that has 0.4% of the mass
# A row with this bound may be a nat off its quadratic at seven standard deviations. A likelihood
# flattens only through such rows, so keeping them exact leaves no tail out of the surrogate.
_UNRULY = 0.02
# The cost of a row that is read in order, over that of one which is drawn at random.
_ONE_AT_A_TIME, _IN_A_BLOCK = 0.5, 0.125  # for one point, and for each of many


class ChainBuilder:
    def __init__(
        self, prior: Prior, likelihood: LinearLikelihood, shape: Shape, chi: float
    ) -> None:
        self._prior, self._likelihood, self._shape, self._chi = prior, likelihood, shape, chi
        self._mixture: Mixture | None = None
        _, centre, self._expansion = shape.fit
        if any(table.formula.has_kinks for table in likelihood.tables):
            # The remainders are of each row's own expansion, and not of the fit's smoothed one.
            self._expansion = add_expansions(table.expand(centre) for table in likelihood.tables)
        self._bound(shape.fit.expansion.information, shape.draws)

    def cover(self, mixture: Mixture, rng: np.random.Generator) -> None:
        """Stretch the region along the directions that only heavy rows see, over all the mixture."""
        heavy, information = self._heavy(_ONE_AT_A_TIME), self.surrogate().information
        self._mixture = mixture
        self._bound(information, mixture.sample(rng, _MIXTURE_DRAWS))
        for bounds, rows in zip(self._bounds, heavy, strict=True):
            bounds[rows] = np.inf

    def surrogate(self, heavy: list[Array] | None = None) -> Surrogate:
        """With these rows of each table exact."""
        tables, heavy = self._likelihood.tables, heavy or self._heavy(_ONE_AT_A_TIME)
        centre, count = self._shape.fit.centre, sum(map(len, heavy))
        if not self._fits(heavy):
            raise CannotMinibatch(f"{count:,} rows are too far from quadratic to be left unread")
        exact = [table.take(rows) for table, rows in zip(tables, heavy, strict=True)]
        return Surrogate(self._prior, centre, self._expansion, exact)

    def chain(self, moves: LocalMove, local_steps: int, jumps: int) -> TunaChain:
        shape, (whitening, centre, _) = self._shape, self._shape.fit
        gradients = moves.gradients if local_steps > jumps else 0
        heavy = self._heavy((1 + gradients) * _ONE_AT_A_TIME)
        if jumps > local_steps and self._fits(more := self._heavy(_IN_A_BLOCK)):
            heavy = more
        light = [
            bounds.copy() if len(rows) else bounds
            for bounds, rows in zip(self._bounds, heavy, strict=True)
        ]
        for bounds, rows in zip(light, heavy, strict=True):
            bounds[rows] = 0
        load = self._span * sum(float(bounds.sum(dtype=np.float64)) for bounds in light)
        load += sum(map(len, heavy)) * (1 + gradients)
        self.require_gain(load, COLLAPSED_GRADIENTS if shape.collapsed else max(gradients, 1))
        pairs = zip(self._likelihood.tables, light, strict=True)
        sources = [RemainderRows(table, bounds, centre) for table, bounds in pairs]
        test = AcceptanceTest(self.surrogate(heavy), sources, self._region, self._chi)
        starts = whitening.position(shape.draws)
        longest = _LONGEST_STEP * max(shape.step_size, shape.duration / shape.leapfrog_steps)
        longest = math.pi / 2 if shape.collapsed else longest
        settings = moves, local_steps, jumps, 1, starts, shape.step_size, longest
        return TunaChain(test, whitening, *settings, mixture=self._mixture)

    def require_gain(self, rows_per_draw: float, gradients: int) -> None:
        """NUTS reads all rows some `4 * gradients` times a draw, but far faster per row."""
        rows = len(self._likelihood)
        if not rows_per_draw < rows * gradients / 2:
            raise CannotMinibatch(
                f"a draw would read about {rows_per_draw:,.0f} rows, of {rows:,}, so minibatching "
                f"does not pay. That is usual with few rows for the {len(self._region.centre)} "
                "coefficients, or with classes that are nearly separable; more rows, fewer "
                "columns or tighter priors would enable it"
            )

    def _bound(self, information: Array, thetas: Array) -> None:
        centre, draws, rows = (
            self._shape.fit.centre,
            self._prior.batch(thetas)[1],
            len(self._likelihood),
        )
        self._region = region = Region.around(centre, information, draws, rows)
        coordinates = region.coordinates(draws)
        self._span = float(
            region.spans(coordinates, np.roll(coordinates, len(draws) // 2, 0)).mean()
        )
        self._bounds = [
            np.require(table.bounds(centre, region.covariance, region.radius, order=3), None, "W")
            for table in self._likelihood.tables
        ]

    def _fits(self, heavy: list[Array]) -> bool:
        width = len(self._region.centre) * max(x.design.predictors for x in self._likelihood.tables)
        return sum(map(len, heavy)) * width <= _MOST_HEAVY_SLOPES

    def _heavy(self, cost: float) -> list[Array]:
        """A heavy row has this cost at every step. A light one costs 1 each time that it is drawn."""
        heaviest = min(cost / self._span, _UNRULY)
        return [np.flatnonzero(bounds > heaviest) for bounds in self._bounds]
