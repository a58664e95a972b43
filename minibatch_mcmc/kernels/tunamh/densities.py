"""The posterior on all rows, at many points: from tables of rows, or from the host's own code."""

import contextlib
from dataclasses import replace

from minibatch_mcmc.approximation.energy import Energies, rough_rows
from minibatch_mcmc.approximation.host_energy import agree
from minibatch_mcmc.arrays import Array
from minibatch_mcmc.errors import SHAPE_ERRORS, CannotMinibatch
from minibatch_mcmc.kernels.tunamh.landscape import energy_of
from minibatch_mcmc.kernels.tunamh.whole_pass import Density
from minibatch_mcmc.targets.predictors.linear import LinearLikelihood
from minibatch_mcmc.targets.predictors.prior import Prior
from minibatch_mcmc.targets.rows.many_points import ManyPoints
from minibatch_mcmc.targets.rows.passes import Passes

_POINTS, _ROWS = 32, 4096  # in a call for values
_ROWS_OF_GRADIENT = 2**16


def from_tables(prior: Prior, likelihood: LinearLikelihood) -> Density:
    tables = [table.for_every_step() for table in likelihood.tables]

    def log_density(thetas: Array) -> Array:
        log_prior, coefficients, _ = prior.batch(thetas)
        return sum((table.totals(coefficients) for table in tables), log_prior)

    energy = energy_of(prior, replace(likelihood, tables=tables))
    return Density(log_density, energy, sum(map(len, tables)))


def from_host(passes: Passes, energies: Energies) -> Density:
    target = passes.target
    if target.model.untraceable:
        raise CannotMinibatch(target.model.untraceable)
    if target.rows <= rough_rows(target.size) and isinstance(energies.exact, ManyPoints):
        values = energy = energies.exact  # it is compiled already
    else:
        values, energy = _in_chunks(passes)
    return Density(lambda thetas: -values(thetas)[0], energy, target.rows or target.observations)


def _in_chunks(passes: Passes) -> tuple[ManyPoints, ManyPoints]:
    """For values alone, and with gradients."""
    points = passes.target.model.layout.near_zero(2)
    # Torch cannot map every operation, such as a write into a new array, over many points.
    with contextlib.suppress(*SHAPE_ERRORS):
        values = ManyPoints(passes, None, _ROWS, _POINTS, with_gradient=False)
        energy = ManyPoints(passes, None, _ROWS_OF_GRADIENT, 1)
        if agree(lambda x: (values(x)[0], energy(x)[1]), passes, points):
            return values, energy
    raise CannotMinibatch("the host cannot run it at many points at once")
