"""Ready-made models. Each is a plain model of its host."""

import pyro
import torch
from pyro.distributions import Bernoulli, Categorical

from minibatch_mcmc import fields
from minibatch_mcmc.arrays import Array, HostArray
from pyro_ext.pairwise import pairwise


class _Primitives:
    factor, pairwise = staticmethod(pyro.factor), staticmethod(pairwise)

    @staticmethod
    def array(values: Array) -> HostArray:
        return torch.as_tensor(values, dtype=torch.get_default_dtype())

    @staticmethod
    def states(name: str, logits: HostArray) -> HostArray:
        return pyro.sample(name, Categorical(logits=logits).to_event(logits.ndim - 1))

    @staticmethod
    def bits(name: str, logits: HostArray) -> HostArray:
        return pyro.sample(name, Bernoulli(logits=logits).to_event(logits.ndim))


class Potts(fields.Potts):
    host = _Primitives


class Ising(fields.Ising):
    host = _Primitives


class RBM(fields.RBM):
    host = _Primitives
