"""Minibatch MCMC kernels for Pyro."""

from minibatch_mcmc.errors import BoundViolation, FullDataWarning
from minibatch_mcmc.model.couplings import Couplings
from minibatch_mcmc.results.storage.folder import open_run
from pyro_ext import baselines, zoo
from pyro_ext.driver.results import diagnose, explain, predict, reweight, to_arviz
from pyro_ext.driver.resumable import run_resumable
from pyro_ext.kernels import AMAGOLD, SGHMC, SGLD, CyclicalSGHMC, CyclicalSGLD, PoissonGibbs, TunaMH
from pyro_ext.pairwise import pairwise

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
    "explain",
    "open_run",
    "pairwise",
    "predict",
    "reweight",
    "run_resumable",
    "to_arviz",
    "zoo",
]
