"""Decide from the factors alone whether single-site updates could freeze, and add moves if so."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np
from scipy import sparse

from minibatch_mcmc.arrays import Array
from minibatch_mcmc.kernels.gibbs.blocks import BlockMove, choose_blocks
from minibatch_mcmc.kernels.gibbs.clusters import WEAK, ClusterMove
from minibatch_mcmc.kernels.gibbs.factor_list import FactorList
from minibatch_mcmc.kernels.gibbs.incidence import Incidence
from minibatch_mcmc.kernels.gibbs.lattices import Lattice
from minibatch_mcmc.kernels.gibbs.tables import Tabulated, add_fields, interactions
from minibatch_mcmc.model.domains import Domains

Move = Callable[[Array, np.random.Generator], int]  # changes the states; gives the factors read

_TIE = 3.0  # one coupling this strong holds its variables
_MARGIN = 1.05  # by which mean-field theory, which always orders too early, must be exceeded
_MOST_LISTED = 2**20  # pairs of a lattice that are all listed
# Variables examined for blocks, in a sweep that is built once and in one built for each draw.
_MOST_IN_BLOCKS = {False: 2**15, True: 2**9}


def joint_moves(
    domains: Domains,
    groups: Sequence[Tabulated],
    lattices: Sequence[Lattice],
    incidence: Incidence,
    is_single_use: bool,
) -> list[Move]:
    """None for a weakly coupled field. Each leaves the law unchanged, and so does their sequence."""
    counts, joint = domains.counts, [group for group in groups if len(group.variables) > 1]
    if not _may_freeze(incidence, counts):
        return []
    is_held = _is_held(counts, joint, lattices)
    if not is_held.any():
        return []
    fields, unlisted, is_listed = np.zeros((len(counts), domains.states)), [], counts > 0
    for group in groups:
        if len(group.variables) == 1:
            add_fields(fields, group.variables[0], group)
    for lattice in lattices:
        is_small = lattice.size * len(lattice.weights) <= 2 * _MOST_LISTED
        chosen = (
            lattice.strongest(np.abs(lattice.weights) * np.ptp(lattice.table) >= WEAK) | is_small
        )
        joint.append(lattice.take(chosen).pairs())
        if not chosen.all():
            unlisted.append(lattice.take(~chosen))
            is_listed[lattice.first : lattice.first + lattice.size] = False
    moves: list[Move] = [ClusterMove(counts, fields, joint, unlisted)]
    couplings, most = _couplings(joint, is_listed), _MOST_IN_BLOCKS[is_single_use]
    if blocks := list(choose_blocks(couplings, is_held, counts, most)):
        moves.append(BlockMove(counts, fields, FactorList.of(joint), blocks))
    return moves


def _ordering_total(counts: Array) -> Array:
    """The sum of couplings at which a mean-field Potts model with this many states orders."""
    q = np.maximum(counts, 2 + 1e-6)  # the formula is 0/0 at two states
    return _MARGIN * 2 * (q - 1) / (q - 2) * np.log(q - 1)


def _may_freeze(incidence: Incidence, counts: Array) -> bool:
    """A first look, at the ranges that the sweep has already."""
    totals = np.diff(np.append(0.0, incidence.ranges.cumsum())[incidence.starts])
    totals = totals[: len(counts)] + totals[len(counts) :].sum()
    is_strong = incidence.ranges.max(initial=0) >= _TIE or (totals > _ordering_total(counts)).any()
    return bool(is_strong)


def _strengths(tables: Array) -> Array:
    """Of each table: the range of what no field could express, negative if it favours unlike states."""
    joint = interactions(tables)[0]
    diagonal = np.einsum(joint, [0, *[1] * (joint.ndim - 1)], [0])
    return np.ptp(joint.reshape(len(joint), -1), axis=1) * np.where(diagonal < 0, -1, 1)


def _is_held(counts: Array, groups: Sequence[Tabulated], lattices: Sequence[Lattice]) -> Array:
    """Couplings of opposite signs frustrate each other, so each sign is summed by itself."""
    totals, is_tied = np.zeros((len(counts), 2)), np.zeros(len(counts), bool)
    for group in groups:
        strengths = group.weights * _strengths(group.tables)[group.kinds]
        for owners in group.variables:
            keys = 2 * owners + (strengths < 0)
            totals += np.bincount(keys, np.abs(strengths), totals.size).reshape(-1, 2)
            is_tied[owners[np.abs(strengths) >= _TIE]] = True
    for lattice in lattices:
        strengths = lattice.weights * _strengths(lattice.table[None])
        sites = slice(lattice.first, lattice.first + lattice.size)
        totals[sites] += np.bincount(strengths < 0, np.abs(strengths), 2)
        is_tied[sites] |= (np.abs(strengths) >= _TIE).any()
    return is_tied | (totals.max(1) > _ordering_total(counts))


def _couplings(groups: Sequence[Tabulated], is_listed: Array) -> sparse.csr_array:
    """Each pair's total strength. It is stored, however small, if the two share a factor."""
    total = sparse.csr_array((len(is_listed),) * 2)
    for group in groups:
        strengths = np.abs(group.weights * _strengths(group.tables)[group.kinds]) + 1e-300
        for one, other in itertools.combinations(group.variables, 2):
            kept = is_listed[one] & is_listed[other]
            total += sparse.csr_array((strengths[kept], (one[kept], other[kept])), total.shape)
    return total + total.T
