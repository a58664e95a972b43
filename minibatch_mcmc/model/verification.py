"""The one check of a reading of a model against the host's own run of that model."""

import contextlib
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from minibatch_mcmc.arrays import Array
from minibatch_mcmc.errors import SHAPE_ERRORS, CannotMinibatch
from minibatch_mcmc.graph.addends import Addend
from minibatch_mcmc.graph.by_rows import for_some_rows
from minibatch_mcmc.graph.nodes import Node
from minibatch_mcmc.graph.rounding import rounding_errors
from minibatch_mcmc.model.traced import Site, TracedModel

_PLAIN_ROUNDING = 32  # units in the last place, for a formula that cancels little
_GRADIENT_ROUNDING = 256  # the same, relative to the largest entry of a latent site's gradient
_COARSEST = 0.03  # a term with a larger relative error says nothing of its gradient
_NUDGE = 64  # units in the last place: past any kink that rounding could cross
_POINTS = 2
_MANY_TERMS = 2**18  # beyond this, values that keep their constants are compared at one point
_BLOCK = 2**14  # terms whose temporaries stay in cache
_SOME_TERMS = 2000  # of a site that is too large for a run on all its rows
# The probes' ranges: near zero; then in order and positive, across the hosts' own box, and far apart.
_NEAR_ZERO, _RISING = 0.3, ((0, 1), (-2, 2), (0, 10))


class NotANumber(CannotMinibatch):
    """The host gives NaN at too many of the points, so that nothing can be checked there."""


@dataclass(frozen=True)
class Part:
    """What one array of a reading stands for: the log density of some sites.

    Attributes:
        sites: Their terms are added up.
        rows: None for one site's terms, flattened; a length, for sums along all axes but the
            rows'; or 1, for a single total.
        subset: The places in that array which the reading gives, if not all. A model that is not
            `fits_in_memory` is compared there with its graph, for want of a run by the host.
        inside: Factors and arrays that the sites sum up themselves, to be taken in their place. The
            host shows only the sum, so these come from the graph, and have no gradient compared.
        axes: The rows' axis in each array whose first axis is not that.
    """

    sites: Sequence[Site]
    rows: int | None = None
    subset: Array | None = None
    inside: Sequence[Addend] = ()
    axes: Mapping[Node, int] = field(default_factory=dict)

    @property
    def addends(self) -> Sequence[Addend]:
        return self.inside or [(1.0, site.log_prob) for site in self.sites]

    @property
    def size(self) -> int:
        if self.subset is not None:
            return len(self.subset)
        return self.rows or self.addends[0][1].size


class Reading(NamedTuple):
    terms: Sequence[Array]  # for each part, as (points, part.size)
    gradients: Array | None = None  # of the weighted sum of all terms, as (points, latents)


Reader = Callable[[Array, Sequence[Array]], Reading]


def verify(
    model: TracedModel,
    parts: Sequence[Part],
    read: Reader,
    points: Array | None = None,
    drops_constants: bool = False,
) -> None:
    """Raise `CannotMinibatch`, naming the site, unless a reading is what the host computes.

    Every term must agree at every point, up to rounding. The allowance is at first a few units in the
    last place of the term. If that is not enough, it is measured on the model's own operations. The
    errors of terms that a part adds up are taken as independent, so that the allowance of a total
    grows as the root of their number. A NaN in the reading never passes.

    Args:
        model: With continuous latents, or raw.
        parts: What each array of the reading stands for.
        read: `read(points, weights)` gives a `Reading`. `weights` has a vector for each part, with
            an entry for each of its terms. A reading of values only, as of a raw model, ignores them.
        points: As (points, latents). They are rounded to the model's precision, and those where
            the host gives NaN are left out. Too few left raises `NotANumber`. By default they
            are unconstrained points near zero, or others if the host gives NaN there.
        drops_constants: Whether each term may be off by a constant of its own. Then the changes
            from the point where a term is known best are compared, and infinite terms must match.

    For instance, to check the totals of one site of a raw model, less a constant:

        def read(points, weights):
            return Reading([np.array([[total(point)] for point in points])])

        verify(model, [Part([site], rows=1)], read, points, drops_constants=True)
    """
    comparison = _Comparison(model, parts, drops_constants)
    count = 1 if max(part.size for part in parts) > _MANY_TERMS and not drops_constants else _POINTS
    *first, last = _probes(count, model.layout.size) if points is None else [points]
    with np.errstate(all="ignore"):
        for some in first:
            with contextlib.suppress(NotANumber):
                return comparison.run(read, some)
        return comparison.run(read, last)


