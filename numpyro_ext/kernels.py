"""The public kernels: each of the core's methods, under NumPyro's driver."""

from minibatch_mcmc.interface.docstrings import documented
from minibatch_mcmc.kernels.gibbs import method as gibbs
from minibatch_mcmc.kernels.sgmcmc import methods as sgmcmc
from minibatch_mcmc.kernels.tunamh import method as tunamh
from numpyro_ext.driver.gibbs_block import GibbsBlock
from numpyro_ext.driver.kernel import Kernel
from numpyro_ext.passages import PASSAGES


class TunaMH(tunamh.TunaMH, Kernel):
    pass


class PoissonGibbs(gibbs.PoissonGibbs, GibbsBlock):
    pass


class SGLD(sgmcmc.SGLD, Kernel):
    pass


class SGHMC(sgmcmc.SGHMC, Kernel):
    pass


class CyclicalSGLD(sgmcmc.CyclicalSGLD, Kernel):
    pass


class CyclicalSGHMC(sgmcmc.CyclicalSGHMC, Kernel):
    pass


class AMAGOLD(sgmcmc.AMAGOLD, Kernel):
    pass


for _kernel in (TunaMH, PoissonGibbs, SGLD, SGHMC, CyclicalSGLD, CyclicalSGHMC, AMAGOLD):
    documented(PASSAGES, _kernel)
