"""Choose the default chain's moves, all of which are proposed from the surrogate."""

import math
from dataclasses import replace

import numpy as np

from minibatch_mcmc.approximation.jumps import tries_for
from minibatch_mcmc.approximation.mixture import Component, Mixture
from minibatch_mcmc.approximation.tails import with_tails
from minibatch_mcmc.approximation.weighing import fitted
from minibatch_mcmc.errors import CannotMinibatch
from minibatch_mcmc.kernels.tunamh.bounded_chain import COLLAPSED_GRADIENTS, ChainBuilder
from minibatch_mcmc.kernels.tunamh.chain import TunaChain
from minibatch_mcmc.kernels.tunamh.jumps import jumps_for, steps_for
from minibatch_mcmc.kernels.tunamh.local import Hamiltonian, WithinMode
from minibatch_mcmc.kernels.tunamh.pilot import Shape, misfit
from minibatch_mcmc.kernels.tunamh.steps import Steps
from minibatch_mcmc.kernels.tunamh.surrogate import Surrogate
from minibatch_mcmc.targets.predictors.linear import LinearLikelihood
from minibatch_mcmc.targets.predictors.prior import BATCH, Prior

_MOST_MISFIT = 1.5  # nats; beyond this, independence proposals are not worth a rehearsal
_LEAST_JUMP_ACCEPTANCE = 0.4  # below this, Hamiltonian moves are cheaper for each effective draw
_LEAST_BETWEEN_MODES = 0.1  # the same, where no local move could do the work
_LOCAL_STEPS = 15  # for each jump, where jumps serve only to leave a far start
# About log 2, so that a draw of collapsed moves halves the correlation with the last.
_RENEWAL = 0.7
_TRAJECTORIES = 1.5  # for each draw, if each crosses the posterior; some are rejected or short
_LEAST_RATE = 0.01  # keeps a count of steps finite, if a rehearsal accepted nothing
_MOST_STEPS = 8  # for each draw; a slower chain then shows it in its effective size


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
        chain = builder.chain(shape.collapsed, _LOCAL_STEPS, jumps=1)
        rehearsal = _tune(chain, rng)
        step_size = float(rehearsal.step_size[-1])
        renewal = rehearsal.acceptance_rate.mean() * (1 - math.cos(step_size))
        steps = math.ceil(_RENEWAL / (renewal + _LEAST_RATE))
        builder.require_gain(rehearsal.rows_read.mean() * steps, COLLAPSED_GRADIENTS)
        return replace(chain, step_size=step_size, steps_per_draw=min(steps, _MOST_STEPS))

    if mixture or misfit(prior, shape.fit, rng) < _MOST_MISFIT:
        chain = builder.chain(hamiltonian(2), local_steps=1, jumps=BATCH - 1)
        rehearsal = chain.block(rng, chain.init(rng, None, 0), BATCH)[1]
        acceptance = float(np.clip(rehearsal.acceptance_rate.mean(), _LEAST_RATE, 1 - _LEAST_RATE))
        if acceptance > (_LEAST_BETWEEN_MODES if shape.modes else _LEAST_JUMP_ACCEPTANCE):
            steps = (tries_for if mixture else steps_for)(acceptance)
            builder.require_gain(rehearsal.rows_read.mean() * steps, gradients=1)
            return replace(chain, jumps=jumps_for(acceptance), steps_per_draw=steps)
        del chain  # its tables are as long as the data
    if shape.modes:
        raise CannotMinibatch(f"the posterior has {len(shape.modes)} modes, far from Gaussian")

    chain = builder.chain(hamiltonian(shape.leapfrog_steps), _LOCAL_STEPS, jumps=1)
    rehearsal = _tune(chain, rng)
    step_size = float(rehearsal.step_size[-1])
    # Where the remainder forces shorter trajectories, the chain diffuses across the posterior.
    steps = math.ceil(
        _TRAJECTORIES * max(1, shape.duration / (shape.leapfrog_steps * step_size)) ** 2
    )
    builder.require_gain(rehearsal.rows_read.mean() * steps, shape.leapfrog_steps)
    return replace(chain, step_size=step_size, steps_per_draw=min(steps, _MOST_STEPS))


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
