"""Find the modes of a model whose rows are linear predictors, and fit the heaviest."""

import functools

import numpy as np

from minibatch_mcmc.approximation.concavity import is_log_concave
from minibatch_mcmc.approximation.energy import Energies, Energy, finite, rough_rows
from minibatch_mcmc.approximation.laplace import Laplace, fit_laplace, laplace_at
from minibatch_mcmc.approximation.search import NO_MODES, Landscape, find_modes
from minibatch_mcmc.approximation.starts import Starts
from minibatch_mcmc.arrays import Array
from minibatch_mcmc.errors import CannotMinibatch
from minibatch_mcmc.kernels.tunamh.surrogate import Surrogate
from minibatch_mcmc.model.traced import TracedModel
from minibatch_mcmc.targets.predictors.linear import LinearLikelihood
from minibatch_mcmc.targets.predictors.prior import Prior

_SAME_MODE = 3.0  # standard deviations


def fit_and_search(
    model: TracedModel,
    prior: Prior,
    likelihood: LinearLikelihood,
    starts: Starts,
    rng: np.random.Generator,
) -> tuple[Laplace, Landscape]:
    """One climb comes first, since it also finds a hierarchy's centre, which may be no mode."""
    if is_log_concave(model):
        return fit_laplace(prior, likelihood, starts, rng), NO_MODES
    try:
        fit = fit_laplace(prior, likelihood, starts, rng)
    except CannotMinibatch:
        fit = None

    def near(theta: Array) -> Energy:
        centre = prior.at(theta).coefficients
        return Surrogate(prior, centre, likelihood.expand(centre)).energy

    some = likelihood.estimate(np.random.default_rng(0), rough_rows(prior.size))
    energies = Energies(energy_of(prior, likelihood), energy_of(prior, some), near)
    landscape = find_modes(energies, model, starts, fit and fit.whitening)
    if fit and landscape.modes:
        centre = fit.whitening.mean
        if landscape.modes[0].distances(centre) < _SAME_MODE and not landscape.has_others:
            return fit, landscape
        landscape = landscape.unless_below(finite(energies.exact, centre[None])[0][0])
    if landscape.modes:
        return laplace_at(prior, likelihood, landscape.modes[0].frame.mean, rng), landscape
    if fit is None:
        raise CannotMinibatch("no search for a mode of the posterior came to rest")
    return fit, landscape


def energy_of(prior: Prior, likelihood: LinearLikelihood) -> Energy:
    def log_likelihood(coefficients: Array) -> tuple[Array, Array]:
        values, gradients = zip(*(x.slopes(coefficients) for x in likelihood.tables), strict=True)
        return np.sum(values, 0), np.sum(gradients, 0)

    return functools.partial(prior.energy, log_likelihood)
