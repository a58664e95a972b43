"""Poisson-Gibbs's options and documentation, for both hosts."""

from minibatch_mcmc.kernels.gibbs.chain import GibbsChain
from minibatch_mcmc.kernels.gibbs.options import GibbsOptions, GivenBounds, user_bounds
from minibatch_mcmc.kernels.method import Function, Method
from minibatch_mcmc.kernels.plan import Plan, Problem
from minibatch_mcmc.model.validation import check_not_random
from minibatch_mcmc.numerics.chunks import digest


class PoissonGibbs(Method):
    """Exact Gibbs sampling of a dense factor graph, at a cost that does not grow with its degree.

    Each of a variable's factors φ is shifted to lie between 0 and M, and L is the sum of the M. An
    update draws a count s ~ Poisson(λM/L + φ) for each factor, in time that grows with λ + L alone.
    It then draws the variable with weight Π (1 + Lφ/(λM))^s. The posterior is exactly stationary
    for any λ > 0, as docs/derivations.md proves. A step is one sweep over all variables.

    A model whose factors cannot be read gets plain Gibbs updates, and one `FullDataWarning`.

    Args:
        model: Its latents are all discrete, with at most 256 states, or all on fixed intervals.
        minibatch_rate: The paper's λ. By default it is L²/2, and a variable for which a plain Gibbs
            update is cheaper gets that.
        bounds: For continuous latents, `{site: (low, high)}`: the range of each of that site's
            terms. It may be a function of the model's arguments. By default, ranges are derived.
        steps_per_draw: Sweeps between the draws that the driver sees.
        init_strategy: As for the host's NUTS, but its values are states and are not transformed.
            By default, the start is uniform.

    References:
        Zhang and De Sa, arXiv 1911.09771.

    Example:
        $field
        >>> kernel = $package.PoissonGibbs(model)
        $run
        >>> x = mcmc.get_samples()["x"]
        >>> bool((1.0 * (x[:, 0] == x[:, 1])).mean() > 0.5)
        True
    """

    statistics = ("diverging", "rows_read")
    is_raw = True

    def __init__(
        self,
        model: Function,
        *,
        minibatch_rate: float | None = None,
        bounds: GivenBounds | None = None,
        steps_per_draw: int = 1,
        init_strategy: Function | None = None,
    ) -> None:
        super().__init__(GibbsOptions(minibatch_rate, bounds, steps_per_draw), model, init_strategy)

    def _inputs(self, problem: Problem) -> list[bytes]:
        check_not_random(problem.model)
        bounds = user_bounds(problem.model, self.options, problem.call)
        digests = {name: list(map(digest, pair)) for name, pair in bounds.items()}
        return [repr((digests, sorted(problem.given))).encode()]

    def _make_plan(self, problem: Problem) -> Plan:
        bounds = user_bounds(problem.model, self.options, problem.call)
        chain = GibbsChain(problem.model, self.options, bounds, problem.given)
        return Plan(chain, chain.settings, problem.model)
