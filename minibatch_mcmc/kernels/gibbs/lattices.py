"""A `pairwise` site: its few strong offsets become listed edges, and all sites share the rest."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from minibatch_mcmc.arrays import Array, Shape
from minibatch_mcmc.errors import CannotMinibatch
from minibatch_mcmc.graph import scalars
from minibatch_mcmc.kernels.gibbs.incidence import LARGEST_DRAWN, strong_above
from minibatch_mcmc.kernels.gibbs.tables import Tabulated, Turned
from minibatch_mcmc.model.couplings import pair_sum, signed_offsets
from minibatch_mcmc.model.domains import Domains
from minibatch_mcmc.model.traced import Site
from minibatch_mcmc.model.validation import InvalidModel
from minibatch_mcmc.targets.factors.elements import Elements
from minibatch_mcmc.targets.factors.formula import Formula

_MOST_LISTED = 2**22, 32  # edges in all, or offsets


class Lattice(NamedTuple):
    """Two sites that lie `offsets[k]` apart add `weights[k] * table[their states]`."""

    first: int  # the first site's place in the latents
    shape: Shape  # of three axes
    torus: Shape
    offsets: Array  # each one's negative is there too
    weights: Array
    table: Array

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def take(self, chosen: Array) -> Lattice:
        return self._replace(offsets=self.offsets[chosen], weights=self.weights[chosen])

    def strongest(self, is_wanted: Array) -> Array:
        """The wanted offsets, less any that memory has no room to list. Equal weights go together."""
        sizes, most = np.abs(self.weights), max(_MOST_LISTED[0] // self.size, _MOST_LISTED[1])
        return is_wanted & (sizes > (np.sort(sizes)[-most - 1] if len(sizes) > most else 0))

    def neighbours(self, sites: Array, offsets: Array | int) -> tuple[Array, Array]:
        """The sites at the offsets with these numbers, and whether they exist."""
        places = np.stack(np.unravel_index(sites, self.shape), -1) + self.offsets[offsets]
        places %= self.torus
        others = np.ravel_multi_index(tuple(np.moveaxis(places, -1, 0)), self.shape, mode="clip")
        return others, np.all(places < self.shape, axis=-1)

    def total(self, values: Array) -> float:
        """The site's term at these values of the latents."""
        weights = np.zeros(self.torus)
        weights[tuple(self.offsets.T)] = self.weights
        states = values[self.first : self.first + self.size].reshape(self.shape)
        return float(pair_sum(np, states, np.arange(len(self.table)), weights, self.table))

    def pairs(self) -> Tabulated:
        """Each coupled pair, once."""
        sites = np.arange(self.size)[:, None]
        others, exists = self.neighbours(sites, np.arange(len(self.weights)))
        site, offset = np.nonzero(exists & (others > sites))
        variables = [self.first + site, self.first + others[site, offset]]
        kinds = np.zeros(len(site), np.int32)
        return Tabulated(variables, self.weights[offset], kinds, self.table[None])


def read_lattice(elements: Elements, domains: Domains, site: Site) -> Lattice | None:
    """None if the free latents do not change the site's term."""
    states, weights, table = (site.parameters[name] for name in ("states", "weights", "table"))
    if any(map(elements.moves, (table, site.weight))):
        raise CannotMinibatch("its table, scale or mask depends on the latents")
    if not elements.moves(states):
        return None
    formula = Formula(elements, [(states, np.arange(states.size, dtype=np.int32))])
    places, count = formula.variables[0], domains.states
    is_plain = all(op is scalars.trunc for op, _ in formula.expression.lines)
    if not is_plain or (np.diff(places) != 1).any() or domains.lowest[places].any():
        raise CannotMinibatch("its states are not one latent site's")
    cells = np.array(elements.value(table), float)
    is_valid = np.isfinite(cells).all() and np.allclose(cells, cells.T)
    if not is_valid or len(cells) <= domains.highest[places].max():
        raise InvalidModel(
            f"At site '{site.name}', the table must be finite and symmetric, with a row per state."
        )
    cells = np.pad(cells, (0, max(count - len(cells), 0)), "edge")[:count, :count]
    shape, torus = ((1, 1, *node.shape)[-3:] for node in (states, weights))
    # A scale or a mask weights the whole term, and a plate repeats it.
    scale = (np.ones(site.log_prob.shape) * elements.value(site.weight)).sum()
    values = scale * elements.value(weights).reshape(torus).astype(float)
    where = np.nonzero(values)
    offsets = np.stack([signed_offsets(n)[at] for n, at in zip(torus, where, strict=True)], 1)
    return Lattice(int(places[0]), shape, torus, offsets, values[where], cells)


def add_lattices(
    turned: Turned, lattices: Sequence[Lattice], rate: float | None
) -> tuple[Array, Array]:
    """Lattice `k`'s shared entries belong to an extra variable, `size + k`, and name offsets.

    Gives each such lattice's first site, shape, torus and size; and the offsets.
    """
    geometry, offsets = np.zeros((0, 8), np.int64), np.zeros((0, 3), np.int32)
    for lattice in lattices:
        kinds, sites = np.zeros(len(lattice.weights), int), np.arange(lattice.size, dtype=np.int32)
        tables, ranges = turned.place(lattice.table[None], kinds, lattice.weights)
        is_listed = lattice.strongest(ranges > (LARGEST_DRAWN if rate else strong_above(ranges)))
        for at in np.flatnonzero(is_listed).tolist():
            others, exists = lattice.neighbours(sites, at)
            owners, others = lattice.first + sites[exists], lattice.first + others[exists]
            payload = [np.full(len(owners), tables[at], np.int32), others]
            turned.add_entries(owners, np.full(len(owners), ranges[at]), payload)
        if shared := int((~is_listed).sum()):
            owner = np.full(shared, len(turned.fields) + len(geometry))
            payload = [tables[~is_listed], len(offsets) + np.arange(shared)]
            turned.add_entries(owner, ranges[~is_listed], payload)
            row = [lattice.first, *lattice.shape, *lattice.torus, lattice.size]
            geometry = np.vstack([geometry, row])
            offsets = np.vstack([offsets, lattice.offsets[~is_listed] % lattice.torus])
    return geometry, offsets.astype(np.int32)
