"""Minibatch MCMC kernels for Pyro."""

from minibatch_mcmc.couplings import Couplings
from minibatch_mcmc.errors import BoundViolation, FullDataWarning
from minibatch_mcmc.store.folder import open_run
from pyro_ext import baselines, zoo
from pyro_ext.pairwise import pairwise
from pyro_ext.poisson_gibbs import PoissonGibbs
from pyro_ext.results import diagnose, predict, reweight, to_arviz
from pyro_ext.resumable import run_resumable
from pyro_ext.stochastic_gradient import AMAGOLD, SGHMC, SGLD, CyclicalSGHMC, CyclicalSGLD
from pyro_ext.tunamh import TunaMH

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
