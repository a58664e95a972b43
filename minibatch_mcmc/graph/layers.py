"""Tell a network from a regression. Its weights are not identified, and have no one mode."""

from collections.abc import Callable, Iterable

from minibatch_mcmc.graph.nodes import Node, ancestors
from minibatch_mcmc.graph.operations import Contract, Opaque


def factors_of(node: Node) -> list[Node]:
    """The two sides of a matrix product or a convolution. Any other node has none."""
    if isinstance(node.op, Opaque):
        return [node.inputs[at] for at in node.op.factors]
    return list(node.inputs) if isinstance(node.op, Contract) else []


def hidden_units(terms: Iterable[Node], is_first: Callable[[Node], bool]) -> list[Node]:
    """The arrays that derive from a first layer, and are multiplied by latents again."""
    activations: set[Node] = set()
    found: list[Node] = []
    for node in ancestors(terms):
        factors = factors_of(node)
        if all(factor.latent for factor in factors):
            found += activations.intersection(factors)
        if (factors and is_first(node)) or activations.intersection(node.inputs):
            activations.add(node)
    return found


def has_hidden_layer(terms: Node) -> bool:
    """Whether rows of data are multiplied by a matrix of latents, and the result by latents again."""

    def is_first(node: Node) -> bool:
        data, weights = factors_of(node)
        is_wide = len(node.shape) > 1 and data.shape[:1] == terms.shape[:1]
        return is_wide and weights.latent and not data.latent

    return bool(hidden_units([terms], is_first))
