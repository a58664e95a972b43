"""Recognise a formula in a graph, by comparison with the host's own trace of that formula."""

import math
from typing import Any

import numpy as np

from minibatch_mcmc.arrays import HostFunction
from minibatch_mcmc.graph import scalars
from minibatch_mcmc.graph.engine import Engine
from minibatch_mcmc.graph.nodes import Node
from minibatch_mcmc.graph.operations import Basic

_Pairs = list[tuple[Node, Node]]
_ROUNDING = 2e-7  # by which two spellings of a constant differ in float32


def written_out_links(xp: Any, erf: HostFunction) -> list[tuple[str, float, HostFunction]]:
    """Inverse links as people write them by hand, for `Engine.link_templates`."""
    return [
        ("logit", -1.0, lambda x: 1 / (1 + xp.exp(x))),
        ("logit", 1.0, lambda x: xp.exp(x) / (1 + xp.exp(x))),
        ("probit", math.sqrt(2), lambda x: 0.5 * (1 + erf(x))),
        ("probit", math.sqrt(2), lambda x: (1 + erf(x)) / 2),
        ("inverse_softplus", 1.0, lambda x: xp.log1p(xp.exp(x))),
    ]


def match(engine: Engine, template: Node, node: Node) -> Node | None:
    """The node that stands for the template's one variable, if `node` is the same formula."""

    def unify(pairs: _Pairs, variable: Node | None) -> Node | None:
        if not pairs:
            return variable
        wanted, found = map(_past_copies, pairs[0])
        if wanted.op is Basic.LATENT:
            return unify(pairs[1:], found) if variable in (None, found) else None
        if not wanted.latent:
            is_same = not found.latent and _same_constant(engine, wanted, found)
            return unify(pairs[1:], variable) if is_same else None
        if wanted.op != found.op or len(wanted.inputs) != len(found.inputs):
            return None
        commutes = wanted.op in (scalars.add, scalars.multiply)
        for inputs in [found.inputs, found.inputs[::-1]][: 1 + commutes]:
            operands = list(zip(wanted.inputs, inputs, strict=True))
            if result := unify(operands + pairs[1:], variable):
                return result
        return None

    return unify([(template, node)], None)


def _past_copies(node: Node) -> Node:
    while node.op is Basic.COPY:
        node = node.inputs[0]
    return node


def _same_constant(engine: Engine, wanted: Node, found: Node) -> bool:
    return np.allclose(engine.constant(found), engine.constant(wanted).flat[0], _ROUNDING, 0)
