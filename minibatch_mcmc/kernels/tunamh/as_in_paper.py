"""Build the paper's chain: a random walk, with bounds on each row's whole log likelihood."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from minibatch_mcmc.approximation.whitening import Whitening
from minibatch_mcmc.arrays import Array
from minibatch_mcmc.errors import CannotMinibatch
from minibatch_mcmc.kernels.tunamh.acceptance import AcceptanceTest
from minibatch_mcmc.kernels.tunamh.chain import TunaChain
from minibatch_mcmc.kernels.tunamh.derived_rows import PlainRows
from minibatch_mcmc.kernels.tunamh.local import RandomWalk
from minibatch_mcmc.kernels.tunamh.minibatch import BoundedRows
from minibatch_mcmc.kernels.tunamh.pilot import Shape
from minibatch_mcmc.kernels.tunamh.region import Region, covering_radius
from minibatch_mcmc.kernels.tunamh.steps import Steps
from minibatch_mcmc.kernels.tunamh.surrogate import Surrogate
from minibatch_mcmc.kernels.tunamh.user_rows import UserRows
from minibatch_mcmc.model.traced import TracedModel
from minibatch_mcmc.targets.predictors.linear import LinearLikelihood
from minibatch_mcmc.targets.predictors.prior import BATCH, Prior

DEFAULT_CHI = 0.1  # keeps the noise of the log acceptance ratio near one nat at any step size
_STEPS_PER_DRAW = 10
_EVERYWHERE = 1e30
_AUDIT_SHARE = 0.1  # of the rows read, that go to checking every row's bound
_FIRST_REACH = 10  # the first step's C·M, so that its batch is small


def with_derived_bounds(
    prior: Prior, likelihood: LinearLikelihood, shape: Shape, chi: float
) -> TunaChain:
    """Bounds that hold everywhere, as the paper's do; or around the posterior, for a log link."""
    centre = shape.fit.centre
    lengths = np.linalg.norm(prior.batch(shape.draws)[1] - centre, axis=1)
    for radius in (_EVERYWHERE, covering_radius(lengths, len(likelihood), 0.0)):
        region = Region.euclidean(centre, radius)
        bounds = [t.bounds(centre, region.covariance, radius, order=1) for t in likelihood.tables]
        if all(values.max() < math.sqrt(_EVERYWHERE) for values in bounds):
            sources = [PlainRows(*pair) for pair in zip(likelihood.tables, bounds, strict=True)]
            return _chain(prior, sources, region, chi, shape.draws)
    raise CannotMinibatch("some row's log likelihood has no bounded slope near the posterior")


def with_user_bounds(
    model: TracedModel, bounds: Mapping[str, Array], chi: float, rng: np.random.Generator
) -> TunaChain:
    """The user's bounds are in terms of the Euclidean distance between constrained latents."""
    layout, constrained = model.constrained()
    prior = Prior(model, [site for site in model.sites if site.name not in bounds], constrained)
    starts = rng.uniform(-2, 2, (BATCH, prior.size))
    starts = starts[np.isfinite(prior.batch(starts)[0])]
    if not len(starts):
        raise CannotMinibatch("the prior is not finite at any starting point that was tried")
    sources = []
    for site in (site for site in model.sites if site.name in bounds):
        try:
            sources.append(UserRows(model, site, bounds[site.name], starts[0]))
        except CannotMinibatch as cause:
            raise CannotMinibatch(f"at site '{site.name}', {cause}") from None
    region = Region.euclidean(np.zeros(layout.size), _EVERYWHERE)
    return _chain(prior, sources, region, chi, starts)


def _chain(
    prior: Prior, sources: Sequence[BoundedRows], region: Region, chi: float, starts: Array
) -> TunaChain:
    test = AcceptanceTest(Surrogate.without_data(prior, region.centre), sources, region, chi)
    user_sources = [source for source in sources if isinstance(source, UserRows)]

    def audit(rng: np.random.Generator, steps: Steps, draws_done: int) -> None:
        """Check all rows on one move: at the start, then for a share of the running cost."""
        moves = np.flatnonzero(np.diff(steps.position, axis=0).any(1))
        if draws_done == 0 or rng.random() < _AUDIT_SHARE * steps.rows_read.sum() / test.rows:
            for move in moves[-1:]:
                for source in user_sources:
                    source.check_every_row(test.surrogate.at(steps.position[move : move + 2]))

    slope = sum(source.alias.total for source in sources) * math.sqrt(prior.size)
    return TunaChain(
        test,
        Whitening.identity(prior.size),
        RandomWalk(),
        local_steps=1,
        jumps=0,
        steps_per_draw=_STEPS_PER_DRAW,
        starts=starts,
        step_size=min(_FIRST_REACH / (slope + 1e-300), 1.0),
        longest_step=math.inf,
        audit=audit if user_sources else None,
    )
