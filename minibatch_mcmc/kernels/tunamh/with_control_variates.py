"""Choose the default chain's moves, all of which are proposed from the surrogate."""

import math
from dataclasses import replace

import numpy as np

from minibatch_mcmc.approximation.jumps import tries_for
from minibatch_mcmc.approximation.mixture import Component, Mixture
from minibatch_mcmc.approximation.tails import with_tails
from minibatch_mcmc.approximation.weighing import fitted
from minibatch_mcmc.errors import CannotMinibatch
from minibatch_mcmc.kernels.tunamh.bounded_chain import ChainBuilder
from minibatch_mcmc.kernels.tunamh.chain import TunaChain
from minibatch_mcmc.kernels.tunamh.local import Hamiltonian, WithinMode
from minibatch_mcmc.kernels.tunamh.pilot import Shape, misfit
from minibatch_mcmc.kernels.tunamh.prior import BATCH, Prior
from minibatch_mcmc.kernels.tunamh.steps import Steps
from minibatch_mcmc.kernels.tunamh.surrogate import Surrogate
from minibatch_mcmc.targets.predictors.linear import LinearLikelihood

_LEAST_JUMP_ACCEPTANCE = 0.4
_LEAST_BETWEEN_MODES = 0.1  # the same, where no local move could do the work


def build_chain(
    prior: Prior, likelihood: LinearLikelihood, shape: Shape, chi: float, rng: np.random.Generator
) -> TunaChain:
    """Pick collapsed moves, independence proposals or HMC. Raises `CannotMinibatch` if none pays."""
    builder = ChainBuilder(prior, likelihood, shape, chi)
    if mixture := _mixture(builder.surrogate(), shape, rng):
        builder.cover(mixture, rng)

    def hamiltonian(leapfrog_steps: int) -> Hamiltonian:
        return WithinMode(leapfrog_steps, mixture) if mixture else Hamiltonian(leapfrog_steps)

    if shape.collapsed:
        chain = builder.chain(shape.collapsed, local_steps=15, jumps=1)
        rehearsal = _tune(chain, rng)
        step_size = float(rehearsal.step_size[-1])
        steps = math.ceil(
            0.7 / (rehearsal.acceptance_rate.mean() * (1 - math.cos(step_size)) + 0.01)
        )
        builder.require_gain(rehearsal.rows_read.mean() * steps, gradients=8)
        return replace(chain, step_size=step_size, steps_per_draw=min(steps, 8))

    if mixture or misfit(prior, shape.fit, rng) < 1.5:
        chain = builder.chain(hamiltonian(2), local_steps=1, jumps=BATCH - 1)
        rehearsal = chain.block(rng, chain.init(rng, None, 0), BATCH)[1]
        acceptance = float(np.clip(rehearsal.acceptance_rate.mean(), 0.01, 0.99))
        if acceptance > (_LEAST_BETWEEN_MODES if shape.modes else _LEAST_JUMP_ACCEPTANCE):
            steps = math.ceil(math.log(0.15) / math.log(1 - acceptance))
            steps = tries_for(acceptance) if mixture else steps
            builder.require_gain(rehearsal.rows_read.mean() * steps, gradients=1)
            # The rougher the fit, the more often a local move must free a chain that sticks.
            jumps = 1023 if acceptance > 0.85 else 255 if acceptance > 0.7 else 63
            return replace(chain, jumps=jumps, steps_per_draw=steps)
        del chain  # its tables are as long as the data
    if shape.modes:
        raise CannotMinibatch(f"the posterior has {len(shape.modes)} modes, far from Gaussian")

    chain = builder.chain(hamiltonian(shape.leapfrog_steps), local_steps=15, jumps=1)
    rehearsal = _tune(chain, rng)
    step_size = float(rehearsal.step_size[-1])
    # Where the remainder forces shorter trajectories, the chain diffuses across the posterior.
    steps = math.ceil(1.5 * max(1, shape.duration / (shape.leapfrog_steps * step_size)) ** 2)
    builder.require_gain(rehearsal.rows_read.mean() * steps, shape.leapfrog_steps)
    return replace(chain, step_size=step_size, steps_per_draw=min(steps, 8))


def _mixture(surrogate: Surrogate, shape: Shape, rng: np.random.Generator) -> Mixture | None:
    """None if there is one mode, with no heavy tail."""
    components = [Component(mode.frame, mode.log_mass) for mode in shape.modes]
    if components:
        energies = surrogate.energy(np.array([mode.frame.mean for mode in shape.modes]))[0]
        if not np.ptp(energies - [mode.energy for mode in shape.modes]) < 1:
            raise CannotMinibatch(
                f"the posterior has {len(components)} modes, too far apart for one quadratic"
            )
    components = components or [Component(shape.fit.whitening, 0.0)]
    components = [with_tails(surrogate.energy, component) for component in components]
    if not (shape.modes or components[0].tails):
        return None
    return fitted(surrogate.energy, components, rng)[1].mixture


def _tune(chain: TunaChain, rng: np.random.Generator) -> Steps:
    """The second of two blocks of warm-up."""
    state, _ = chain.block(rng, chain.init(rng, None, BATCH), chain.most_draws)
    return chain.block(rng, state, chain.most_draws)[1]
