"""Prove from the graph that a link of an array is affine in the coefficients."""

import contextlib
import functools
import operator

import numpy as np
from scipy import special

from minibatch_mcmc.arrays import Array
from minibatch_mcmc.errors import CannotMinibatch
from minibatch_mcmc.graph import scalars
from minibatch_mcmc.graph.axes import loops
from minibatch_mcmc.graph.engine import Engine
from minibatch_mcmc.graph.moves import is_chosen_by_latents, origins
from minibatch_mcmc.graph.nodes import Node
from minibatch_mcmc.graph.operations import AddAt, Basic, Broadcast, Move, is_sum, is_view
from minibatch_mcmc.graph.patterns import match
from minibatch_mcmc.targets.predictors.affine import Affine
from minibatch_mcmc.targets.predictors.coefficients import LINKS, Lookup

_SHIFTS = {"identity": scalars.subtract, "log": scalars.divide}


class Linearizer:
    """Walks back from an array until what is left no longer grows with the rows.

    The links are `identity`, `reciprocal`, `log`, `logit`, `probit` and `inverse_softplus`.
    """

    def __init__(self, engine: Engine, widest: int, longest: int) -> None:
        """A coefficient has fewer than `longest` elements, and needs no array as large as `widest`."""
        self._engine, self._widest, self._longest = engine, widest, longest
        self._known: dict[tuple[Node, str], Affine] = {}

    def is_coefficient(self, node: Node) -> bool:
        return node.width < self._widest and node.size < self._longest

    def affine(self, node: Node, link: str = "identity") -> Affine:
        """`link(node)` as an affine array. Raises `CannotMinibatch` where it is not one."""
        if (node, link) not in self._known:
            self._known[node, link] = self._derive(node, link).broadcast(node.shape)
        return self._known[node, link]

    def affine_up_to_shift(self, node: Node, link: str) -> Affine:
        """The same, less anything constant along the last axis, which softmax ignores."""
        if node.latent and not self.is_coefficient(node):
            first = node.inputs[0]
            if is_view(node.op) and node.shape == first.shape:
                return self.affine_up_to_shift(first, link)
            if node.op is _SHIFTS[link] and _is_per_row(node.inputs[1]):
                return self.affine_up_to_shift(first, link)
            if (node.op, link) == (scalars.exp, "log"):
                return self.affine_up_to_shift(first, "identity")
        return self.affine(node, link)

    def _derive(self, node: Node, link: str) -> Affine:
        if node.op in (Basic.COPY, Basic.RESHAPE):
            return self.affine(node.inputs[0], link).reshape(node.shape)
        if isinstance(node.op, Broadcast):
            return self.affine(node.inputs[0], link).broadcast(node.shape, node.op.axes)
        if not node.latent:
            return Affine.constant(_link_of_constant(link, self._engine.constant(node)))
        if self.is_coefficient(node) and link in LINKS:
            return Affine.of(Lookup(node, link), node.shape)
        if link == "identity" and node.stated is not node:
            return self.affine(node.stated)
        rule = {"identity": self._linear, "log": self._logarithm}.get(link, self._templated)
        result = rule(node, link)
        if result is None and isinstance(node.op, Move):
            return self._moved(node, link)
        if result is None:
            raise CannotMinibatch(f"a row depends on the other rows through `{node.name}`", node)
        return result

    def _linear(self, node: Node, link: str) -> Affine | None:
        match node.op:
            case scalars.add | scalars.subtract | scalars.multiply | scalars.negative:
                return node.op(*map(self.affine, node.inputs))
            case scalars.divide:
                return self.affine(node.inputs[0]) * self.affine(node.inputs[1], "reciprocal")
            case scalars.log:
                return self.affine(node.inputs[0], "log")
            case AddAt() if not node.inputs[1].latent:
                base, places, addends = node.inputs
                at = self._engine.constant(places).ravel()
                return self.affine(base) + self.affine(addends).added_at(at, node.size)
        return self._summed(node) if is_sum(node.op) else None

    def _logarithm(self, node: Node, link: str) -> Affine | None:
        match node.op:
            case scalars.exp:
                return self.affine(node.inputs[0])
            case scalars.sqrt:
                return self.affine(node.inputs[0], link) * 0.5
            case scalars.multiply | scalars.divide:
                left, right = (self.affine(source, link) for source in node.inputs)
                return left + right if node.op is scalars.multiply else left - right
        return None

    def _templated(self, node: Node, link: str) -> Affine | None:
        for name, factor, template in self._engine.link_templates():
            if name == link and (inner := match(self._engine, template, node)):
                return self.affine(inner) * factor
        return None

    def _summed(self, node: Node) -> Affine:
        shape, placements = loops(node)
        pairs = zip(node.inputs, placements, strict=True)
        factors = (self.affine(x).broadcast(shape, axes) for x, axes in pairs)
        return functools.reduce(operator.mul, factors).sum(
            tuple(range(len(node.shape), len(shape)))
        )

    def _moved(self, node: Node, link: str) -> Affine:
        if is_chosen_by_latents(node):
            raise CannotMinibatch("a selection (`where`, or an index) depends on the latents")
        origin, starts = origins(self._engine, node)
        origin = origin.astype(np.int64)
        parts = []
        for source, start in starts:
            chosen = (origin >= start) & (origin < start + source.size)
            if chosen.any():
                flat = np.where(chosen, origin - start, origin[chosen].flat[0] - start)
                where = np.unravel_index(flat, source.shape) if source.shape else ()
                part = self.affine(source, link).take(where, node.shape)
                parts.append(part if chosen.all() else part * chosen.astype(np.float32))
        return functools.reduce(operator.add, parts)


def _is_per_row(node: Node) -> bool:
    return node.shape[-1:] in ((), (1,))


def _link_of_constant(link: str, value: Array) -> Array:
    if link == "identity":
        return value
    value = value.astype(np.float64)
    with np.errstate(all="ignore"), contextlib.suppress(KeyError):
        # A zero exposure makes its row constant, which a tiny one does as well.
        return LINKS[link](np, np.where(value == 0, 1e-300, value))
    return special.ndtri(value) if link == "probit" else value + np.log(-np.expm1(-value))
