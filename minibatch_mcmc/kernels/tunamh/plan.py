"""Decide how TunaMH samples a model, and prepare all that the chain needs."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from minibatch_mcmc.approximation.concavity import is_log_concave
from minibatch_mcmc.approximation.energy import Energy
from minibatch_mcmc.approximation.host_energy import host_energies
from minibatch_mcmc.approximation.jumps import Jumps, plan_jumps
from minibatch_mcmc.approximation.search import FEW_LATENTS, Landscape, find_modes
from minibatch_mcmc.approximation.starts import Starts
from minibatch_mcmc.approximation.whitening import Whitening
from minibatch_mcmc.arrays import Array
from minibatch_mcmc.errors import CannotMinibatch, FullDataWarning
from minibatch_mcmc.kernels.plan import Nuts, Plan, Problem
from minibatch_mcmc.kernels.tunamh import as_in_paper, pilot, with_control_variates
from minibatch_mcmc.kernels.tunamh.chain import TunaChain
from minibatch_mcmc.kernels.tunamh.crosscheck import crosscheck
from minibatch_mcmc.kernels.tunamh.landscape import energy_of, fit_and_search
from minibatch_mcmc.kernels.tunamh.local import RandomWalk
from minibatch_mcmc.kernels.tunamh.options import TunaOptions
from minibatch_mcmc.model.traced import Site, TracedModel
from minibatch_mcmc.numerics.threads import numerics
from minibatch_mcmc.runtime.processes import ALONE, ProcessGroup
from minibatch_mcmc.runtime.protocols import Runtime
from minibatch_mcmc.targets.predictors.affine import MAX_COEFFICIENTS
from minibatch_mcmc.targets.predictors.linear import (
    LinearLikelihood,
    number_coefficients,
    read_sites,
)
from minibatch_mcmc.targets.predictors.prior import Prior
from minibatch_mcmc.targets.rows.passes import Passes
from minibatch_mcmc.targets.rows.target import Target

FEWEST_ROWS = 2000  # in a site; with fewer, a pass over all costs less than a draw's overhead
_FEWEST_ROWS_FOR_HMC = 10_000  # below this, a gradient of all rows costs as little as our own
_GAUSSIAN_MISFIT = 0.5  # nats; below this, a pilot run would learn nothing that Laplace's fit lacks
_MOST_ROWS = 2**31 - 1  # an alias table holds 32-bit indices
_SETTINGS = {"kernel": "TunaMH", "exact": 1, "temperature": 1.0}


def make_plan(problem: Problem, options: TunaOptions, bounds: Mapping[str, Array] | None) -> Plan:
    """A minibatch chain if one pays, and else NUTS. `bounds` are the user's, by site."""
    model, runtime = problem.model, problem.runtime
    planner = _Planner(model, options, problem.starts(), runtime.processes)
    with numerics():
        try:
            return _with_minibatches(model, planner.chain(bounds))
        except CannotMinibatch as cause:
            reason = str(cause)
        # Each process holds all the rows, so its passes must not be averaged as a shard's are.
        jumps = runtime.random.seeded(lambda: planner.jumps(replace(runtime, processes=ALONE)))
    return with_nuts(model, Nuts(options.steps_per_draw or 1, planner.whitening, jumps), reason)


def with_nuts(model: TracedModel, nuts: Nuts, reason: str) -> Plan:
    message = f"TunaMH is taking exact full-data steps (NUTS): {reason}."
    warnings.warn(message, FullDataWarning, stacklevel=2)
    jumps = nuts.jumps.settings if nuts.jumps and nuts.has_charts else {}
    own = {"minibatch": 0, "steps_per_draw": nuts.steps_per_draw, "reason": reason}
    return Plan(nuts, {**_SETTINGS, **jumps, **own}, model)


def _with_minibatches(model: TracedModel, chain: TunaChain) -> Plan:
    settings = {
        **_SETTINGS,
        "minibatch": 1,
        "steps_per_draw": chain.steps_per_draw,
        "control_variates": int(chain.test.region.order == 3),
        "chi": chain.test.chi,
        **({"modes": len(chain.mixture.weights)} if chain.mixture else {}),
    }
    return Plan(chain, settings, model)


