"""SGLD, SGHMC, their cyclical forms and AMAGOLD for Pyro.

docs/stochastic-gradients.md has the options and the equations.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, cast

import numpy as np
import torch

from minibatch_mcmc.arrays import Array, HostArray
from minibatch_mcmc.kernels.sgmcmc import options as kinds
from minibatch_mcmc.kernels.sgmcmc.dynamics import Phase
from minibatch_mcmc.kernels.sgmcmc.lengths import check_length_is_unused
from minibatch_mcmc.kernels.sgmcmc.plan import Plan, make_plan
from minibatch_mcmc.model.arguments import Call
from minibatch_mcmc.model.validation import explaining_shapes
from pyro_ext.driver.kernel import Kernel, Latents, Walk
from pyro_ext.runtime.processes import process_group
from pyro_ext.runtime.runtime import TorchRuntime
from pyro_ext.tracing.bound_model import BoundModel
from pyro_ext.tracing.full_model import Model
from pyro_ext.tracing.loader import LoaderStream
from pyro_ext.tracing.model import trace_model
from pyro_ext.tracing.starts import starts_of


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
        self.options = self.options_type(**options)
        self.options.check()
        self._plan: Plan | None = None

    def chain(
        self, call: Call, arguments: dict[str, HostArray], start: Latents | None, num_warmup: int
    ) -> Walk:
        with explaining_shapes(arguments):
            model, engine, *_ = trace_model(self.model, call)
        runtime = TorchRuntime(engine, process_group(self.options.distributed, engine.device))
        given = None if start is None else model.flatten(start)
        starts = starts_of(self.model, call, model, runtime, given)
        self._plan = plan = make_plan(model, runtime, self.options, arguments, self._plan, starts)
        self.report = {"settings": plan.settings}
        stream = cast(LoaderStream | None, plan.sampler.estimator.target.model.stream)
        check_length_is_unused(
            plan.sampler.estimator.target,
            functools.partial(BoundModel, self.model),
            stream.in_place_of_loader(call) if stream else call,
        )
        theta = None if given is None else runtime.array(given)
        return _GradientWalk(plan, engine.device, theta, num_warmup)


class _GradientWalk:
    def __init__(self, plan: Plan, device: torch.device, theta: HostArray, num_warmup: int) -> None:
        self._sampler, target = plan.sampler, plan.sampler.estimator.target
        self._runtime, self._device = target.runtime, device
        self._constrained = target.model.constrained_sites()
        self._stream = cast(LoaderStream | None, target.model.stream)
        if self._stream:
            self._stream.seek(int(torch.randint(2**62, (), device="cpu")), 0)
        self._state = self._sampler.start(plan.position(None, theta), num_warmup)

    def present(self) -> Latents:
        return self._constrained(self._sampler.estimator.theta(self._state.phase.position))

    def step(self) -> dict[str, Any]:
        if self._runtime.processes.size == 1:
            return self._drawn()
        seed = self._runtime.processes.from_first(torch.randint(2**62, (1,), device=self._device))
        return self._runtime.seeded(self._drawn, int(seed))  # all shards must add the same noise

    def _drawn(self) -> dict[str, Any]:
        with np.errstate(all="ignore"), torch.no_grad():
            self._state, statistics = self._sampler.draw(self._state, None)
        return statistics | {"rows_read": int(statistics["rows_read"])}

    def state(self) -> dict[str, Array]:
        phase, squares, step_factor, draws_done, _ = self._state
        tensors = {**phase._asdict(), **({} if squares is None else {"squares": squares})}
        return {name: x.numpy(force=True) for name, x in tensors.items()} | {
            "step_factor": np.asarray(step_factor),
            "draws_done": np.asarray(draws_done),
            "loader": np.array(self._stream.position if self._stream else (0, 0)),
        }

    def restore(self, state: Mapping[str, Array]) -> None:
        array = self._runtime.array
        self._state = self._state._replace(
            phase=Phase(array(state["position"]), array(state["velocity"])),
            squares=array(state["squares"]) if "squares" in state else None,
            step_factor=state["step_factor"],
            draws_done=state["draws_done"],
        )
        if self._stream:
            self._stream.seek(*state["loader"].tolist())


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
