"""The stochastic-gradient kernels' options and documentation, for both hosts."""

from collections.abc import Callable
from typing import Any

from minibatch_mcmc.kernels.method import Function, Method
from minibatch_mcmc.kernels.plan import Plan, Problem
from minibatch_mcmc.kernels.sgmcmc import options as kinds
from minibatch_mcmc.kernels.sgmcmc.plan import check_streamed, make_plan
from minibatch_mcmc.model.validation import check_not_random

# The passages that the docstrings below share.
PASSAGES = {
    "notation": """
        U is the negative log posterior of all the data, not a mean. g is its gradient, estimated from
        a batch of rows, and ε is fresh noise of unit variance.
    """,
    "model_and_batch": """
        model: Any differentiable model with continuous latents.
        batch_size: Rows for each gradient, drawn with replacement. A plate's `subsample_size` is
            ignored. By default it is the smallest whose noise allows a full step.
    """,
    "own_step": """
        A step of your own turns off the preconditioner and the control variates unless you ask
        for them, so that settings from a paper carry over.
    """,
    "temperature": """
        temperature: T. The target is exp(-U / T), so 1 gives the posterior.
    """,
    "friction": """
        friction: f, from 0 to 1: the share of the velocity that each step loses. By default it damps
            the widest direction nearly critically, or is 0.1 where there is no pilot run.
    """,
    "cycles": """
        steps_per_cycle: The length of a cycle. By default it is just long enough for its draws.
        draws_per_cycle: Draws that are kept from the end of each cycle.
        exploration: The share of each cycle, at its start, that runs without noise. By default
            0.1, or 0 where set-up searches for the modes and chooses the step.
    """,
    "other_arguments": """
        preconditioner: "dense", "diagonal" or "none". By default it is dense for a model of up to
            256 latents, and diagonal for a network or a larger model. Warm-up ends its tuning.
        control_variates: Subtract the batch's gradient at the posterior's centre. By default this
            is done if it at least halves the gradient's noise.
        steps_per_draw: Steps between the draws that the driver sees.
        init_strategy: As for the host's NUTS. By default a small model starts near the posterior,
            and a large one near zero.
        potential_fn: U as a function of a dict of arrays, in place of a model. The driver must then
            be given starting values.
        distributed: Each process of the host's distributed engine holds a shard of the rows.
    """,
}


class _GradientMethod(Method):
    reads_formulas = False

    def _inputs(self, problem: Problem) -> tuple[()] | None:
        """A loader's rows and another process's are not in the model's fingerprint."""
        if problem.model.stream:
            check_streamed(problem.model, self.options)
        return None if problem.model.stream or problem.runtime.processes.size > 1 else ()

    def _make_plan(self, problem: Problem) -> Plan:
        return make_plan(problem, self.options)


class SGLD(_GradientMethod):
    """Stochastic gradient Langevin dynamics. It is approximate, and takes any differentiable model.

    A step is θ ← θ - αg + √(2αT) ε. The defaults aim at errors of a few percent in each posterior
    standard deviation. Check a run with `diagnose`.

    $notation

    Args:
        $model_and_batch
        step_size: α, or a function of the step's number. By default it is chosen from a pilot run.
            $own_step
        $temperature
        $other_arguments

    References:
        Welling and Teh, Bayesian learning via stochastic gradient Langevin dynamics, ICML 2011.

    Example:
        $regression
        >>> kernel = $package.SGLD(model)
        $run
        $slope
    """

    statistics = ("diverging", "rows_read", "step_size")

    def __init__(
        self,
        model: Function | None = None,
        *,
        batch_size: int | None = None,
        step_size: float | Callable[[Any], Any] | None = None,
        temperature: float = 1.0,
        preconditioner: str | None = None,
        control_variates: bool | None = None,
        steps_per_draw: int | None = None,
        init_strategy: Function | None = None,
        potential_fn: Function | None = None,
        distributed: bool = False,
    ) -> None:
        super().__init__(kinds.SGLDOptions.among(locals()), model, init_strategy, potential_fn)


class SGHMC(_GradientMethod):
    """Stochastic gradient Hamiltonian Monte Carlo. It is approximate, and mixes faster than SGLD.

    A step is θ ← θ + v/2; v ← (1 - f)v + √(f(2 - f)αT) ε; θ ← θ + v/2; v ← v - αg. The velocity v
    persists from draw to draw. Check a run with `diagnose`.

    $notation

    Args:
        $model_and_batch
        step_size: α, or a function of the step's number. By default it is chosen from a pilot run.
            $own_step
        $temperature
        $friction
        $other_arguments

    References:
        Chen, Fox and Guestrin, arXiv 1402.4102.

    Example:
        $regression
        >>> kernel = $package.SGHMC(model)
        $run
        $slope
    """

    statistics = ("diverging", "rows_read", "step_size", "kinetic_temperature")

    def __init__(
        self,
        model: Function | None = None,
        *,
        batch_size: int | None = None,
        step_size: float | Callable[[Any], Any] | None = None,
        temperature: float = 1.0,
        friction: float | None = None,
        preconditioner: str | None = None,
        control_variates: bool | None = None,
        steps_per_draw: int | None = None,
        init_strategy: Function | None = None,
        potential_fn: Function | None = None,
        distributed: bool = False,
    ) -> None:
        super().__init__(kinds.SGHMCOptions.among(locals()), model, init_strategy, potential_fn)