class _Planner:
    def __init__(
        self, model: TracedModel, options: TunaOptions, starts: Starts, processes: ProcessGroup
    ) -> None:
        self._model, self._options, self._starts, self._processes = (
            model,
            options,
            starts,
            processes,
        )
        self._rng = np.random.default_rng(0)
        self.whitening: Whitening | None = None
        self._searched: tuple[Energy, Landscape] | None = None

    def jumps(self, runtime: Runtime) -> Jumps | None:
        """For NUTS. With many latents and no fit, its chains start apart, as the host's do."""
        model = self._model
        if self._searched:
            return plan_jumps(*self._searched)
        if model.layout.size > FEW_LATENTS or is_log_concave(model):
            return None
        energies = host_energies(Passes(Target(model, runtime)))
        return plan_jumps(energies.exact, find_modes(energies, model, self._starts))

    def chain(self, bounds: Mapping[str, Array] | None) -> TunaChain:
        options, size = self._options, self._model.layout.size
        if self._model.untraceable:
            raise CannotMinibatch(self._model.untraceable)
        if size > MAX_COEFFICIENTS:
            raise CannotMinibatch(
                f"the model has {size:,} latent values, and minibatching does not pay above "
                f"{MAX_COEFFICIENTS:,}. The largest site is '{self._largest_latent()}'"
            )
        is_default = options.control_variates and bounds is None
        chi = (
            options.chi
            if options.chi is not None
            else 0.0
            if is_default
            else as_in_paper.DEFAULT_CHI
        )
        if bounds is not None:
            chain = as_in_paper.with_user_bounds(self._model, bounds, chi, self._rng)
        elif is_default:
            chain = with_control_variates.build_chain(*self._fit(), chi, self._rng)
        else:
            chain = as_in_paper.with_derived_bounds(*self._fit(), chi)
        if options.step_size is not None:
            chain = replace(
                chain,
                whitening=Whitening.identity(size),
                starts=chain.whitening.theta(chain.starts),
                moves=RandomWalk(),
                local_steps=1,
                jumps=0,
                steps_per_draw=1,
                step_size=options.step_size,
                longest_step=None,
            )
        return replace(chain, steps_per_draw=options.steps_per_draw or chain.steps_per_draw)

    def _fit(self) -> tuple[Prior, LinearLikelihood, pilot.Shape]:
        model, rng = self._model, self._rng
        prior, likelihood = _split(model, self._processes)
        fit, landscape = fit_and_search(model, prior, likelihood, self._starts, rng)
        crosscheck(model, prior, likelihood.tables, fit.whitening, rng)
        self._searched = energy_of(prior, likelihood), landscape
        if not landscape.is_complete:
            raise CannotMinibatch("the posterior has more modes than a search can list")
        if len(landscape.listed) > 1 and landscape.is_hierarchical:
            raise CannotMinibatch(f"it is hierarchical, and has {len(landscape.listed)} modes")
        if len(landscape.listed) > 1:
            shape = pilot.shape_of_modes(fit, landscape.listed, rng)
        elif pilot.misfit(prior, fit, rng) < _GAUSSIAN_MISFIT:
            shape = pilot.gaussian_shape(fit, rng)
        elif len(likelihood) >= _FEWEST_ROWS_FOR_HMC:
            arguments = prior, likelihood, fit, rng
            shape = pilot.explore_hierarchy(*arguments) or pilot.explore(*arguments)
        else:
            raise CannotMinibatch(
                f"the posterior is far from Gaussian and there are only {len(likelihood):,} rows; "
                f"minibatching pays for such a model from {_FEWEST_ROWS_FOR_HMC:,}"
            )
        self.whitening = None if shape.modes else shape.fit.whitening
        return prior, likelihood, shape

    def _largest_latent(self) -> str:
        return max(
            (s for s in self._model.sites if not s.observed), key=lambda s: s.value.size
        ).name


def _split(model: TracedModel, processes: ProcessGroup = ALONE) -> tuple[Prior, LinearLikelihood]:
    """Large observed sites become row tables. All other sites count as the prior."""
    data = [s for s in model.sites if s.observed and s.rows >= FEWEST_ROWS and s.log_prob.latent]
    others = [site for site in model.sites if site not in data]
    _require_cheap(others, sum(site.rows for site in data))
    if max(site.rows for site in data) > _MOST_ROWS:
        raise ValueError(f"TunaMH takes at most {_MOST_ROWS:,} rows in a site.")
    sites = read_sites(model, data, small=max(site.rows for site in data) // 4)
    coefficients = number_coefficients(sites)
    tables = [site.table(coefficients, processes) for site in sites]
    if sum(map(len, tables)) < FEWEST_ROWS:
        raise CannotMinibatch(f"fewer than {FEWEST_ROWS:,} rows are left after masking")
    prior = Prior(model, others, coefficients.function(model.engine, model.latent))
    return prior, LinearLikelihood([table for table in tables if len(table)])


def _require_cheap(prior_sites: Sequence[Site], rows: int) -> None:
    widest = max(prior_sites, key=lambda site: site.log_prob.width)
    if widest.log_prob.width >= max(rows // 4, FEWEST_ROWS):
        raise CannotMinibatch(
            f"site '{widest.name}' works on {widest.log_prob.width:,} numbers at once, and not as "
            "one term per row. The fast path needs the data as an observed site with a term per row"
        )
    if rows == 0:
        raise CannotMinibatch(
            f"no observed site has {FEWEST_ROWS:,} rows, the fewest for which minibatching pays"
        )
