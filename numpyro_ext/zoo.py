"""Ready-made models. Each is a plain model of its host."""

import jax.numpy as jnp
import numpyro
from numpyro.distributions import Bernoulli, Categorical

from minibatch_mcmc import fields
from minibatch_mcmc.arrays import Array, HostArray
from numpyro_ext.pairwise import pairwise


class _Primitives:
    factor, pairwise = staticmethod(numpyro.factor), staticmethod(pairwise)

    @staticmethod
    def array(values: Array) -> HostArray:
        return jnp.asarray(values)

    @staticmethod
    def states(name: str, logits: HostArray) -> HostArray:
        return numpyro.sample(name, Categorical(logits=logits).to_event(logits.ndim - 1))

    @staticmethod
    def bits(name: str, logits: HostArray) -> HostArray:
        return numpyro.sample(name, Bernoulli(logits=logits).to_event(logits.ndim))


class Potts(fields.Potts):
    host = _Primitives


class Ising(fields.Ising):
    host = _Primitives


class RBM(fields.RBM):
    host = _Primitives
