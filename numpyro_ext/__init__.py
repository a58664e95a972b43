"""Minibatch MCMC kernels for NumPyro."""

from minibatch_mcmc.couplings import Couplings
from minibatch_mcmc.errors import BoundViolation, FullDataWarning
from minibatch_mcmc.store.folder import open_run
from numpyro_ext import baselines, zoo
from numpyro_ext.pairwise import pairwise
from numpyro_ext.poisson_gibbs import PoissonGibbs
from numpyro_ext.results import diagnose, predict, reweight, to_arviz
from numpyro_ext.resumable import run_resumable
from numpyro_ext.stochastic_gradient import AMAGOLD, SGHMC, SGLD, CyclicalSGHMC, CyclicalSGLD
from numpyro_ext.tunamh import TunaMH

__all__ = [
    "AMAGOLD",
    "SGHMC",
    "SGLD",
    "BoundViolation",
    "Couplings",
    "CyclicalSGHMC",
    "CyclicalSGLD",
    "FullDataWarning",
    "PoissonGibbs",
    "TunaMH",
    "baselines",
    "diagnose",
    "open_run",
    "pairwise",
    "predict",
    "reweight",
    "run_resumable",
    "to_arviz",
    "zoo",
]
