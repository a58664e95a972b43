"""Ready-made models. Each is a plain model of its host. docs/zoo.md has their options."""

from minibatch_mcmc.interface.docstrings import documented
from minibatch_mcmc.zoo import bnn, fields, gp, networks
from pyro_ext.passages import PASSAGES
from pyro_ext.zoo.primitives import Primitives

__all__ = ["BNN", "GP", "RBM", "DeepKernelGP", "Ising", "Potts", "ResNet"]


class BNN(bnn.BNN):
    host = Primitives()


class ResNet(networks.ResNet):
    host = Primitives()


class GP(gp.GP):
    host = Primitives()


class DeepKernelGP(gp.DeepKernelGP):
    host = Primitives()


class Potts(fields.Potts):
    host = Primitives()


class Ising(fields.Ising):
    host = Primitives()


class RBM(fields.RBM):
    host = Primitives()


for _name in __all__:
    documented(PASSAGES, globals()[_name])
