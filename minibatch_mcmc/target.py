"""Any differentiable model as an energy whose gradient can be estimated from a batch of rows."""

import functools
import math

import numpy as np

from minibatch_mcmc.arrays import HostArray
from minibatch_mcmc.columns import Batch, Columns
from minibatch_mcmc.errors import SHAPE_ERRORS, CannotMinibatch
from minibatch_mcmc.graph.addends import addends
from minibatch_mcmc.model import TracedModel
from minibatch_mcmc.runtime import Key, Runtime, Scalar
from minibatch_mcmc.terms import Terms
from minibatch_mcmc.validation import InvalidModel

FEWEST_ROWS = 8
_CHUNK_ELEMENTS, _MOST_CHUNK_ROWS = 2**22, 2**13


class Target:
    """`rows` is 0 for a model with no rows to draw from, and `reason` says why if it has data.

    With sharded rows, each process's results are such that their mean is the whole.
    """

    def __init__(self, model: TracedModel, runtime: Runtime) -> None:
        self.model, self.runtime, self.size = model, runtime, model.layout.size
        self.is_random = any(site.log_prob.random for site in model.sites)
        self.observations = max((site.rows for site in model.sites if site.observed), default=0)
        self.reason = self._find_rows()
        team, self.rows = runtime.team, self.terms.rows
        widest = max((node.width for _, node in self.terms.per_row), default=1)
        chunk = np.clip(
            _CHUNK_ELEMENTS // max(widest // max(self.rows, 1), 1), 32, _MOST_CHUNK_ROWS
        )
        rows, chunks = team.gathered(np.array([self.rows, chunk])).T
        if (team.size > 1 or model.stream) and not rows.all():
            raise InvalidModel(
                f"{'A `DataLoader`' if model.stream else 'A sharded run'} needs a model whose rows "
                f"can be evaluated apart, but {self.reason or 'some process has too few rows'}."
            )
        if team.size > 1:
            self.rows = int(rows.max())
            self.columns.share(self.rows)
        self.chunk = int(min(max(self.rows, 1), chunks.min()))
        self.rows = model.stream.rows if model.stream else self.rows
        is_eager = bool(model.flaw)
        self.value_and_gradient = self._evaluate if is_eager else runtime.compile(self._evaluate)
        self.row_terms = runtime.compile(functools.partial(self._batch_terms, self.chunk))

    def _find_rows(self) -> str:
        """Try each long axis of the largest observed term."""
        model, reason = self.model, self.model.flaw
        data = [
            (site.name, node)
            for site in model.sites
            if site.observed
            for _, node in addends(model.engine, site.log_prob, model.parts)
        ]
        name, largest = max(data, key=lambda item: item[1].size, default=("", model.latent))
        for rows in sorted({n for n in largest.shape if n >= FEWEST_ROWS}, reverse=True):
            if name and not model.flaw:
                try:
                    self._split(rows)
                    self._check_rows()
                    return ""
                except CannotMinibatch as cause:
                    reason = reason or f"at site '{name}', {cause}"
        if name and largest.size == 1 and largest.extent > _MOST_CHUNK_ROWS + self.size:
            reason = reason or f"site '{name}' is not a sum of one term per row"
        self._split(0)
        return reason

    def _split(self, rows: int) -> None:
        self.terms = Terms(self.model, self.runtime, rows)
        self.columns = Columns(self.model, self.runtime, self.terms.slice)

    def _batch_terms(self, size: int, theta: HostArray, batch: Batch, key: Key) -> HostArray:
        return self.terms.of_rows(self.terms.parts(theta), key, batch, size)

    def log_density_change(self, before: HostArray, after: HostArray, key: Key) -> HostArray:
        """Over all rows, in chunks. Subtracting term by term keeps float32 accurate."""
        runtime, xp, size = self.runtime, self.runtime.xp, self.chunk
        ends = (self.terms.whole(self.terms.parts(theta), key, True) for theta in (before, after))
        changes = (factor * xp.sum(b - a) for (factor, a), (_, b) in zip(*ends, strict=True))
        offsets = runtime.array(np.arange(size))

        def add_chunk(at: Scalar, total: HostArray) -> HostArray:
            start = runtime.scalars.minimum(at * size, self.rows - size)  # the last one overlaps
            batch = self.columns.window(start, size)
            change = self.row_terms(after, batch, key) - self.row_terms(before, batch, key)
            return total + xp.sum(xp.where(offsets >= at * size - start, change, 0.0))

        total = sum(changes, 0 * before[0])
        total = runtime.loop(0, -(-self.rows // size), add_chunk, total) if self.rows else total
        return runtime.team.averaged(total)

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

        value, gradients = runtime.value_and_grad(energy)(parts)
        for at, name in enumerate(self.model.layout.shapes):
            if prior := self.terms.normal_priors.get(name):
                offset, precision = prior(parts[at])
                gradients[at] = runtime.plus_product(gradients[at], precision, offset)
                value = value + xp.sum(precision * offset * offset) / 2 if with_value else value
        flat = [xp.reshape(gradient, (-1,)) for gradient in gradients]
        return value, runtime.join(flat) if len(flat) > 1 else flat[0]

    def gradient(self, theta: HostArray, batch: Batch, weights: HostArray, key: Key) -> HostArray:
        return self._evaluate(theta, batch, weights, key, with_value=False)[1]

    def _check_rows(self) -> None:
        """A row's term must not depend on its batch mates, and must be the full model's."""
        runtime, engine, rng = self.runtime, self.model.engine, np.random.default_rng(0)
        theta = rng.uniform(-0.1, 0.1, self.size).astype(self.model.dtype)
        count, per_row = self.terms.rows, self.terms.per_row
        rows = rng.integers(count, size=(2, 14))
        rows[1, ::2] = rows[0, ::2]
        terms = runtime.compile(functools.partial(self._batch_terms, rows.shape[1]))

        def batch_terms(rows: HostArray) -> HostArray:
            batch = self.columns.take(runtime.array(rows))
            return runtime.seeded(lambda: terms(runtime.array(theta), batch, runtime.key(0)))

        try:
            first, second = (engine.to_numpy(batch_terms(batch)) for batch in rows)
        except SHAPE_ERRORS as error:
            raise CannotMinibatch(f"its operations cannot be run on a batch ({error})") from None
        pairs: list[tuple[HostArray, HostArray]] = [(first[::2], second[::2])]
        nodes = [node for _, node in per_row]
        is_small = all(
            x.width <= _CHUNK_ELEMENTS and x.extent <= 32 * _CHUNK_ELEMENTS for x in nodes
        )
        if is_small and not self.is_random:
            full = [
                factor * np.moveaxis(x, node.shape.index(count), 0)[rows[0]]
                for (factor, node), x in zip(per_row, engine.run(nodes, theta), strict=True)
            ]
            pairs.append((first, sum(x.reshape(len(x), -1).sum(1) for x in full)))
        tolerance = math.sqrt(np.finfo(self.model.dtype).eps) / 10
        scale = np.abs(first[np.isfinite(first)]).max(initial=0)
        if not all(np.allclose(*pair, 0, tolerance * scale, equal_nan=True) for pair in pairs):
            raise CannotMinibatch("a row's term depends on the other rows, as under batch norm")
