"""Choose where a traced density is cut into linear predictors, and a formula of them."""

import functools
from collections import Counter
from collections.abc import Callable

from minibatch_mcmc.graph import scalars
from minibatch_mcmc.graph.moves import is_chosen_by_latents
from minibatch_mcmc.graph.nodes import Node
from minibatch_mcmc.graph.operations import AddAt, Move, is_sum, is_view


class Cut:
    """A sum is a predictor if nothing else uses its parts.

    The largest affine subgraphs would not do: `y * eta` is one, and would copy the design.

    Attributes:
        constants: The last nodes that the latents do not change.
    """

    def __init__(self, term: Node, is_coefficient: Callable[[Node], bool]) -> None:
        self._is_coefficient, self._uses = is_coefficient, Counter[Node]()
        self._is_linear = functools.cache(self._linear)
        self.constants: list[Node] = []
        pending = [_past_views(term)]
        while pending:
            for x in map(_past_views, pending.pop().inputs):
                self._uses[x] += 1
                if self._uses[x] == 1 and not x.latent:
                    self.constants.append(x)
                elif self._uses[x] == 1 and not is_coefficient(x):
                    pending.append(x)

    def is_predictor(self, node: Node) -> bool:
        joins = is_sum(node.op) or node.op == AddAt() or sum(x.latent for x in node.inputs) > 1
        return joins and not isinstance(node.op, Move) and self._is_linear(node)

    def _linear(self, node: Node) -> bool:
        latent = [_past_views(x) for x in node.inputs if x.latent]
        parts = [x for x in latent if not self._is_coefficient(x)]
        if not all(self._uses[x] == 1 and self._is_linear(x) for x in parts):
            return False
        match node.op:
            case scalars.add | scalars.subtract | scalars.negative | AddAt():
                return True
            case Move():
                return not is_chosen_by_latents(node)
            case scalars.divide:
                return not node.inputs[1].latent
            case scalars.multiply if len(latent) == 2:  # as in `scale * z[group]`
                return len(parts) == 1 and isinstance(parts[0].op, Move)
        return len(latent) == 1 and (node.op is scalars.multiply or is_sum(node.op))


def _past_views(node: Node) -> Node:
    while is_view((node := node.stated).op):
        node = node.inputs[0]
    return node
