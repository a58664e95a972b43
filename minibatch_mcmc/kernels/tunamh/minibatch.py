"""TunaMH's Poisson minibatch: a few rows stand for the sum over all, with no error in the target.

Row `i` changes the log density by `change[i]`, with `|change[i]| <= bounds[i] * span`. In the
notation of docs/derivations.md, which proves the rule, these are Δ, c and M.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from minibatch_mcmc.arrays import Array
from minibatch_mcmc.errors import BoundViolation
from minibatch_mcmc.kernels.tunamh.surrogate import Points
from minibatch_mcmc.numerics.alias import AliasTable
from minibatch_mcmc.numerics.threads import in_parallel

# (move of each group, rows as (groups, n)) -> the rows' terms before and after, as (2, groups, n)
RowTerms = Callable[[Array, Array], Array]

_CHUNK = 2**14
_LONGEST_GROUP = 512
_SLACK, _SLACK_OF_TERM = 1e-6, 1e-8  # rounding that a change may show, for its bound and its term


class BoundedRows(ABC):
    """A site whose rows have bounds."""

    def __init__(self, name: str, bounds: Array) -> None:
        self.name, self.bounds = name, bounds
        self.alias = AliasTable(bounds)

    @abstractmethod
    def between(self, points: Points, origin: Array, destination: Array) -> RowTerms: ...

    @abstractmethod
    def log_likelihood(self, theta: Array, coefficients: Array) -> float:
        """The sum over all rows."""

    def row_number(self, row: int) -> int:
        return row

    def share_of_bound(self, rows: Array, terms: Array, span: Array) -> Array:
        """`change / (bounds * span)`, which must lie between -1 and 1."""
        change, limit = terms[1] - terms[0], self.bounds.take(rows) * span
        if not (np.abs(change) <= limit).all():
            rounding = _SLACK * limit + _SLACK_OF_TERM * (1 + np.abs(terms).max(0))
            broken = ~(np.abs(change) <= limit + rounding) | np.isinf(change)
            if broken.any():
                at = np.unravel_index(np.argmax(broken), broken.shape)
                raise BoundViolation(
                    f"At site '{self.name}', the log likelihood of row "
                    f"{self.row_number(int(rows[at]))} changed by {abs(change[at]):.6g}, but its "
                    f"bound for that move is {limit[at]:.6g}. The draws would be wrong."
                )
            change = np.clip(change, -limit, limit)
        return np.asarray(change / limit)


def log_ratio(
    rng: np.random.Generator,
    source: BoundedRows,
    moves: tuple[Points, Array, Array],
    spans: Array,
    chi: float,
    as_in_paper: bool,
) -> tuple[Array, Array]:
    """For each move, the log of its factor in the acceptance ratio, and the rows read."""
    load = source.alias.total * spans
    counts = rng.poisson(load * (1 + chi * load))
    result, total = np.zeros(len(spans)), counts.sum()
    if total == 0:
        return result, counts
    # Rows are read in groups of one length, so that a batched matrix product serves all moves.
    length = min(-(-int(total) // (4 * len(spans))), _LONGEST_GROUP)
    groups = -(-counts // length)
    owners = np.repeat(np.arange(len(spans)), groups)
    wanted = counts[owners] - (np.arange(len(owners)) - (groups.cumsum() - groups)[owners]) * length
    row_terms, step = source.between(*moves), _CHUNK // length
    starts = range(0, len(owners), step)
    streams = [rng]
    if len(starts) > 1:  # `spawn` keeps a count that is not part of the generator's saved state
        streams = np.random.default_rng(rng.integers(2**63)).spawn(len(starts))

    def read_chunk(start: int) -> Array:
        owner, stream = owners[start : start + step], streams[start // step]
        rows = source.alias.draw(stream, (len(owner), length))
        share = source.share_of_bound(rows, row_terms(owner, rows), spans[owner, None])
        floor = chi * load[owner, None]
        if as_in_paper:
            forward, backward = floor + (1 - share) / 2, floor + (1 + share) / 2
        else:
            forward, backward = floor + 1 - np.maximum(share, 0), floor + 1 + np.minimum(share, 0)
        kept = stream.random(rows.shape) * (1 + floor) < forward
        kept &= np.arange(length) < wanted[start : start + step, None]
        factors = np.where(kept, backward / forward, 1)
        return np.bincount(owner, np.log(factors).sum(1), len(spans))

    return sum(in_parallel(read_chunk, starts), result), groups * length
