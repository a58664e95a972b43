"""Minibatch MCMC kernels for NumPyro."""

from minibatch_mcmc.errors import BoundViolation, FullDataWarning
from minibatch_mcmc.model.couplings import Couplings
from minibatch_mcmc.results.storage.folder import open_run
from numpyro_ext import baselines, zoo
from numpyro_ext.driver.results import diagnose, explain, predict, reweight, to_arviz
from numpyro_ext.driver.resumable import run_resumable
from numpyro_ext.kernels import (
    AMAGOLD,
    SGHMC,
    SGLD,
    CyclicalSGHMC,
    CyclicalSGLD,
    PoissonGibbs,
    TunaMH,
)
from numpyro_ext.pairwise import pairwise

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