def _probes(count: int, size: int) -> list[Array]:
    """A model may need latents to be positive or in order, without a prior that says so."""
    unit = np.random.default_rng(0).random((count, size))
    rising = np.cumsum(unit + 1, 1) / (2 * size)
    return [_NEAR_ZERO * (2 * unit - 1), *(low + (high - low) * rising for low, high in _RISING)]


def some_terms(model: TracedModel, term: Node) -> Array | None:
    """A part's `subset`, in order: None if the host can run the model on all rows."""
    if model.fits_in_memory:
        return None
    return np.unique(np.random.default_rng(0).integers(term.size, size=_SOME_TERMS))


def verify_graph(model: TracedModel, points: Array | None = None) -> None:
    """Check the traced graph itself, on all rows: each site's terms, and unless raw, gradients."""
    engine, nodes = model.engine, [site.log_prob for site in model.sites]

    def read(points: Array, weights: Sequence[Array]) -> Reading:
        if model.is_raw:
            results = [(engine.run(nodes, point), np.zeros(0)) for point in points]
        else:
            results = [
                engine.run_with_gradient(nodes, x, weights) for x in points.astype(model.dtype)
            ]
        terms, gradients = zip(*results, strict=True)
        by_site = [np.reshape(x, (len(points), -1)) for x in zip(*terms, strict=True)]
        return Reading(by_site, None if model.is_raw else np.array(gradients))

    try:
        verify(model, [Part([site]) for site in model.sites], read, points)
    except (KeyError, *SHAPE_ERRORS) as error:
        raise CannotMinibatch(f"a second run of the model is unlike the first ({error})") from None


