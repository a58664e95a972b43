"""Minibatch MCMC kernels for NumPyro."""

from minibatch_mcmc.errors import BoundViolation, FullDataWarning
from numpyro_ext.export import to_arviz
from numpyro_ext.tunamh import TunaMH

__all__ = ["BoundViolation", "FullDataWarning", "TunaMH", "to_arviz"]
