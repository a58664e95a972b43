"""A `pairwise` site: its few strong offsets become listed edges, and all sites share the rest."""

import math

import numpy as np

from minibatch_mcmc.couplings import signed_offsets
from minibatch_mcmc.domains import Domains
from minibatch_mcmc.errors import CannotMinibatch
from minibatch_mcmc.factors.elements import Elements
from minibatch_mcmc.factors.formula import Formula
from minibatch_mcmc.gibbs.incidence import strong_above
from minibatch_mcmc.gibbs.tables import Turned
from minibatch_mcmc.model import Site
from minibatch_mcmc.validation import InvalidModel

_MOST_LISTED = 2**22, 32  # edges in all, or offsets


class Lattices:
    """Lattice `k`'s shared entries belong to an extra variable, `size + k`, and name offsets."""

    def __init__(self, domains: Domains, turned: Turned, rate: float | None) -> None:
        self._domains, self._turned, self._rate = domains, turned, rate
        self.geometry = np.zeros((0, 8), np.int64)  # the first site, shape, torus and size
        self.offsets = np.zeros((0, 3), np.int32)

    def add(self, elements: Elements, site: Site) -> None:
        states, weights, table = (site.parameters[name] for name in ("states", "weights", "table"))
        if not elements.moves(states):
            return
        formula = Formula(elements, [(states, np.arange(states.size, dtype=np.int32))])
        places, count = formula.variables[0], self._domains.states
        is_plain = all(op == "trunc" for op, *_ in formula.lines) and (np.diff(places) == 1).all()
        if not is_plain or elements.moves(table) or self._domains.lowest[places].any():
            raise CannotMinibatch(
                "its states are not one latent site's, or its table depends on them"
            )
        cells = np.array(elements.value(table), float)
        if len(cells) <= self._domains.highest[places].max() or not np.allclose(cells, cells.T):
            raise InvalidModel(
                f"At site '{site.name}', the table must be symmetric, with a row per state."
            )
        cells = np.pad(cells, (0, max(count - len(cells), 0)), "edge")[:count, :count]
        shape, torus = ((1, 1, *node.shape)[-3:] for node in (states, weights))
        values = elements.value(weights).reshape(torus).astype(float)
        where = np.nonzero(values)
        offsets = np.stack([signed_offsets(n)[at] for n, at in zip(torus, where, strict=True)], 1)
        tables, ranges = self._turned.place(cells[None], np.zeros(len(offsets), int), values[where])

        is_listed = ranges > (math.inf if self._rate else strong_above(ranges))
        most = max(_MOST_LISTED[0] // states.size, _MOST_LISTED[1])
        is_listed[np.argsort(-ranges, kind="stable")[most:]] = False
        sites = np.indices(shape).reshape(3, -1).T
        for offset, place, size in zip(
            offsets[is_listed], tables[is_listed], ranges[is_listed], strict=True
        ):
            others = (sites + offset) % torus
            inside = (others < shape).all(1)
            others = places[np.ravel_multi_index(tuple(others[inside].T), shape)]
            payload = [np.full(len(others), place, np.int32), others]
            self._turned.add_entries(places[inside], np.full(len(others), size), payload)
        if shared := int((~is_listed).sum()):
            owner = np.full(shared, len(self._domains.lowest) + len(self.geometry))
            payload = [tables[~is_listed], len(self.offsets) + np.arange(shared)]
            self._turned.add_entries(owner, ranges[~is_listed], payload)
            self.geometry = np.vstack([self.geometry, [places[0], *shape, *torus, states.size]])
            self.offsets = np.vstack([self.offsets, offsets[~is_listed] % torus]).astype(np.int32)
