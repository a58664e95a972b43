"""Split a log density into terms that are computed in full, and one term for each data row."""

from collections.abc import Callable, Mapping, Sequence

from minibatch_mcmc.arrays import HostArray
from minibatch_mcmc.errors import CannotMinibatch
from minibatch_mcmc.graph.addends import addends
from minibatch_mcmc.graph.axes import loops
from minibatch_mcmc.graph.nodes import Node, evaluate
from minibatch_mcmc.graph.rows import RowSlice, reads_data
from minibatch_mcmc.model.traced import Site, TracedModel
from minibatch_mcmc.numerics.arrays import without_repeats
from minibatch_mcmc.runtime.protocols import Key, Runtime

# A site's values -> their offset from the prior's centre, and its precision
NormalPrior = Callable[[HostArray], tuple[HostArray, HostArray]]
_LARGE_PRIOR = 1000  # latents; for fewer, autodiff's passes cost nothing


class Terms:
    """An observed term is per row if the rules can follow one of its axes of length `rows`.

    Latents come as `parts`, by site, since differentiating by site saves a pass over all for each.
    """

    def __init__(self, model: TracedModel, runtime: Runtime, rows: int) -> None:
        self._model, self._runtime, self.rows, engine = model, runtime, rows, model.engine
        self.normal_priors = {s.name: prior for s in model.sites if (prior := self._normal(s))}
        every = [
            (site, addend)
            for site in model.sites
            if site.name not in self.normal_priors
            for addend in addends(engine, site.log_prob, model.parts)
        ]
        axes = ((x, self._row_axis(x)) for site, (_, x) in every if site.observed)
        self.axes = {node: axis for node, axis in axes if axis is not None}
        self.per_row = [a for site, a in every if site.observed and a[1] in self.axes]
        self.row_sites = list({site: 0 for site, a in every if a in self.per_row})
        self._whole = [a for _, a in every if a not in self.per_row]
        self.slice = RowSlice(self.axes, engine)
        self._folded = engine.folded([*(node for _, node in self._whole), *self.slice.shared])

    def _row_axis(self, term: Node) -> int | None:
        """A term that reads no data, such as a penalty on weights, may be computed in full."""
        causes = []
        for axis in (at for at, length in enumerate(term.shape) if length == self.rows > 0):
            try:
                RowSlice({term: axis}, self._model.engine)
                return axis
            except CannotMinibatch as cause:
                causes.append(cause)
        if causes and reads_data(term, self.rows):
            raise causes[0]
        return None

    def axis_in(self, site: Site) -> int | None:
        """The rows' axis in the terms that the host gives for a site, unless it sums them."""
        for axis in range(len(site.log_prob.shape)):
            node, at = site.log_prob, axis
            while node not in self.axes and node.shape[at] == self.rows:  # past sums and copies
                node, at = node.inputs[0], loops(node)[1][0].index(at)
            if self.axes.get(node) == at:
                return axis
        return None

    def parts(self, theta: HostArray) -> list[HostArray]:
        return list(self._model.layout.split(theta).values())

    def whole(
        self, parts: list[HostArray], key: Key, with_priors: bool
    ) -> list[tuple[float, HostArray]]:
        """Factors and arrays. `with_priors` adds the `normal_priors`."""
        named = dict(zip(self._model.layout.shapes, parts, strict=True))
        if self._model.untraceable:
            return [(1.0, terms) for terms in self._model.as_written(named)[0].values()]
        values = evaluate([node for _, node in self._whole], self._known(parts, key))
        terms = [(factor, x) for (factor, _), x in zip(self._whole, values, strict=True)]
        priors = (prior(named[name]) for name, prior in self.normal_priors.items() if with_priors)
        return terms + [(-0.5, precision * offset * offset) for offset, precision in priors]

    def whole_at(self, theta: HostArray) -> list[HostArray]:
        """The arrays that no batch changes: the whole terms, and what all rows take from latents."""
        parts, key = self.parts(theta), self._runtime.random.key(0)
        shared = [node for node in self.slice.shared if node.latent and not node.random]
        return [x for _, x in self.whole(parts, key, True)] + evaluate(
            shared, self._known(parts, key)
        )

    def of_rows(
        self, parts: list[HostArray], key: Key, batch: Sequence[HostArray], size: int
    ) -> HostArray:
        """The log likelihood of each row of a batch. An array beyond the columns weights them."""
        xp, count, terms = self._runtime.xp, len(self.slice.columns), []
        shared = evaluate(self.slice.shared, self._known(parts, key))
        values = self.slice(shared, batch[:count], size, self._model.engine.guarded_log)
        for (factor, node), x in zip(self.per_row, values, strict=True):
            others = tuple(axis for axis in range(len(node.shape)) if axis != self.axes[node])
            x = xp.sum(x, axis=others) if others else x
            terms.append(x if factor == 1 else factor * x)
        total = sum(terms[1:], terms[0])
        return total * batch[count] if len(batch) > count else total

    def _known(self, parts: list[HostArray], key: Key) -> Mapping[Node, HostArray]:
        model = self._model
        known = dict(zip(model.parts, parts, strict=True))
        return {**self._folded, **known, **model.engine.seed(model.key, key)}

    def _normal(self, site: Site) -> NormalPrior | None:
        """A fixed normal prior's gradient is one product; autodiff makes several passes of it."""
        model, nodes = self._model, [site.weight, *map(site.parameters.get, ("loc", "scale"))]
        is_plain = not site.observed and site.distribution == "Normal" and not model.untraceable
        if (
            not is_plain
            or site.value.size < _LARGE_PRIOR
            or any(x is None or x.varies for x in nodes)
        ):
            return None
        weight, loc, scale = (without_repeats(model.engine.constant(x)) for x in nodes if x)
        centre, precision = (
            self._runtime.arrays.place(x) for x in (loc * 1.0, weight / scale**2.0)
        )
        is_centred = not loc.any()
        return lambda value: (value if is_centred else value - centre, precision)
