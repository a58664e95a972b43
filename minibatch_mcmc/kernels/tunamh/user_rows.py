"""Rows of a likelihood of the user's own, under the user's bounds."""

from collections.abc import Mapping, Sequence

import numpy as np

from minibatch_mcmc.arrays import Array, HostArray
from minibatch_mcmc.graph.rows import RowSlice
from minibatch_mcmc.kernels.tunamh.minibatch import BoundedRows, RowTerms
from minibatch_mcmc.kernels.tunamh.surrogate import Points
from minibatch_mcmc.model.traced import Site, TracedModel
from minibatch_mcmc.model.verification import Part, Reading, some_terms, verify

_SIZES = (256, 4096)  # of compiled batches


def bounds_by_site(
    model: TracedModel, bounds: HostArray | Mapping[str, HostArray]
) -> dict[str, Array]:
    """Check the user's bounds, and find the site of an array given without a name."""
    observed = {site.name: site.log_prob.shape for site in model.sites if site.observed}
    if not isinstance(bounds, Mapping):
        shape = tuple(np.shape(bounds))
        names = [name for name in observed if observed[name][:1] == shape != ()]
        if len(names) != 1:
            raise ValueError(
                f"`bounds` has shape {shape}, which must match the rows of exactly one observed "
                f"site, or be a dict by site name. The sites have shapes {observed}."
            )
        bounds = {names[0]: bounds}
    result = {name: model.engine.to_numpy(values).astype(float) for name, values in bounds.items()}
    for name, values in result.items():
        if values.ndim != 1 or observed.get(name, ())[:1] != values.shape:
            raise ValueError(
                f"`bounds['{name}']` has shape {values.shape}, but it needs one number per row of "
                f"an observed site. The sites have shapes {observed}."
            )
        is_valid = np.isfinite(values) & (values >= 0)
        if not is_valid.all():
            row = np.argmin(is_valid)
            raise ValueError(
                f"Bounds must be finite and non-negative; row {row} of '{name}' has {values[row]}."
            )
    return result


class UserRows(BoundedRows):
    """The host evaluates the rows, from the slice of the graph that depends on them."""

    def __init__(self, model: TracedModel, site: Site, bounds: Array, probe: Array) -> None:
        super().__init__(site.name, bounds)
        engine, xp = model.engine, model.engine.xp
        self._slice = RowSlice({site.log_prob: 0}, engine)
        shared = engine.function(model.latent, self._slice.shared)
        self._data = [engine.constant(node) for node in self._slice.columns]

        def terms(thetas: HostArray, *batch: HostArray) -> tuple[HostArray]:
            size = batch[0].shape[self._slice.axes[0]]
            both = xp.stack([self._slice(shared(thetas[end]), batch, size)[0] for end in range(2)])
            return (xp.sum(xp.reshape(both, (2, size, -1)), axis=2),)

        pair = np.stack([probe, probe])
        self._compiled = {
            size: engine.compile(terms, pair, *self._gather(np.zeros(size, int))) for size in _SIZES
        }
        subset = some_terms(model, site.log_prob)
        if subset is not None:
            subset = np.unique(subset // (site.log_prob.size // len(bounds)))
        rows = np.arange(len(bounds)) if subset is None else subset
        order = np.random.default_rng(0).permutation(len(rows))  # so that places and mates change

        def read(points: Array, _: Sequence[Array]) -> Reading:
            terms = self.terms(np.resize(points, pair.shape), rows[order])
            return Reading([terms[: len(points), np.argsort(order)]])

        verify(model, [Part([site], len(bounds), subset)], read, np.stack([probe, probe / 2]))

    def terms(self, thetas: Array, rows: Array) -> Array:
        """The rows' log likelihoods at two points."""
        size = _SIZES[len(rows) > 4 * _SIZES[0]]
        batches = np.resize(rows, (-(-len(rows) // size), size))
        parts = [self._compiled[size](thetas, *self._gather(batch))[0] for batch in batches]
        return np.concatenate(parts, 1)[:, : len(rows)]

    def between(self, points: Points, origin: Array, destination: Array) -> RowTerms:
        thetas = points.theta[[origin.item(), destination.item()]]
        return lambda _, rows: self.terms(thetas, rows.ravel()).reshape(2, *rows.shape)

    def log_likelihood(self, theta: Array, coefficients: Array) -> float:
        return float(self.terms(np.stack([theta, theta]), np.arange(len(self.bounds)))[0].sum())

    def check_every_row(self, points: Points) -> None:
        """A row whose bound is far too small is seldom drawn, so the minibatch would not notice."""
        rows = np.arange(len(self.bounds))
        span = np.linalg.norm(np.diff(points.coefficients, axis=0), axis=1)
        self.share_of_bound(rows, self.terms(points.theta, rows), span)

    def _gather(self, rows: Array) -> list[Array]:
        return [a.take(rows, axis) for a, axis in zip(self._data, self._slice.axes, strict=True)]
