"""Read a model as factors and lattices, and check that reading against the host."""

import contextlib
from collections.abc import Container, Iterator, Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from minibatch_mcmc.arrays import Array
from minibatch_mcmc.errors import CannotMinibatch
from minibatch_mcmc.graph.addends import Addend
from minibatch_mcmc.graph.nodes import Node
from minibatch_mcmc.graph.operations import Basic
from minibatch_mcmc.kernels.gibbs.lattices import Lattice, read_lattice
from minibatch_mcmc.model.domains import Domains
from minibatch_mcmc.model.traced import Site
from minibatch_mcmc.model.verification import Part, Reading, verify
from minibatch_mcmc.targets.factors.elements import Elements
from minibatch_mcmc.targets.factors.expansion import Factors, expand

_SHARES = 0.3, 0.8
_SMALL, _MORE_POINTS = 10**4, 16  # factors and array elements; further states for such a model


class SiteFactors(NamedTuple):
    site: Site
    addends: list[tuple[Addend, list[Factors]]]  # the arrays that the site sums up
    lattice: Lattice | None = None

    @property
    def groups(self) -> list[Factors]:
        return [group for _, groups in self.addends for group in groups]


def read_site(
    elements: Elements, domains: Domains, site: Site, bounded: Container[str]
) -> SiteFactors:
    """The terms of the `bounded` sites are not multiplied out."""
    with naming(site):
        if site.distribution.endswith(".Pairwise") and domains.is_discrete.any():
            return SiteFactors(site, [], read_lattice(elements, domains, site))
        whole = site.name in bounded
        addends = elements.addends(site)
        return SiteFactors(
            site, [(x, list(expand(elements, site.name, x, whole))) for x in addends]
        )


@contextlib.contextmanager
def naming(site: Site) -> Iterator[None]:
    try:
        yield
    except CannotMinibatch as cause:
        raise CannotMinibatch(f"at site '{site.name}', {cause}") from None


def check_reading(elements: Elements, domains: Domains, sites: Sequence[SiteFactors]) -> None:
    """Each term must change between random states as the host's does, and so must each total.

    A small model's terms are compared at more states, since a misreading may show in only a few.
    """
    parts, rng = [part for site in sites for part in _parts(site)], np.random.default_rng(0)

    def compare(chosen: Sequence[bool], shares: Sequence[float]) -> None:
        def read(points: Array, _: Sequence[Array]) -> Reading:
            by_point = [[x for site in sites for x in _terms(site, point)] for point in points]
            return Reading(list(map(np.array, compress(zip(*by_point, strict=True), chosen))))

        points = np.array([_probe(elements, domains, share, rng) for share in shares])
        verify(elements.model, list(compress(parts, chosen)), read, points, drops_constants=True)

    compare([True] * len(parts), _SHARES)
    is_term = [bool(part.inside) or not part.rows for part in parts]
    size = sum(len(group.weights) for site in sites for group in site.groups)
    size += sum(site.site.log_prob.width for site in sites)
    if domains.is_discrete.any() and size <= _SMALL and any(is_term):
        compare(is_term, [0.0] * _MORE_POINTS)


def _probe(elements: Elements, domains: Domains, share: float, rng: np.random.Generator) -> Array:
    """A `share` of the discrete latents is at its highest state, or weak couplings would cancel."""
    is_aligned = domains.is_discrete & (rng.random(len(domains.lowest)) < share)
    values = np.where(is_aligned, domains.highest, domains.draw(rng))
    return np.where(domains.is_free, values, elements.theta)


def _is_itself(site: SiteFactors) -> bool:
    return [addend for addend, _ in site.addends] == [(1.0, site.site.log_prob)]


def _parts(site: SiteFactors) -> list[Part]:
    if _is_itself(site):
        return [Part([site.site])]
    inside = [
        Part([site.site], node.size, inside=[(factor, _flat(node))])
        for (factor, node), _ in site.addends
        if node.size
    ]
    return [*inside, Part([site.site], rows=1)]


def _flat(node: Node) -> Node:
    return Node(Basic.RESHAPE, (node.size,), (node,), lambda x: x.reshape(-1), kind=node.kind)


def _terms(site: SiteFactors, point: Array) -> list[Array]:
    """An array for each of the site's `_parts`."""
    arrays = []
    for (_, node), groups in site.addends:
        arrays.append(np.zeros(node.size))
        for _, weights, formula, terms in groups:
            values = formula.evaluate([point[v] for v in formula.variables], formula.columns)
            arrays[-1] += np.bincount(terms, weights * values, node.size)
    if _is_itself(site):
        return arrays
    total = sum(x.sum() for x in arrays) + (site.lattice.total(point) if site.lattice else 0)
    return [*(x for x in arrays if len(x)), np.array([total])]