class CyclicalSGLD(_GradientMethod):
    """SGLD in cycles, whose long first steps explore and whose short last steps sample. Approximate.

    When the share r of a cycle has gone, the step is α = α₀ (cos(πr) + 1) / 2. While r is below
    `exploration` the temperature is 0, and no draw is kept.

    Args:
        $model_and_batch
        step_size: α₀, the step at the start of a cycle. By default it is chosen from a pilot run.
            $own_step
        $temperature
        $cycles
        $other_arguments

    References:
        Zhang, Li, Zhang, Chen and Wilson, arXiv 1902.03932.

    Example:
        $regression
        >>> kernel = $package.CyclicalSGLD(model)
        $run
        $slope
    """

    statistics = ("diverging", "rows_read", "step_size", "cycle")

    def __init__(
        self,
        model: Function | None = None,
        *,
        batch_size: int | None = None,
        step_size: float | None = None,
        temperature: float = 1.0,
        steps_per_cycle: int | None = None,
        draws_per_cycle: int = 4,
        exploration: float | None = None,
        preconditioner: str | None = None,
        control_variates: bool | None = None,
        steps_per_draw: int | None = None,
        init_strategy: Function | None = None,
        potential_fn: Function | None = None,
        distributed: bool = False,
    ) -> None:
        super().__init__(
            kinds.CyclicalSGLDOptions.among(locals()), model, init_strategy, potential_fn
        )


class CyclicalSGHMC(_GradientMethod):
    """SGHMC in the cycles of `CyclicalSGLD`. It is approximate, and the usual choice for a network.

    When the share r of a cycle has gone, the step is α = α₀ (cos(πr) + 1) / 2.

    Args:
        $model_and_batch
        step_size: α₀, the step at the start of a cycle. By default it is chosen from a pilot run.
            $own_step
        $temperature
        $friction
        $cycles
        $other_arguments

    References:
        Zhang, Li, Zhang, Chen and Wilson, arXiv 1902.03932.

    Example:
        $regression
        >>> kernel = $package.CyclicalSGHMC(model)
        $run
        $slope
    """

    statistics = CyclicalSGLD.statistics

    def __init__(
        self,
        model: Function | None = None,
        *,
        batch_size: int | None = None,
        step_size: float | None = None,
        temperature: float = 1.0,
        friction: float | None = None,
        steps_per_cycle: int | None = None,
        draws_per_cycle: int = 4,
        exploration: float | None = None,
        preconditioner: str | None = None,
        control_variates: bool | None = None,
        steps_per_draw: int | None = None,
        init_strategy: Function | None = None,
        potential_fn: Function | None = None,
        distributed: bool = False,
    ) -> None:
        super().__init__(
            kinds.CyclicalSGHMCOptions.among(locals()), model, init_strategy, potential_fn
        )


class AMAGOLD(_GradientMethod):
    """Stochastic gradient Hamiltonian Monte Carlo with one test on all rows for each draw. Exact.

    From a fresh momentum p, each step is θ ← θ + hp/2; p' = ((1 - hβ)p - hg + √(4hβ) ε) / (1 + hβ);
    ρ ← ρ + hg·(p + p')/2; θ ← θ + hp'/2. The trajectory is accepted with probability
    min(1, exp(U(start) - U(end) + ρ)), under which the posterior is exactly stationary.
    docs/derivations.md proves that.

    $notation

    Args:
        $model_and_batch
        step_size: h. By default it is tuned in warm-up, so that 70% of trajectories are accepted.
            $own_step
        friction: β, which is not negative. By default it is 0.05, or 0.1 where there is no pilot run.
        $other_arguments

    References:
        Zhang, Cooper and De Sa, arXiv 2003.00193.

    Example:
        $regression
        >>> kernel = $package.AMAGOLD(model)
        $run
        $slope
    """

    statistics = ("diverging", "rows_read", "step_size", "acceptance_rate")

    def __init__(
        self,
        model: Function | None = None,
        *,
        batch_size: int | None = None,
        step_size: float | None = None,
        friction: float | None = None,
        preconditioner: str | None = None,
        control_variates: bool | None = None,
        steps_per_draw: int | None = None,
        init_strategy: Function | None = None,
        potential_fn: Function | None = None,
        distributed: bool = False,
    ) -> None:
        super().__init__(kinds.AMAGOLDOptions.among(locals()), model, init_strategy, potential_fn)

    def _inputs(self, problem: Problem) -> tuple[()] | None:
        inputs = super()._inputs(problem)
        check_not_random(problem.model)
        return inputs
