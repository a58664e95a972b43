"""A factor over all coupled pairs of a field's sites."""

from typing import Any, ClassVar

import array_api_compat.torch
import pyro
import torch
from pyro.distributions import Unit, constraints

from minibatch_mcmc.arrays import HostArray
from minibatch_mcmc.interface.docstrings import documented
from minibatch_mcmc.model.couplings import Couplings, pair_sum
from pyro_ext.passages import PASSAGES


class Pairwise(Unit):
    """Keeps its parts, which PoissonGibbs reads in place of the sum."""

    arg_constraints: ClassVar[dict[str, Any]] = dict.fromkeys(
        ("log_factor", "states", "weights", "table"), constraints.dependent
    )

    def __init__(self, states: torch.Tensor, weights: torch.Tensor, table: torch.Tensor) -> None:
        self.states, self.weights, self.table = states, weights, table
        labels = torch.arange(len(table), device=states.device)
        super().__init__(
            pair_sum(array_api_compat.torch, states, labels, weights, table), has_rsample=True
        )


def pairwise(name: str, states: torch.Tensor, couplings: Couplings, table: HostArray) -> None:
    """$pairwise"""
    weights, table = (
        torch.as_tensor(x, dtype=torch.get_default_dtype(), device=states.device)
        for x in (couplings.weights, table)
    )
    couplings.check(tuple(states.shape), tuple(table.shape))
    factor = Pairwise(states, weights, table)
    pyro.sample(name, factor, obs=factor.sample(), infer={"is_auxiliary": True})


documented(PASSAGES, pairwise)
