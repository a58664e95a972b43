"""Minibatch MCMC kernels for NumPyro."""

from minibatch_mcmc.errors import BoundViolation, FullDataWarning
from numpyro_ext.export import to_arviz
from numpyro_ext.stochastic_gradient import AMAGOLD, SGHMC, SGLD, CyclicalSGHMC, CyclicalSGLD
from numpyro_ext.tunamh import TunaMH

__all__ = ["AMAGOLD", "SGHMC", "SGLD", "CyclicalSGHMC", "CyclicalSGLD", "BoundViolation", "FullDataWarning", "TunaMH", "to_arviz"]
