"""Any differentiable model as an energy whose gradient can be estimated from a batch of rows."""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from minibatch_mcmc.arrays import Array, HostArray
from minibatch_mcmc.data.columns import Batch, Columns
from minibatch_mcmc.errors import SHAPE_ERRORS, CannotMinibatch
from minibatch_mcmc.graph.addends import addends
from minibatch_mcmc.graph.rows import reads_data
from minibatch_mcmc.model.traced import TracedModel
from minibatch_mcmc.model.validation import InvalidModel
from minibatch_mcmc.model.verification import Part, Reading, verify
from minibatch_mcmc.runtime.protocols import Key, Runtime, Scalar
from minibatch_mcmc.targets.rows.terms import Terms

FEWEST_ROWS = 8
_CHUNK_ELEMENTS, _MOST_CHUNK_ROWS = 2**22, 2**13
_FEWEST_CHUNK_ROWS = 32  # however wide the model, since a smaller chunk is no cheaper for each row
_MATES = 14  # rows in each of two batches, which share half of them


class Target:
    """`rows` is 0 for a model with no rows to draw from, and `reason` says why if it has data.

    With sharded rows, each process's results are such that their mean is the whole.
    """

    rows: int
    chunk: int

    def __init__(self, model: TracedModel, runtime: Runtime) -> None:
        self.model, self.runtime, self.size = model, runtime, model.layout.size
        self.is_random = model.is_random
        self.observations = max((site.rows for site in model.sites if site.observed), default=0)
        self.reason = self._find_rows()
        processes, self.rows = runtime.processes, self.terms.rows
        rows, chunks = processes.gathered(np.array([self.rows, self.chunk])).T
        if (processes.size > 1 or model.stream) and not rows.all():
            raise InvalidModel(
                f"{'A `DataLoader`' if model.stream else 'A sharded run'} needs a model whose rows "
                f"can be evaluated apart, but {self.reason or 'some process has too few rows'}."
            )
        if processes.size > 1:
            self.rows = int(rows.max())
            self.columns.share(self.rows)
        self.chunk = int(min(max(self.rows, 1), chunks.min()))
        self.rows = model.stream.rows if model.stream else self.rows
        self.row_terms = runtime.control.compile(functools.partial(self._batch_terms, self.chunk))

    def _find_rows(self) -> str:
        """Try each long axis of the largest observed term, among those that read data if any do."""
        model, reason = self.model, self.model.untraceable
        data = [
            (site.name, node)
            for site in model.sites
            if site.observed
            for _, node in addends(model.engine, site.log_prob, model.parts)
        ]
        name, largest = max(
            data,
            key=lambda x: (reads_data(x[1], FEWEST_ROWS), x[1].size),
            default=("", model.latent),
        )
        for rows in sorted({n for n in largest.shape if n >= FEWEST_ROWS}, reverse=True):
            if name and not model.untraceable:
                try:
                    self._split(rows)
                    self._check()
                    return ""
                except CannotMinibatch as cause:
                    reason = reason or f"at site '{name}', {cause}"
        if name and largest.size == 1 and largest.extent > _MOST_CHUNK_ROWS + self.size:
            reason = reason or f"site '{name}' is not a sum of one term per row"
        self._split(0)
        try:
            if not model.untraceable:
                self._check()
        except CannotMinibatch as cause:
            self.model = replace(model, untraceable=str(cause))
            self._split(0)
        return reason or self.model.untraceable

    def _split(self, rows: int) -> None:
        self.terms = Terms(self.model, self.runtime, rows)
        if rows and not self.terms.per_row:
            raise CannotMinibatch("it has a latent for each row")
        self.columns = Columns(self.model, self.runtime, self.terms.slice)
        widest = max((node.width for _, node in self.terms.per_row), default=1)
        chunk = _CHUNK_ELEMENTS // max(widest // max(rows, 1), 1)
        self.rows, self.chunk = rows, int(np.clip(chunk, _FEWEST_CHUNK_ROWS, _MOST_CHUNK_ROWS))
        evaluate = functools.partial(self._evaluate)  # a new function, for JAX's cache
        self.value_and_gradient = (
            evaluate if self.model.untraceable else self.runtime.control.compile(evaluate)
        )

    def _batch_terms(self, size: int, theta: HostArray, batch: Batch, key: Key) -> HostArray:
        return self.terms.of_rows(self.terms.parts(theta), key, batch, size)

    def log_density_change(self, before: HostArray, after: HostArray, key: Key) -> HostArray:
        """Over all rows, in chunks. Subtracting term by term keeps float32 accurate."""
        runtime, xp, size = self.runtime, self.runtime.xp, self.chunk
        ends = (self.terms.whole(self.terms.parts(theta), key, True) for theta in (before, after))
        changes = (factor * xp.sum(b - a) for (factor, a), (_, b) in zip(*ends, strict=True))
        offsets = runtime.arrays.place(np.arange(size))

        def add_chunk(at: Scalar, total: HostArray) -> HostArray:
            start = runtime.control.scalars.minimum(
                at * size, self.rows - size
            )  # the last one overlaps
            batch = self.columns.window(start, size)
            change = self.row_terms(after, batch, key) - self.row_terms(before, batch, key)
            return total + xp.sum(xp.where(offsets >= at * size - start, change, 0.0))

        total = sum(changes, 0 * before[0])
        total = (
            runtime.control.loop(0, -(-self.rows // size), add_chunk, total) if self.rows else total
        )
        return runtime.processes.averaged(total)

    def _evaluate(
        self, theta: HostArray, batch: Batch, weights: HostArray, key: Key, with_value: bool = True
    ) -> tuple[HostArray, HostArray]:
        """The energy and its gradient, with the batch's rows weighted."""
        runtime, xp, parts = self.runtime, self.runtime.xp, self.terms.parts(theta)

        def energy(parts: list[HostArray]) -> HostArray:
            terms = [-factor * xp.sum(x) for factor, x in self.terms.whole(parts, key, False)]
            if self.rows:
                per_row = self.terms.of_rows(parts, key, batch, weights.shape[0])
                terms.append(xp.sum(-weights * per_row))
            return sum(terms[1:], terms[0]) if terms else 0 * xp.sum(parts[0])

        value, gradients = runtime.control.value_and_grad(energy)(parts)
        for at, name in enumerate(self.model.layout.shapes):
            if prior := self.terms.normal_priors.get(name):
                offset, precision = prior(parts[at])
                gradients[at] = runtime.arrays.plus_product(gradients[at], precision, offset)
                value = value + xp.sum(precision * offset * offset) / 2 if with_value else value
        flat = [xp.reshape(gradient, (-1,)) for gradient in gradients]
        return value, runtime.arrays.join(flat) if len(flat) > 1 else flat[0]

    def gradient(self, theta: HostArray, batch: Batch, weights: HostArray, key: Key) -> HostArray:
        return self._evaluate(theta, batch, weights, key, with_value=False)[1]

    def _check(self) -> None:
        try:
            if self.model.fits_in_memory and not self.is_random:
                self._check_against_host()
            elif self.rows:
                self._check_batch_mates()
        except SHAPE_ERRORS as error:
            raise CannotMinibatch(f"its operations cannot be run on a batch ({error})") from None

    def _check_against_host(self) -> None:
        """All rows, in shuffled batches, and the terms that are computed in full."""
        model, runtime, rows, sites = self.model, self.runtime, self.rows, self.terms.row_sites
        shown = {s.log_prob: at for s in sites if (at := self.terms.axis_in(s)) is not None}
        shows_rows = all(site.log_prob in shown for site in sites)
        rest = [site for site in model.sites if site not in sites or not shows_rows]
        parts = [Part(rest, 1)]
        if rows:
            inside = () if shows_rows else self.terms.per_row
            parts.append(Part(sites, rows, inside=inside, axes=self.terms.axes | shown))
        size = min(self.chunk, rows // 2 + 1)  # never all rows, which would hide batch norm
        count = max(-(-rows // size), 1)
        batches = np.resize(np.random.default_rng(0).permutation(max(rows, 1)), (count, size))
        is_first = (np.arange(batches.size) < rows).reshape(batches.shape)
        to_numpy = model.engine.to_numpy

        def both(theta: HostArray, some: HostArray, columns: Batch, shares: HostArray) -> Batch:
            batch, key, xp = self.columns.take(some, columns), runtime.random.key(0), runtime.xp
            terms = self._batch_terms(size, theta, batch, key) if rows else shares
            whole = [
                by * xp.sum(x) for by, x in self.terms.whole(self.terms.parts(theta), key, True)
            ]
            return [terms, sum(whole, 0 * theta[0]), self._evaluate(theta, batch, shares, key)[1]]

        program = runtime.control.compile(both)

        def read(points: Array, weights: Sequence[Array]) -> Reading:
            terms = np.zeros((len(points), max(rows, 1)), model.dtype)
            totals, gradients = np.zeros((len(points), 1)), np.zeros(points.shape)
            by_row = weights[-1] if rows and shows_rows else np.ones(max(rows, 1), model.dtype)
            for at, theta in enumerate(map(runtime.arrays.place, points.astype(model.dtype))):
                for some, counts in zip(batches, is_first, strict=True):
                    shares = runtime.arrays.place(
                        (by_row[some] * counts * count).astype(model.dtype)
                    )
                    results = program(
                        theta, runtime.arrays.place(some), self.columns.arrays, shares
                    )
                    terms[at, some], totals[at], gradient = map(to_numpy, results)
                    gradients[at] -= gradient / count
            totals += 0 if shows_rows else terms.sum(1, float, keepdims=True)
            return Reading([totals, terms][: len(parts)], gradients if weights[0].all() else None)

        verify(model, parts, read, drops_constants=True)

    def _check_batch_mates(self) -> None:
        """With no run of the host to compare with, a row's term must not change with its company."""
        runtime, engine, rng = self.runtime, self.model.engine, np.random.default_rng(0)
        theta = self.model.layout.near_zero().astype(self.model.dtype)
        rows = rng.integers(self.rows, size=(2, _MATES))
        rows[1, ::2] = rows[0, ::2]
        terms = runtime.control.compile(functools.partial(self._batch_terms, rows.shape[1]))

        def batch_terms(rows: HostArray) -> HostArray:
            batch = self.columns.take(runtime.arrays.place(rows))
            return runtime.random.seeded(
                lambda: terms(runtime.arrays.place(theta), batch, runtime.random.key(0))
            )

        first, second = (engine.to_numpy(batch_terms(batch))[::2] for batch in rows)
        tolerance = math.sqrt(np.finfo(self.model.dtype).eps) / 10
        scale = np.abs(first[np.isfinite(first)]).max(initial=0)
        if not np.allclose(first, second, 0, tolerance * scale):
            raise CannotMinibatch("a row's term depends on the other rows, as under batch norm")
