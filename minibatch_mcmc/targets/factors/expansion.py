"""Multiply out a site's log density, as far as it takes to reach factors of a few variables."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from minibatch_mcmc.arrays import Array
from minibatch_mcmc.errors import CannotMinibatch
from minibatch_mcmc.graph import scalars
from minibatch_mcmc.graph.addends import Addend
from minibatch_mcmc.graph.axes import reduced_length
from minibatch_mcmc.graph.nodes import Node, ancestors
from minibatch_mcmc.graph.operations import is_sum
from minibatch_mcmc.graph.scalar_op import ScalarOp
from minibatch_mcmc.targets.factors.elements import Elements, operands
from minibatch_mcmc.targets.factors.formula import LONGEST_UNROLLED, Formula

MOST_FACTORS = 2**27


class Factors(NamedTuple):
    """Factor `e` is `weights[e]` times the formula at its variables and columns."""

    site: str
    weights: Array
    formula: Formula
    terms: Array  # the element of the expanded array that each factor belongs to


class _Product(NamedTuple):
    weights: Array
    terms: Array
    nodes: tuple[tuple[Node, Array], ...]

    def take(self, kept: Array) -> _Product:
        nodes = tuple((node, index[kept]) for node, index in self.nodes)
        return _Product(self.weights[kept], self.terms[kept], nodes)


def expand(elements: Elements, site: str, addend: Addend, whole: bool) -> Iterator[Factors]:
    """The factors whose sum is that of `addend`, less a constant. `whole` makes each element one."""

    @functools.cache
    def has_long_sum(node: Node) -> bool:
        inner = ancestors([node], stop=lambda x: not elements.moves(x))
        sums = (x for x in inner if is_sum(x.op) and elements.moves(x))
        return any(reduced_length(x) > LONGEST_UNROLLED for x in sums)

    factor, total = addend
    terms = np.arange(total.size, dtype=np.int32)
    pending = [_Product(np.full(total.size, factor), terms, ((total, terms),))]
    while pending:
        product = _without_constants(elements, pending.pop())
        if not product.nodes or not len(product.weights):
            continue
        for at, (node, _) in enumerate(() if whole else product.nodes):
            spreads = len(product.nodes) == 1 or has_long_sum(node)
            if parts := _one_level(elements, product, at, spreads):
                pending += parts
                break
        else:
            yield Factors(site, product.weights, Formula(elements, product.nodes), product.terms)


def _without_constants(elements: Elements, product: _Product) -> _Product:
    weights = product.weights
    for node, index in product.nodes:
        weights = weights if elements.moves(node) else weights * elements.values(node, index)
    nodes = tuple(pair for pair in product.nodes if elements.moves(pair[0]))
    product = _Product(weights, product.terms, nodes)
    return product if weights.all() else product.take(weights != 0)


def _one_level(elements: Elements, product: _Product, at: int, spreads: bool) -> list[_Product]:
    """Rewrite one node of the product. Sums are multiplied out only if it `spreads`."""
    (node, index), weights, terms = product.nodes[at], product.weights, product.terms
    others = product.nodes[:at] + product.nodes[at + 1 :]
    if node in elements.starts:
        return []
    sources = elements.copied_from(node, index)
    if sources and (spreads or len(sources) == 1):
        parts = [
            (_Product(weights, terms, (*others, (x, places))), kept) for x, places, kept in sources
        ]
        return [part if kept is None else part.take(kept) for part, kept in parts]
    if not elements.is_arithmetic(node):
        return []
    if is_sum(node.op) and spreads:
        length = reduced_length(node)
        if len(index) * length > MOST_FACTORS:
            raise CannotMinibatch(
                f"it has over {MOST_FACTORS:,} terms; `pairwise` states them without a list"
            )
        each = np.repeat(np.arange(len(index), dtype=np.int32), length)
        positions = np.tile(np.arange(length, dtype=np.int32), len(index))
        rest = _Product(weights, terms, others).take(each)
        return [rest._replace(nodes=(*rest.nodes, *operands(node, index[each], positions)))]
    if not isinstance(node.op, ScalarOp) or (node.kind != "f" and node.op is not scalars.multiply):
        return []

    def times(factor: Array | float, *pairs: tuple[Node, Array]) -> _Product:
        return _Product(factor * weights, terms, (*others, *pairs))

    match node.op:
        case scalars.multiply | scalars.negative:
            return [times(-1 if node.op is scalars.negative else 1, *operands(node, index))]
        case scalars.divide if not elements.moves(node.inputs[1]):
            above, below = operands(node, index)
            return [_Product(weights / elements.values(*below), terms, (*others, above))]
        case scalars.add | scalars.subtract if spreads:
            left, right = operands(node, index)
            return [times(1, left), times(1 if node.op is scalars.add else -1, right)]
    return []