class _Comparison:
    def __init__(self, model: TracedModel, parts: Sequence[Part], drops_constants: bool) -> None:
        self._model, self._parts, self._drops_constants = model, parts, drops_constants
        self._eps = float(np.finfo(model.dtype).eps)
        self._has_host = model.fits_in_memory or any(part.subset is None for part in parts)

    def run(self, read: Reader, points: Array) -> None:
        points = points.astype(self._model.dtype).astype(np.float64)
        weights = [self._weights(part) for part in self._parts]
        runs = [self._reference(point, weights) for point in points]
        valid = [not any(np.isnan(x).any() for row in values for x in row) for values, _ in runs]
        if sum(valid) <= self._drops_constants:
            raise NotANumber("its log density is NaN at the points where it was to be checked")
        points, runs = points[valid], [run for run, kept in zip(runs, valid, strict=True) if kept]
        ours, gradients = read(points, weights)
        theirs = [[values[at] for values, _ in runs] for at in range(len(self._parts))]
        expected = None if gradients is None or not self._has_host else [g for _, g in runs]
        is_plain = all(map(self._agrees_plainly, self._parts, ours, theirs, strict=True))
        if is_plain and not self._other_slope(gradients, expected):
            return

        coarseness = 0.0
        for at, part in enumerate(self._parts):
            terms, error = self._terms_and_errors(part, theirs[at], slice(None))
            error += np.array([self._measured_error(part, x) for x in points])
            error[self._is_clamped(part, points, ours[at])] = np.inf
            if (wrong := self._differs(ours[at], terms, error)).any():
                raise CannotMinibatch(_mismatch(part, wrong))
            relative = np.nan_to_num(error / (np.abs(terms) + 1), posinf=1).max(0)
            weights[at] = weights[at] * (relative < _COARSEST)
            coarseness = max(coarseness, math.sqrt(np.mean((relative * (weights[at] != 0)) ** 2)))
        if expected is not None:
            expected = [self._reference(point, weights)[1] for point in points]
            jumps = self._jumps(points, weights, expected)
            if name := self._other_slope(
                read(points, weights).gradients, expected, coarseness, jumps
            ):
                raise CannotMinibatch(f"the gradient for '{name}' as read differs from the host's")

    def _jumps(self, points: Array, weights: Sequence[Array], expected: Sequence[Any]) -> Array:
        """By latent, how far the host's own gradient moves within rounding, as at a ReLU's kink."""
        nudges = _NUDGE * self._eps * np.random.default_rng(0).uniform(-1, 1, points.shape)
        nearby = [
            [self._reference(x, weights)[1] for x in points * (1 + side * nudges)]
            for side in (1, -1)
        ]
        changes = np.nan_to_num(np.abs(np.array(nearby) - np.array(expected)), posinf=0)
        return np.asarray(2 * changes.max((0, 1)))

    def _weights(self, part: Part) -> Array:
        """Random signs keep the sum small, so that one term's gradient still shows in it."""
        if part.inside or part.size == 1:
            return np.full(part.size, 0.0 if part.inside else 1.0, self._model.dtype)
        centred = np.random.default_rng(0).random(part.size, self._model.dtype) - 0.5
        return centred * (4 / math.sqrt(part.size))

    def _reference(
        self, point: Array, weights: Sequence[Array]
    ) -> tuple[list[list[Array]], Array | None]:
        """The value of each addend of each part, and the gradient."""
        terms: dict[str, Array] = {}
        model, gradient = self._model, None
        if self._has_host:
            by_site = None if model.is_raw else self._by_site(weights)
            try:
                terms, gradient = model.host_run(point.astype(model.dtype), by_site)
            except RuntimeError as error:  # torch's Cholesky factor raises where JAX's is NaN
                raise NotANumber(f"it cannot be run where it was to be checked ({error})") from None
        # In a float64 model, torch keeps a latent in float32 if its prior has only plain numbers.
        if any(x.dtype == np.float32 for x in terms.values()):
            self._eps = float(np.finfo(np.float32).eps)
        values = []
        for part in self._parts:
            nodes = [node for _, node in part.addends]
            if part.inside or not self._has_host:
                values.append(self._from_graph(part, nodes, point))
            else:
                values.append(_all_rows_first(part, [terms[site.name] for site in part.sites]))
        return values, gradient

    def _by_site(self, weights: Sequence[Array]) -> Mapping[str, Array]:
        result = {s.name: np.zeros(s.log_prob.shape, self._model.dtype) for s in self._model.sites}
        for part, weight in zip(self._parts, weights, strict=True):
            for site in () if part.inside else part.sites:
                view = _by_row(part, result[site.name], part.axes.get(site.log_prob, 0))
                view[part.subset if part.subset is not None else ...] += weight.reshape(
                    -1, *[1] * (view.ndim - 1)
                )
        return result

    def _from_graph(self, part: Part, nodes: Sequence[Node], point: Array) -> list[Array]:
        engine = self._model.engine
        if not self._has_host and part.subset is not None:
            try:
                return [_some_terms(self._model, part, node, point) for node in nodes]
            except (CannotMinibatch, *SHAPE_ERRORS):
                pass  # its rows mix, so all of them are needed
        return _all_rows_first(part, engine.run(nodes, point))

    def _agrees_plainly(self, part: Part, ours: Array, theirs: Sequence[Sequence[Array]]) -> bool:
        blocks = (slice(start, start + _BLOCK) for start in range(0, part.size, _BLOCK))
        return not any(
            self._differs(ours[:, rows], *self._terms_and_errors(part, theirs, rows)).any()
            for rows in blocks
        )

    def _terms_and_errors(
        self, part: Part, values: Sequence[Sequence[Array]], rows: slice
    ) -> tuple[Array, Array]:
        """As (points, rows). A log density near zero is a difference of numbers near one."""
        addends = [
            np.array([x[rows] for x in at_points], float) for at_points in zip(*values, strict=True)
        ]
        terms = sum(by * x.sum(-1) for (by, _), x in zip(part.addends, addends, strict=True))
        sizes = [np.where(np.isfinite(x), np.abs(x) + 1, 0) for x in addends]
        return np.asarray(terms), _PLAIN_ROUNDING * self._eps * _combined(part, sizes)

    def _measured_error(self, part: Part, point: Array) -> Array:
        model, nodes = self._model, [node for _, node in part.addends]
        errors = rounding_errors(
            model.engine, nodes, model.dtype, self._eps, lambda x: self._from_graph(part, x, point)
        )
        return _combined(part, errors)

    def _is_clamped(self, part: Part, points: Array, ours: Array) -> Array:
        """The hosts keep a probability above a floor, at most `eps`, which the model does not ask for.

        A term is past what the host can tell if its probability is at the floor, and the reading too
        finds the outcome rarer than that.
        """
        site, result = part.sites[0], np.zeros(ours.shape, bool)
        if (
            part.rows
            or part.inside
            or "probs" not in site.parameters
            or site.rows != site.log_prob.size
        ):
            return result
        floor, engine = 2 * self._eps, self._model.engine
        for at, point in enumerate(points):
            probs, weight = engine.run([site.parameters["probs"], site.weight], point)
            least = probs.min(-1) if probs.ndim > len(site.shape) else np.minimum(probs, 1 - probs)
            least, weight = (
                _rows_first(part, np.broadcast_to(x, site.shape))[:, 0] for x in (least, weight)
            )
            result[at] = (least <= floor) & (ours[at] < weight * math.log(floor))
        return result

    def _differs(self, ours: Array, theirs: Array, error: Array) -> Array:
        """For each term. An infinite `error` waives the comparison at that point, but for NaN."""
        gap, is_finite = ours - theirs, np.isfinite(theirs)
        if self._drops_constants:
            base_gap, base_error = gap[0], np.full(gap.shape[1], np.inf)
            for at in range(len(gap)):
                is_finer = is_finite[at] & (error[at] < base_error)
                base_gap = np.where(is_finer, gap[at], base_gap)
                base_error = np.where(is_finer, error[at], base_error)
            gap, error = gap - base_gap, error + np.where(is_finite, base_error, 0)
        agrees = np.where(is_finite, np.abs(gap) <= error, ours == theirs)
        return np.asarray((~(agrees | np.isinf(error)) | np.isnan(ours)).any(0))

    def _other_slope(
        self,
        ours: Array | None,
        expected: Sequence[Array | None] | None,
        coarseness: float = 0.0,
        jumps: Array | None = None,
    ) -> str:
        """A latent site whose gradient differs. Where the host's is not finite, there is no truth."""
        if ours is None or expected is None:
            return ""
        theirs = np.array(expected, np.float64)
        sizes = np.abs(np.nan_to_num(theirs, posinf=0, neginf=0))
        terms = max(node.size for part in self._parts for _, node in part.addends)
        share = self._eps * (_GRADIENT_ROUNDING + math.sqrt(terms)) + coarseness
        leak = _PLAIN_ROUNDING * self._eps * sizes.max(initial=0)
        for name, at in self._model.layout.slices.items():
            allowance = share * (sizes[:, at].max(initial=0) + 1) + leak
            allowance += 0 if jumps is None else jumps[at].max(initial=0)
            agrees = np.abs(ours[:, at] - theirs[:, at]) <= allowance
            if not agrees[np.isfinite(theirs[:, at])].all():
                return name
        return ""


