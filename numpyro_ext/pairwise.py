"""A factor over all coupled pairs of a field's sites."""

from typing import Any, ClassVar

import jax.numpy as jnp
import numpyro
from numpyro.distributions import Unit, constraints

from minibatch_mcmc.arrays import HostArray
from minibatch_mcmc.interface.docstrings import documented
from minibatch_mcmc.model.couplings import Couplings, pair_sum
from numpyro_ext.passages import PASSAGES


class Pairwise(Unit):
    """Keeps its parts, which PoissonGibbs reads in place of the sum."""

    arg_constraints: ClassVar[dict[str, Any]] = dict.fromkeys(
        ("log_factor", "states", "weights", "table"), constraints.dependent
    )

    def __init__(self, states: HostArray, weights: HostArray, table: HostArray) -> None:
        self.states, self.weights, self.table = states, weights, table
        super().__init__(pair_sum(jnp, states, jnp.arange(len(table)), weights, table))


def pairwise(name: str, states: HostArray, couplings: Couplings, table: HostArray) -> None:
    """$pairwise"""
    couplings.check(jnp.shape(states), jnp.shape(table))
    factor = Pairwise(states, jnp.asarray(couplings.weights), jnp.asarray(table, float))
    numpyro.sample(name, factor, obs=jnp.empty(0), infer={"is_auxiliary": True})


documented(PASSAGES, pairwise)
