"""Tell a network from a regression. Its weights are not identified, and have no one mode."""

from minibatch_mcmc.graph.nodes import Node, ancestors

PRODUCTS = ("contract", "addmm", "convolution", "conv_general_dilated")


def has_hidden_layer(terms: Node) -> bool:
    """Whether data are multiplied by latents, and the result by latents again."""
    hidden: set[Node] = set()
    for node in ancestors([terms]):
        factors = node.inputs[1:] if node.op == "addmm" else node.inputs[:2]
        latent = [x.latent for x in factors] if node.op in PRODUCTS else []
        if latent == [True, True] and hidden.intersection(factors):
            return True
        is_first = latent == [False, True] and factors[0].shape[:1] == terms.shape[:1]
        is_first = is_first and len(node.shape) > 1
        if is_first or hidden.intersection(node.inputs):
            hidden.add(node)
    return False
