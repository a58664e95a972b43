"""Decide how TunaMH samples a model, and prepare all that the chain needs."""

import hashlib
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from minibatch_mcmc.approximation.concavity import is_log_concave
from minibatch_mcmc.approximation.energy import Energy
from minibatch_mcmc.approximation.host_energy import host_energies
from minibatch_mcmc.approximation.jumps import Jumps, plan_jumps
from minibatch_mcmc.approximation.search import FEW_LATENTS, Landscape, find_modes
from minibatch_mcmc.approximation.starts import Starts
from minibatch_mcmc.approximation.whitening import Whitening
from minibatch_mcmc.arrays import Array, HostArray
from minibatch_mcmc.errors import CannotMinibatch, FullDataWarning
from minibatch_mcmc.kernels.tunamh import as_in_paper, pilot, with_control_variates
from minibatch_mcmc.kernels.tunamh.chain import Chain
from minibatch_mcmc.kernels.tunamh.crosscheck import crosscheck
from minibatch_mcmc.kernels.tunamh.landscape import energy_of, fit_and_search
from minibatch_mcmc.kernels.tunamh.local import RandomWalk
from minibatch_mcmc.kernels.tunamh.options import TunaOptions
from minibatch_mcmc.kernels.tunamh.prior import Prior
from minibatch_mcmc.kernels.tunamh.user_rows import bounds_by_site
from minibatch_mcmc.model.traced import Site, TracedModel
from minibatch_mcmc.model.validation import InvalidModel, check_data, check_not_random
from minibatch_mcmc.numerics.threads import numerics
from minibatch_mcmc.runtime.processes import ALONE, ProcessGroup
from minibatch_mcmc.runtime.protocols import Runtime
from minibatch_mcmc.targets.predictors.affine import MAX_COEFFICIENTS
from minibatch_mcmc.targets.predictors.linear import (
    LinearLikelihood,
    number_coefficients,
    read_sites,
)
from minibatch_mcmc.targets.rows.passes import Passes
from minibatch_mcmc.targets.rows.target import Target

FEWEST_ROWS = 2000
_FEWEST_ROWS_FOR_HMC = 10_000  # below this, a gradient of all rows costs as little as our own
_MOST_ROWS = 2**31 - 1


@dataclass(frozen=True)
class Plan:
    """A minibatch `chain`; or the `reason` for full-data steps, with a `whitening` if one is known."""

    fingerprint: bytes = b""
    chain: Chain | None = None
    reason: str = ""
    whitening: Whitening | None = None
    jumps: Jumps | None = None  # for full-data steps, if there are several modes or a heavy tail

    @property
    def has_charts(self) -> bool:
        """Whether NUTS's draws jump. Jumps that are seldom accepted only give it its starts."""
        return bool(self.jumps and (self.jumps.anywhere or self.jumps.carried))

    def announce(self) -> "Plan":
        if self.chain is None:
            message = f"TunaMH is taking exact full-data steps (NUTS): {self.reason}."
            warnings.warn(message, FullDataWarning, stacklevel=2)
        return self

    def settings(self, options: TunaOptions) -> dict[str, Any]:
        """For the attributes of an ArviZ posterior."""
        common = {"kernel": "TunaMH", "exact": 1, "temperature": 1.0}
        if self.chain is None:
            steps = options.steps_per_draw or 1
            common |= self.jumps.settings if self.jumps and self.has_charts else {}
            return {**common, "minibatch": 0, "steps_per_draw": steps, "reason": self.reason}
        return {
            **common,
            "minibatch": 1,
            "steps_per_draw": self.chain.steps_per_draw,
            "control_variates": int(self.chain.test.region.order == 3),
            "chi": self.chain.test.chi,
            **({"modes": len(self.chain.mixture.weights)} if self.chain.mixture else {}),
        }


def make_plan(
    model: TracedModel,
    options: TunaOptions,
    call: tuple[Sequence[Any], Mapping[str, Any]],
    arguments: Mapping[str, HostArray],
    previous: Plan | None,
    runtime: Runtime,
    starts: Starts,
    processes: ProcessGroup = ALONE,
) -> Plan:
    """The same model, data and options always give the same plan, and `previous` is reused."""
    bounds = options.bounds(*call[0], **call[1]) if callable(options.bounds) else options.bounds
    bounds = None if bounds is None else bounds_by_site(model, bounds)
    parts = [model.fingerprint, *(values.tobytes() for values in (bounds or {}).values())]
    fingerprint = hashlib.sha256(b"".join(parts)).digest()
    check_not_random(model)
    if processes.distinct(fingerprint) > 1:
        raise InvalidModel(
            "A TunaMH step may read any row, so with `distributed=True` every process needs all the "
            "data, for instance as a `numpy.memmap` of one file. They share the passes over them."
        )
    if previous is not None and previous.fingerprint == fingerprint:
        return previous
    check_data(model, arguments)
    planner = _Planner(model, options, starts, processes)
    with numerics():
        try:
            return Plan(fingerprint, planner.chain(bounds))
        except CannotMinibatch as cause:
            reason = str(cause)
        jumps = runtime.seeded(lambda: planner.jumps(runtime))
    return Plan(fingerprint, None, reason, planner.whitening, jumps).announce()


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

    def chain(self, bounds: Mapping[str, Array] | None) -> Chain:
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
        if len(landscape.listed) > 1 and landscape.hold:
            raise CannotMinibatch(f"it is hierarchical, and has {len(landscape.listed)} modes")
        if len(landscape.listed) > 1:
            shape = pilot.shape_of_modes(fit, landscape.listed, rng)
        elif pilot.misfit(prior, fit, rng) < 0.5:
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
