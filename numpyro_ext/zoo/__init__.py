"""Ready-made models. Each is a plain model of its host. docs/zoo.md has their options."""

from minibatch_mcmc.zoo import bnn, fields, gp, networks
from numpyro_ext.zoo.primitives import Primitives

__all__ = ["BNN", "GP", "RBM", "DeepKernelGP", "Ising", "Potts", "ResNet"]


class BNN(bnn.BNN):
    __doc__, host = bnn.BNN.__doc__, Primitives()


class ResNet(networks.ResNet):
    __doc__, host = networks.ResNet.__doc__, Primitives()


class GP(gp.GP):
    __doc__, host = gp.GP.__doc__, Primitives()


class DeepKernelGP(gp.DeepKernelGP):
    __doc__, host = gp.DeepKernelGP.__doc__, Primitives()


class Potts(fields.Potts):
    __doc__, host = fields.Potts.__doc__, Primitives()


class Ising(fields.Ising):
    __doc__, host = fields.Ising.__doc__, Primitives()


class RBM(fields.RBM):
    __doc__, host = fields.RBM.__doc__, Primitives()
