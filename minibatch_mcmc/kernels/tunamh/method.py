"""TunaMH's options and documentation, for both hosts."""

from collections.abc import Sequence

from minibatch_mcmc.arrays import Array
from minibatch_mcmc.errors import CannotMinibatch
from minibatch_mcmc.kernels.method import Function, Method
from minibatch_mcmc.kernels.plan import Nuts, Plan, Problem
from minibatch_mcmc.kernels.tunamh.options import Bounds, Route, TunaOptions
from minibatch_mcmc.kernels.tunamh.plan import make_plan, with_nuts
from minibatch_mcmc.kernels.tunamh.user_rows import bounds_by_site
from minibatch_mcmc.model.traced import TracedModel
from minibatch_mcmc.model.validation import InvalidModel, check_not_random


class TunaMH(Method):
    """Exact Metropolis-Hastings that reads a few rows per step. Use it in place of `NUTS(model)`.

    Moves are proposed from a surrogate: the exact prior times a second-order expansion of the
    likelihood. A move changes the rest of row i's log likelihood by Δ_i, with |Δ_i| <= c_i M. The
    kernel draws a Poisson number of rows, in proportion to the bounds c_i, and accepts by a rule
    under which the posterior is exactly stationary. docs/derivations.md proves that.

    Where no bound can be derived, or minibatching would not pay, it proposes from a Gaussian fit and
    tests on all rows. Where no Gaussian fits, it takes the host's NUTS steps, and gives the reason in
    one `FullDataWarning`. `explain` says which of these routes a model takes.

    Args:
        model: The model that you would give to NUTS. Its latents must be continuous.
        control_variates: False drops the surrogate. That is the paper's algorithm, a slow random walk.
        bounds: Your own c_i, for the paper's algorithm: row i's log likelihood
            changes by at most c_i times the Euclidean distance between the latents. Give an array,
            a dict of arrays by site, or a function of the model's arguments that returns either.
            They imply `control_variates=False`.
        chi: The paper's χ. Larger values read more rows and accept more often, and any value is
            exact. By default it is 0, or 0.1 in the paper's algorithm.
        step_size: Use a random walk with this fixed standard deviation, in unconstrained space.
        steps_per_draw: Steps between the draws that the driver sees. By default there are enough to
            make draws nearly independent.
        init_strategy: As for the host's NUTS. By default, chains start near the posterior.
        distributed: Share the set-up's passes among the processes of the host's distributed
            engine. Each process must see all the rows.
        route: "minibatch", "whole-pass" or "nuts". By default it takes the first of these that pays.
        dense_mass: As for NumPyro's NUTS, on that route. A list of blocks counts as True.
        full_mass: Pyro's name for the same.
        target_accept_prob: As for the host's NUTS, on that route.
        max_tree_depth: As for the host's NUTS, on that route.

    References:
        Zhang, Cooper and De Sa, arXiv 2006.11677. The control variates are those of Prado, Nemeth
        and Sherlock, arXiv 2407.19602.

    Example:
        $regression
        >>> kernel = $package.TunaMH(model)
        $run
        $slope
    """

    statistics = ("diverging", "rows_read", "acceptance_rate", "step_size")

    def __init__(
        self,
        model: Function,
        *,
        control_variates: bool = True,
        bounds: Bounds | None = None,
        chi: float | None = None,
        step_size: float | None = None,
        steps_per_draw: int | None = None,
        init_strategy: Function | None = None,
        distributed: bool = False,
        route: Route | None = None,
        dense_mass: bool | Sequence[Sequence[str]] = False,
        full_mass: bool | Sequence[Sequence[str]] = False,
        target_accept_prob: float = 0.8,
        max_tree_depth: int | tuple[int, int] = 10,
    ) -> None:
        own = control_variates, bounds, chi, step_size, steps_per_draw, distributed, route
        options = TunaOptions(*own, dense_mass or full_mass, target_accept_prob, max_tree_depth)
        super().__init__(options, model, init_strategy)

    def _inputs(self, problem: Problem) -> list[bytes]:
        check_not_random(problem.model)
        if problem.runtime.processes.distinct(problem.model.fingerprint) > 1:
            raise InvalidModel(
                "A TunaMH step may read any row, so with `distributed=True` every process needs all "
                "the data, for instance as a `numpy.memmap` of one file. They share the passes over them."
            )
        return [values.tobytes() for values in (self._bounds(problem) or {}).values()]

    def _make_plan(self, problem: Problem) -> Plan:
        return make_plan(problem, self.options, self._bounds(problem))

    def _plan_without_values(self, model: TracedModel) -> Plan:
        check_not_random(model)
        reason = "the data are traced by `jit` or `vmap`; call `run` outside of it"
        nuts = Nuts(self.options.steps_per_draw or 1)
        return with_nuts(model, self.options, nuts, [CannotMinibatch(reason)])

    def _bounds(self, problem: Problem) -> dict[str, Array] | None:
        given, (args, kwargs) = self.options.bounds, problem.call
        given = given(*args, **kwargs) if callable(given) else given
        return None if given is None else bounds_by_site(problem.model, given)
