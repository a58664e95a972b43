"""The exact accept-or-reject decision, for many proposed moves at once."""

import functools
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from minibatch_mcmc.arrays import Array
from minibatch_mcmc.kernels.tunamh import minibatch
from minibatch_mcmc.kernels.tunamh.region import Region
from minibatch_mcmc.kernels.tunamh.surrogate import Points, StandIn, Surrogate

# A move outwards that the surrogate finds less likely by more than the first number of nats
# must first pass a test that reads no rows, of at most the second number of nats.
_LENIENCY, _HARSHEST = 4.0, 15.0
_REMEMBERED_SUMS = 8  # of all rows: a chain's own point must outlast a few refused proposals


class Decisions(NamedTuple):
    probability: Array
    accepted: Array
    rows_read: Array


class Test(Protocol):
    """What a chain needs of an acceptance test. `AcceptanceTest` describes the methods."""

    @property
    def surrogate(self) -> StandIn: ...

    @property
    def rows(self) -> int: ...

    @property
    def settings(self) -> dict[str, float]: ...

    def is_cheap(self, points: Points) -> Array: ...

    def decide(
        self,
        rng: np.random.Generator,
        points: Points,
        origin: Array,
        destination: Array,
        log_proposal_ratio: Array | float,
    ) -> Decisions: ...


class AcceptanceTest:
    """Each rule that picks how a move is tested is symmetric in its two ends, so all are exact.

    docs/derivations.md proves that, and that the screen is exact too.
    """

    def __init__(
        self,
        surrogate: Surrogate,
        sources: Sequence[minibatch.BoundedRows],
        region: Region,
        chi: float,
    ) -> None:
        self.surrogate, self.sources, self.region, self.chi = surrogate, sources, region, chi
        self.rows = sum(len(source.bounds) for source in sources)
        # A chain that stays outside the region would otherwise sum its own point at every step.
        self._full_sum = functools.lru_cache(_REMEMBERED_SUMS)(self._sum_all_rows)

    @property
    def settings(self) -> dict[str, float]:
        return {"control_variates": int(self.region.order == 3), "chi": self.chi}

    def is_cheap(self, points: Points) -> Array:
        """Whether a move from each may be tested without reading every row."""
        coordinates = self.region.coordinates(points.coefficients)
        return np.asarray(np.vecdot(coordinates, coordinates) <= self.region.radius**2)

    def expected_rows(self, spans: Array) -> Array:
        loads = [source.alias.total * spans for source in self.sources]
        return np.asarray(sum(load * (1 + self.chi * load) for load in loads))

    def decide(
        self,
        rng: np.random.Generator,
        points: Points,
        origin: Array,
        destination: Array,
        log_proposal_ratio: Array | float,
    ) -> Decisions:
        """Test moves from `points[origin]` to `points[destination]`, independently."""
        region = self.region
        before, after = (
            region.coordinates(points.coefficients[at]) for at in (origin, destination)
        )
        start, end = np.vecdot(before, before), np.vecdot(after, after)
        log_ratio = points.log_surrogate[destination] - points.log_surrogate[origin]
        log_ratio += log_proposal_ratio

        # Delayed acceptance: the screen changes sign with the move, and the data test repays it.
        outwards = np.sign(end - start)
        screen = -outwards * np.fmax(np.fmin(-outwards * log_ratio - _LENIENCY, _HARSHEST), 0)
        is_live = np.log(rng.random(len(origin))) < screen
        is_live &= np.isfinite(points.log_prior[destination] + log_proposal_ratio)

        spans = region.spans(before, after)
        is_bounded = np.maximum(start, end) <= region.radius**2
        is_bounded &= self.expected_rows(spans) < self.rows
        rows_read = np.zeros(len(origin), int)
        batched = np.flatnonzero(is_live & is_bounded)
        moves = points, origin[batched], destination[batched]
        for source in self.sources:
            estimate, rows = minibatch.log_ratio(
                rng, source, moves, spans[batched], self.chi, as_in_paper=region.order == 1
            )
            log_ratio[batched] += estimate
            rows_read[batched] += rows
        for move in np.flatnonzero(is_live & ~is_bounded):
            first, last = (self._log_posterior(points, at[move]) for at in (origin, destination))
            log_ratio[move] = last - first + np.broadcast_to(log_proposal_ratio, len(origin))[move]
            rows_read[move] = self.rows

        probability = np.where(is_live, np.fmax(np.exp(np.minimum(log_ratio - screen, 0)), 0), 0)
        return Decisions(probability, rng.random(len(origin)) < probability, rows_read)

    def _log_posterior(self, points: Points, at: int) -> float:
        data_term = self._full_sum(points.theta[at].tobytes(), points.coefficients[at].tobytes())
        return float(np.fmax(points.log_prior[at] + data_term, -np.inf))

    def _sum_all_rows(self, theta: bytes, coefficients: bytes) -> float:
        point = np.frombuffer(theta).copy(), np.frombuffer(coefficients).copy()
        return sum(source.log_likelihood(*point) for source in self.sources)