def _by_row(part: Part, terms: Array, axis: int) -> Array:
    """A view, whose first axis is the part's."""
    if part.rows is None:
        return terms.reshape(-1)
    return terms[None] if part.rows == 1 else np.moveaxis(terms, axis, 0)


def _all_rows_first(part: Part, values: Sequence[Array]) -> list[Array]:
    pairs = zip(part.addends, values, strict=True)
    return [_rows_first(part, x, part.axes.get(node, 0)) for (_, node), x in pairs]


def _rows_first(part: Part, terms: Array, axis: int = 0) -> Array:
    """As (part.size, the terms to be added up)."""
    terms = _by_row(part, np.asarray(terms), axis)
    terms = terms if part.subset is None else terms[part.subset]
    return terms.reshape(len(terms), math.prod(terms.shape[1:]))


def _some_terms(model: TracedModel, part: Part, node: Node, point: Array) -> Array:
    assert part.subset is not None
    width = 1 if part.rows else math.prod(node.shape[1:])
    rows, places = np.divmod(part.subset, width)
    terms = for_some_rows(model.engine, node, point)(rows).reshape(len(rows), -1)
    return terms if part.rows else np.take_along_axis(terms, places[:, None], 1)


def _combined(part: Part, errors: Sequence[Array]) -> Array:
    """The root of the sum of squares."""
    pairs = zip(part.addends, errors, strict=True)
    return np.sqrt(sum(by**2 * np.square(x).sum(-1) for (by, _), x in pairs))


def _mismatch(part: Part, wrong: Array) -> str:
    names = " and ".join(f"'{site.name}'" for site in part.sites)
    if part.size == 1:
        return f"the log density of {names} as read differs from the host's"
    first = np.argmax(wrong) if part.subset is None else part.subset[np.argmax(wrong)]
    return (
        f"{wrong.sum():,} of the terms of {names} as read differ from the host's, first at row "
        f"{first}: a row's term may depend on its place or on the other rows"
    )
