"""Minibatch MCMC kernels for Pyro."""

from minibatch_mcmc.errors import BoundViolation, FullDataWarning
from pyro_ext.export import to_arviz
from pyro_ext.stochastic_gradient import AMAGOLD, SGHMC, SGLD, CyclicalSGHMC, CyclicalSGLD
from pyro_ext.tunamh import TunaMH

__all__ = ["AMAGOLD", "SGHMC", "SGLD", "CyclicalSGHMC", "CyclicalSGLD", "BoundViolation", "FullDataWarning", "TunaMH", "to_arviz"]
