"""Poisson-Gibbs for Pyro."""

from collections.abc import Callable
from typing import Any

from minibatch_mcmc.arrays import HostArray
from minibatch_mcmc.gibbs.plan import GibbsOptions, Plan
from minibatch_mcmc.model import Call
from minibatch_mcmc.validation import explaining_shapes
from pyro_ext.full_model import Model
from pyro_ext.kernel import Draws, Kernel, Latents, fresh_generator
from pyro_ext.tracing import trace_model


class PoissonGibbs(Kernel):
    """Exact Gibbs sampling of a dense factor graph, at a cost that does not grow with its degree.

    A step is one sweep. docs/poisson-gibbs.md has the options and the method.
    """

    is_raw = True

    def __init__(
        self,
        model: Model,
        *,
        minibatch_rate: float | None = None,
        bounds: Any = None,
        steps_per_draw: int = 1,
        init_strategy: Callable[..., Any] | None = None,
    ) -> None:
        super().__init__(model, init_strategy)
        self._options = GibbsOptions(minibatch_rate, bounds, steps_per_draw)
        self._plan: Plan | None = None

    def chain(
        self, call: Call, arguments: dict[str, HostArray], start: Latents | None, num_warmup: int
    ) -> Draws:
        with explaining_shapes(arguments):
            model, engine, _ = trace_model(self.model, call, decompose=True, raw=True)
        if self._plan is None or self._plan.fingerprint != model.fingerprint:
            self._plan = Plan(model, self._options, call, arguments)
        plan, rng, reads = self._plan, fresh_generator(), 0
        self.report = {"settings": plan.settings}
        values = plan.domains.draw(rng) if start is None else model.flatten(start)
        plan.domains.check(values)
        while True:
            draw = model.layout.split(engine.to_host(values.astype(model.dtype)))
            yield draw, {"rows_read": reads, "diverging": False}
            values, reads = plan.draw(values, rng)
