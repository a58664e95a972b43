"""Prove that an array is affine in the latents."""

from minibatch_mcmc.graph import scalars
from minibatch_mcmc.graph.moves import is_chosen_by_latents
from minibatch_mcmc.graph.nodes import Node, ancestors
from minibatch_mcmc.graph.operations import AddAt, Basic, Move, is_sum, is_view

_LINEAR = (Basic.LATENT, scalars.add, scalars.subtract, scalars.negative, AddAt())


def is_affine(output: Node) -> bool:
    nodes = ancestors([output], lambda x: not x.latent or x.stated is not x)
    return all(
        _keeps_affine(x) if x.stated is x else is_affine(x.stated) for x in nodes if x.latent
    )


def _keeps_affine(node: Node) -> bool:
    latent = [at for at, x in enumerate(node.inputs) if x.latent]
    if isinstance(node.op, Move):
        return not is_chosen_by_latents(node)
    if node.op is scalars.multiply or is_sum(node.op):
        return len(latent) == 1
    return latent == [0] if node.op is scalars.divide else node.op in _LINEAR or is_view(node.op)
