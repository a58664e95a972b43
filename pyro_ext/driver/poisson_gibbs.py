"""Poisson-Gibbs for Pyro."""

from collections.abc import Callable, Mapping
from typing import Any

from minibatch_mcmc.arrays import Array, HostArray
from minibatch_mcmc.kernels.gibbs.plan import GibbsOptions, Plan, current_plan
from minibatch_mcmc.model.arguments import Call
from minibatch_mcmc.model.traced import TracedModel
from minibatch_mcmc.model.validation import explaining_shapes
from pyro_ext.driver.kernel import (
    Kernel,
    Latents,
    Walk,
    fresh_generator,
    generator_state,
    restore_generator,
)
from pyro_ext.tracing.full_model import Model
from pyro_ext.tracing.model import trace_model
from pyro_ext.tracing.semantics import SEMANTICS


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
        self.options = GibbsOptions(minibatch_rate, bounds, steps_per_draw)
        self._plan: Plan | None = None

    def chain(
        self, call: Call, arguments: dict[str, HostArray], start: Latents | None, num_warmup: int
    ) -> Walk:
        with explaining_shapes(arguments):
            model = trace_model(self.model, call, decompose=True, raw=True).model
        self._plan = current_plan(self._plan, model, SEMANTICS, self.options, call, arguments)
        self.report = {"settings": self._plan.settings}
        return _Sweeps(model, self._plan, start)


class _Sweeps:
    def __init__(self, model: TracedModel, plan: Plan, start: Latents | None) -> None:
        self._model, self._plan, self._rng = model, plan, fresh_generator()
        self._values = plan.domains.draw(self._rng) if start is None else model.flatten(start)
        self._is_new = True
        plan.domains.check(self._values)

    def present(self) -> Latents:
        model = self._model
        return model.layout.split(model.engine.to_host(self._values.astype(model.dtype)))

    def step(self) -> dict[str, Any]:
        self._values, reads = self._plan.draw(self._values, self._rng, self._is_new)
        self._is_new = False
        return {"rows_read": reads, "diverging": False}

    def state(self) -> dict[str, Array]:
        return {"values": self._values, "generator": generator_state(self._rng)}

    def restore(self, state: Mapping[str, Array]) -> None:
        self._values = state["values"]
        restore_generator(self._rng, state["generator"])
