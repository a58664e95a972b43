"""Prove from the graph that a posterior is log-concave. It then has one mode, and needs no search."""

from minibatch_mcmc.graph import scalars
from minibatch_mcmc.graph.affinity import is_affine
from minibatch_mcmc.graph.nodes import Node
from minibatch_mcmc.graph.operations import is_view
from minibatch_mcmc.model.traced import Site, TracedModel

# The parameter in which each log density is concave while the others are fixed.
_CONCAVE_IN = {
    **dict.fromkeys(("Normal", "MultivariateNormal", "Laplace", "Logistic"), "loc"),
    **dict.fromkeys(("Bernoulli", "BernoulliLogits", "Binomial", "BinomialLogits"), "logits"),
    "CategoricalLogits": "logits",
}
_CONCAVE_IN_LOG = dict.fromkeys(("Poisson", "Exponential"), "rate")


def is_log_concave(model: TracedModel) -> bool:
    """False only means that there is no proof."""
    return not model.untraceable and all(_is_concave(model, site) for site in model.sites)


def _is_concave(model: TracedModel, site: Site) -> bool:
    if not site.log_prob.latent:
        return True
    if site.weight.varies or (model.engine.constant(site.weight) < 0).any():
        return False
    varying = {name: node for name, node in site.parameters.items() if node.latent}
    if name := _CONCAVE_IN.get(site.distribution):
        # A location family's density depends on its value and `loc` through their difference.
        has_plain_value = is_affine(site.value) if name == "loc" else not site.value.latent
        return has_plain_value and set(varying) <= {name} and all(map(is_affine, varying.values()))
    if (name := _CONCAVE_IN_LOG.get(site.distribution)) and set(varying) == {name}:
        return not site.value.latent and _is_log_affine(varying[name])
    return False


def _is_log_affine(rate: Node) -> bool:
    """A fixed factor, such as an exposure, only shifts the logarithm."""
    latent = [x for x in rate.inputs if x.latent]
    if is_view(rate.op) or (rate.op is scalars.multiply and len(latent) == 1):
        return _is_log_affine(latent[0])
    return rate.op is scalars.exp and is_affine(rate.inputs[0])
