"""SGLD, SGHMC, their cyclical forms and AMAGOLD for Pyro.

docs/stochastic-gradients.md has the options and the equations.
"""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
import torch

from minibatch_mcmc.arrays import HostArray
from minibatch_mcmc.model import Call
from minibatch_mcmc.sg import options as kinds
from minibatch_mcmc.sg.plan import Plan, make_plan
from minibatch_mcmc.validation import explaining_shapes
from pyro_ext.full_model import Model
from pyro_ext.kernel import Draws, Kernel, Latents
from pyro_ext.runtime import TorchRuntime
from pyro_ext.tracing import trace_model


class _GradientKernel(Kernel):
    options_type: ClassVar[type[kinds.Options]]

    def __init__(
        self,
        model: Model | None = None,
        *,
        potential_fn: Callable[[Latents], torch.Tensor] | None = None,
        init_strategy: Callable[..., Any] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(model, init_strategy, potential_fn)
        self._options = self.options_type(**options)
        self._options.check()
        self._plan: Plan | None = None

    def chain(
        self, call: Call, arguments: dict[str, HostArray], start: Latents | None, num_warmup: int
    ) -> Draws:
        with explaining_shapes(arguments):
            model, engine, _ = trace_model(self.model, call)
        runtime = TorchRuntime(engine)
        self._plan = plan = make_plan(model, runtime, self._options, arguments, self._plan)
        self.report = {"settings": plan.settings}
        sampler, constrained = plan.sampler, model.constrained_sites()
        theta = None if start is None else runtime.array(model.flatten(start))
        state = sampler.start(plan.position(None, theta), num_warmup)
        statistics: dict[str, Any] = {}
        while True:
            yield constrained(sampler.estimator.theta(state.phase.position)), statistics
            with np.errstate(all="ignore"), torch.no_grad():
                state, statistics = sampler.draw(state, None)
            statistics["rows_read"] = int(statistics["rows_read"])


class SGLD(_GradientKernel):
    """Stochastic gradient Langevin dynamics. Approximate. Options as for `numpyro_ext.SGLD`."""

    options_type = kinds.SGLDOptions


class SGHMC(_GradientKernel):
    """Stochastic gradient Hamiltonian Monte Carlo. Approximate."""

    options_type = kinds.SGHMCOptions


class CyclicalSGLD(_GradientKernel):
    """SGLD in cycles of falling step size."""

    options_type = kinds.CyclicalSGLDOptions


class CyclicalSGHMC(_GradientKernel):
    """SGHMC in cycles of falling step size."""

    options_type = kinds.CyclicalSGHMCOptions


class AMAGOLD(_GradientKernel):
    """SGHMC with one full-data test per draw. Exact."""

    options_type = kinds.AMAGOLDOptions
