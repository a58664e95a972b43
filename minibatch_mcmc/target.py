"""Any differentiable model as an energy: terms computed in full, plus one term per data row."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from minibatch_mcmc.arrays import HostArray, without_repeats
from minibatch_mcmc.errors import CannotMinibatch
from minibatch_mcmc.graph.addends import Addend, addends
from minibatch_mcmc.graph.nodes import Node, evaluate
from minibatch_mcmc.graph.rows import RowSlice
from minibatch_mcmc.model import Site, TracedModel
from minibatch_mcmc.runtime import Key, Runtime, Scalar

Batch = Sequence[HostArray]
_FEWEST_ROWS = 8
_CHUNK_ELEMENTS, _MOST_CHUNK_ROWS = 2**22, 2**13


class Target:
    """`rows` is 0 for a model with no rows to draw from, and `reason` says why if it has data."""

    def __init__(self, model: TracedModel, runtime: Runtime) -> None:
        self.model, self.runtime, self.size = model, runtime, model.layout.size
        self.is_random = any(site.log_prob.random for site in model.sites)
        self._normal_priors = {
            s.name: prior for s in model.sites if (prior := self._normal_prior(s))
        }
        sites = [site for site in model.sites if site.name not in self._normal_priors]
        terms = {site: addends(model.engine, site.log_prob, model.parts) for site in sites}
        self.observations = max((site.rows for site in sites if site.observed), default=0)
        self.reason = model.flaw
        data = [(node.size, s.name, node) for s in sites if s.observed for _, node in terms[s]]
        _, name, largest = max(data, key=lambda item: item[0], default=(0, "", model.latent))
        for rows in sorted({n for n in largest.shape if n >= _FEWEST_ROWS}, reverse=True):
            if name and not model.flaw:
                try:
                    self._split(terms, rows)
                    self.reason = ""
                    return
                except CannotMinibatch as cause:
                    self.reason = self.reason or f"at site '{name}', {cause}"
        if name and largest.size == 1 and largest.extent > _MOST_CHUNK_ROWS + self.size:
            self.reason = self.reason or f"site '{name}' is not a sum of one term per row"
        self._split(terms, 0)

    def _split(self, terms: Mapping[Site, list[Addend]], rows: int) -> None:
        engine, runtime = self.model.engine, self.runtime
        every = [(site, addend) for site, part in terms.items() for addend in part]
        self._per_row = [a for site, a in every if rows and site.observed and rows in a[1].shape]
        self._whole = [a for _, a in every if a not in self._per_row]
        self._folded = engine.folded([node for _, node in self._whole])
        self.rows = rows
        self._slice = RowSlice(engine, [node for _, node in self._per_row], max(rows, 1))
        self.data = [runtime.array(engine.fold(node)) for node in self._slice.columns]
        widest = max((node.width for _, node in self._per_row), default=1)
        per_row = max(widest // max(rows, 1), 1)
        self.chunk = min(max(rows, 1), max(_CHUNK_ELEMENTS // per_row, 32), _MOST_CHUNK_ROWS)
        is_eager = bool(self.model.flaw)
        self.value_and_gradient = self._evaluate if is_eager else runtime.compile(self._evaluate)
        self.row_terms = runtime.compile(functools.partial(self._batch_terms, self.chunk))
        if rows:
            self._check_rows()

    def gather(self, rows: HostArray, data: Batch | None = None) -> list[HostArray]:
        columns = zip(self.data if data is None else data, self._slice.axes, strict=True)
        return [self.runtime.take(column, rows, axis) for column, axis in columns]

    def _batch_terms(self, size: int, theta: HostArray, batch: Batch, key: Key) -> HostArray:
        """The log likelihood of each row of a batch."""
        return self._row_terms(self._known(self._parts(theta), key), batch, size)

    def log_density_change(self, before: HostArray, after: HostArray, key: Key) -> HostArray:
        """Over all rows, in chunks. Subtracting term by term keeps float32 accurate."""
        runtime, xp, size = self.runtime, self.runtime.xp, self.chunk
        ends = (self._whole_terms(self._parts(theta), key, True) for theta in (before, after))
        changes = (factor * xp.sum(b - a) for (factor, a), (_, b) in zip(*ends, strict=True))
        offsets = runtime.array(np.arange(size))

        def add_chunk(at: Scalar, total: HostArray) -> HostArray:
            start = runtime.scalars.minimum(at * size, self.rows - size)  # the last one overlaps
            columns = zip(self.data, self._slice.axes, strict=True)
            batch = [runtime.window(column, start, size, axis) for column, axis in columns]
            change = self.row_terms(after, batch, key) - self.row_terms(before, batch, key)
            return total + xp.sum(xp.where(offsets >= at * size - start, change, 0.0))

        total = sum(changes, 0 * before[0])
        return runtime.loop(0, -(-self.rows // size), add_chunk, total) if self.rows else total

    def _evaluate(
        self, theta: HostArray, batch: Batch, weights: HostArray, key: Key, with_value: bool = True
    ) -> tuple[HostArray, HostArray]:
        """The energy and its gradient, with the batch's rows weighted."""
        runtime, xp, parts = self.runtime, self.runtime.xp, self._parts(theta)

        def energy(parts: list[HostArray]) -> HostArray:
            terms = [-factor * xp.sum(x) for factor, x in self._whole_terms(parts, key, False)]
            if self.rows:
                per_row = self._row_terms(self._known(parts, key), batch, weights.shape[0])
                terms.append(xp.sum(-weights * per_row))
            return sum(terms[1:], terms[0]) if terms else 0 * xp.sum(parts[0])

        value, gradients = runtime.value_and_grad(energy)(parts)
        for at, name in enumerate(self.model.layout.shapes):
            if prior := self._normal_priors.get(name):
                offset, precision = prior(parts[at])
                gradients[at] = runtime.add_product(gradients[at], 1.0, precision, offset)
                value = value + xp.sum(precision * offset * offset) / 2 if with_value else value
        flat = [xp.reshape(gradient, (-1,)) for gradient in gradients]
        return value, runtime.join(flat) if len(flat) > 1 else flat[0]

    def gradient(self, theta: HostArray, batch: Batch, weights: HostArray, key: Key) -> HostArray:
        return self._evaluate(theta, batch, weights, key, with_value=False)[1]

    def _parts(self, theta: HostArray) -> list[HostArray]:
        """Differentiating by site saves a pass over all latents for each site."""
        return list(self.model.layout.split(theta).values())

    def _known(self, parts: list[HostArray], key: Key) -> dict[Node, HostArray]:
        known = dict(zip(self.model.parts, parts, strict=True))
        return {**known, **self.model.engine.seed(self.model.key, key)}

    def _whole_terms(
        self, parts: list[HostArray], key: Key, with_priors: bool
    ) -> list[tuple[float, HostArray]]:
        named = dict(zip(self.model.layout.shapes, parts, strict=True))
        if self.model.as_written:
            return [(1.0, terms) for terms in self.model.as_written(named)[0].values()]
        known = {**self._folded, **self._known(parts, key)}
        values = evaluate([node for _, node in self._whole], known)
        terms = [(factor, x) for (factor, _), x in zip(self._whole, values, strict=True)]
        priors = (prior(named[name]) for name, prior in self._normal_priors.items() if with_priors)
        return terms + [(-0.5, precision * offset * offset) for offset, precision in priors]

    def _row_terms(self, known: Mapping[Node, HostArray], batch: Batch, size: int) -> HostArray:
        xp, parts = self.runtime.xp, []
        for (factor, node), x in zip(self._per_row, self._slice(known, batch, size), strict=True):
            others = tuple(axis for axis, length in enumerate(node.shape) if length != self.rows)
            x = xp.sum(x, axis=others) if others else x
            parts.append(x if factor == 1 else factor * x)
        return sum(parts[1:], parts[0])

    def _normal_prior(
        self, site: Site
    ) -> Callable[[HostArray], tuple[HostArray, HostArray]] | None:
        """A fixed normal prior's gradient is one product; autodiff makes several passes of it."""
        model, nodes = self.model, [site.weight, *map(site.parameters.get, ("loc", "scale"))]
        is_plain = not site.observed and site.distribution == "Normal" and not model.flaw
        if not is_plain or site.value.size < 1000 or any(x is None or x.varies for x in nodes):
            return None
        weight, loc, scale = (without_repeats(model.engine.constant(x)) for x in nodes if x)
        centre, precision = self.runtime.array(loc * 1.0), self.runtime.array(weight / scale**2.0)
        is_centred = not loc.any()
        return lambda value: (value if is_centred else value - centre, precision)

    def _check_rows(self) -> None:
        """A row's term must not depend on its batch mates, and must be the full model's."""
        runtime, engine, rng = self.runtime, self.model.engine, np.random.default_rng(0)
        theta = rng.uniform(-0.1, 0.1, self.size).astype(self.model.dtype)
        rows = rng.integers(self.rows, size=(2, 14))
        rows[1, ::2] = rows[0, ::2]
        terms = runtime.compile(functools.partial(self._batch_terms, rows.shape[1]))

        def batch_terms(rows: HostArray) -> HostArray:
            batch = self.gather(runtime.array(rows))
            return runtime.seeded(lambda: terms(runtime.array(theta), batch, runtime.key(0)))

        try:
            batch_terms(rows[0])  # torch draws random numbers as it compiles
            first, second = (engine.to_numpy(batch_terms(batch)) for batch in rows)
        except (AssertionError, IndexError, RuntimeError, TypeError, ValueError) as error:
            raise CannotMinibatch(f"its operations cannot be run on a batch ({error})") from None
        pairs: list[tuple[HostArray, HostArray]] = [(first[::2], second[::2])]
        nodes = [node for _, node in self._per_row]
        if not self.is_random and max(node.width for node in nodes) <= _CHUNK_ELEMENTS:
            full = [
                factor
                * x.take(rows[0], node.shape.index(self.rows)).swapaxes(
                    0, node.shape.index(self.rows)
                )
                for (factor, node), x in zip(self._per_row, engine.run(nodes, theta), strict=True)
            ]
            pairs.append((first, sum(x.reshape(len(x), -1).sum(1) for x in full)))
        tolerance = math.sqrt(np.finfo(self.model.dtype).eps) / 10
        scale = np.abs(first[np.isfinite(first)]).max(initial=0)
        if not all(np.allclose(*pair, 0, tolerance * scale, equal_nan=True) for pair in pairs):
            raise CannotMinibatch("a row's term depends on the other rows, as under batch norm")
