"""Map unconstrained space onto a latent's support."""

from typing import Any

import torch
from torch.distributions import Transform, biject_to, constraints
from torch.distributions.transforms import IndependentTransform

from minibatch_mcmc.model.validation import InvalidModel


def bijection(support: Any) -> Transform:
    """Torch's `biject_to`; and for a mixture, which that lacks, the one that its parts share."""
    if isinstance(support, constraints.independent):
        inner = bijection(support.base_constraint)
        return IndependentTransform(inner, support.reinterpreted_batch_ndims)
    if type(support).__name__ != "MixtureSameFamilyConstraint":
        return biject_to(support)
    if any(map(torch.is_tensor, vars(support.base_constraint).values())):
        raise InvalidModel(
            "A latent's prior is a mixture whose parts have bounds of their own. Sample it from one "
            "distribution that covers them all, and add the mixture's density with `factor`."
        )
    return bijection(support.base_constraint)
