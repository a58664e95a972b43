"""Tell a hierarchy's hyperparameters from its other latents."""

import functools
from typing import NamedTuple

import numpy as np

from minibatch_mcmc.arrays import Array
from minibatch_mcmc.graph import scalars
from minibatch_mcmc.graph.affinity import is_affine
from minibatch_mcmc.graph.axes import along
from minibatch_mcmc.graph.nodes import Node, ancestors
from minibatch_mcmc.graph.operations import Contract, Opaque
from minibatch_mcmc.graph.rows import reads_data
from minibatch_mcmc.graph.scalar_op import ScalarOp
from minibatch_mcmc.model.traced import TracedModel
from minibatch_mcmc.targets.predictors.prior import Prior

_OFF_CENTRE = 0.05, 0.1  # where the probes are made, since slopes can vanish at a centre
_LEAST_BEND = 1e-9  # relative; a smaller one is rounding
_FEWEST_EFFECTS = 4  # with fewer, a funnel is mild, and its scale may tell modes apart
_POSITIVE = scalars.exp, scalars.softplus
_MONOTONE = *_POSITIVE, scalars.sqrt, scalars.divide, scalars.expit, scalars.log


class Dependence(NamedTuple):
    """On the latents, at a point where no derivative is zero by chance."""

    is_hyper: Array  # acts nonlinearly, and jointly with others, as a scale does
    jacobian: Array  # of the coefficients
    hessian: Array  # of the prior, plus a weighted sum of the coefficients


def dependence(prior: Prior, near: Array) -> Dependence:
    """Measured for each element, which is possible once the rows are split off from the prior."""
    rng, steps = np.random.default_rng(0), np.eye(prior.size) / 4
    theta = near + rng.uniform(*_OFF_CENTRE, prior.size)
    cotangent = rng.uniform(1, 2, len(prior.at(theta).coefficients))
    _, jacobian, hessian = prior.slopes(theta, cotangent, range(prior.size))
    around = prior.batch(theta + np.concatenate([steps, -steps]), cotangent)
    ahead, behind = (np.diag(part) for part in np.split(around.gradient, 2))
    bend = ahead + behind - 2 * prior.at(theta, cotangent).gradient
    is_nonlinear = ~(np.abs(bend) <= _LEAST_BEND * (np.abs(ahead) + np.abs(behind)))
    is_joint = (hessian - np.diag(np.diag(hessian)) != 0).any(0)
    return Dependence(is_nonlinear & is_joint, jacobian, hessian)


class Scales(NamedTuple):
    """Flags, for each element."""

    certain: Array  # sets the spread of a vector of effects, through its prior or as a factor
    possible: Array  # is also any single or positive latent, for a caller that measures them
    effects: Array  # may shrink with one of those
    signed: Array  # is single, and multiplies a vector of effects as it is, with either sign
    local: Array  # is certain, and one of many in its site, as under a horseshoe prior


def scales_of(model: TracedModel) -> Scales:
    """Read from the graph of any model, a site at a time."""
    latents = [site for site in model.sites if not site.observed]
    vectors = [site for site in latents if site.value.size >= _FEWEST_EFFECTS]
    rows = max([_FEWEST_EFFECTS, *(site.rows for site in model.sites if site.observed)])

    # Latents in a curve, such as `sin(w * t)`, scale nothing. A search must be free to move them.
    @functools.cache
    def is_turning(node: Node) -> bool:
        return node.op not in _MONOTONE and _is_curve(model, node, _FEWEST_EFFECTS)

    @functools.cache
    def is_curve(node: Node) -> bool:
        return is_turning(node) or _is_curve(model, node, rows)

    factors = _factors_of(model, {site.value for site in vectors})
    factors = [x for x in ancestors(factors, is_curve) if not is_curve(x)]
    # A scale is constrained, or is made from a latent that is not, as by an exponential.
    setting = {x for x in factors if not is_affine(x)}
    setting.update(ancestors([x for x in factors if x.op in _POSITIVE], is_curve))
    for site in vectors:
        for name, x in site.parameters.items():
            if name != "loc" and not is_affine(x):
                is_matrix = x.size > site.value.size  # any curve in a covariance makes a funnel
                setting.update(ancestors([x]) if is_matrix else ancestors([x], is_turning))
    scales = Scales(*np.zeros((len(Scales._fields), model.layout.size), bool))
    for site in latents:
        at, value = model.layout.slices[site.name], site.value
        is_positive = any(node.op in _POSITIVE for node in (value, *value.inputs))
        scales.certain[at] = is_certain = value in setting
        is_pooled = any(x.latent for x in site.parameters.values()) and not is_certain
        is_possible = value.size == 1 or is_positive or is_certain
        scales.possible[at], scales.effects[at] = is_possible, is_pooled or not is_possible
        scales.signed[at] = value.size == 1 and value in factors and not is_certain
        scales.local[at] = is_certain and value.size >= _FEWEST_EFFECTS
    return scales._replace(effects=scales.effects & scales.possible.any())


def _is_curve(model: TracedModel, node: Node, least: int) -> bool:
    """Whether it bends a function of both the latents and at least this many data."""
    bent = [x.latent and reads_data(x, least) for x in node.inputs]
    match node.op:
        case scalars.add | scalars.subtract | scalars.negative:
            return False
        case scalars.multiply:
            return all(bent)
        case scalars.divide:
            return bent[1]
        case Opaque():  # one that is elementwise, unlike a covariance's root
            every = range(len(node.shape))
            return any(bent) and all(along(node, at, model.engine.along) for at in every)
    return isinstance(node.op, ScalarOp) and any(bent)


def _factors_of(model: TracedModel, effects: set[Node]) -> list[Node]:
    """What multiplies a vector of them."""
    factors = []
    for node in ancestors(site.log_prob for site in model.sites):
        is_product = node.op is scalars.multiply or isinstance(node.op, Contract)
        if is_product and all(x.latent for x in node.inputs):
            for factor, other in zip(node.inputs, node.inputs[::-1], strict=True):
                is_vector = other.size >= _FEWEST_EFFECTS and effects & set(ancestors([other]))
                factors += [factor] if is_vector and is_affine(other) else []
    return factors
