"""Meet the contract of Pyro's driver, once for all the core's methods."""

import dataclasses
import functools
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from pyro.infer.autoguide.initialization import InitMessenger
from pyro.infer.mcmc.mcmc_kernel import MCMCKernel

from minibatch_mcmc.arrays import Array
from minibatch_mcmc.kernels.method import Function, Method
from minibatch_mcmc.kernels.plan import Nuts, Problem
from minibatch_mcmc.model.arguments import Call, named_arrays
from minibatch_mcmc.model.validation import explaining_shapes, require_start
from pyro_ext.driver.nuts import NutsWalk
from pyro_ext.driver.transforms import (
    Latents,
    Transforms,
    handed_over,
    start_in_support,
    transforms_of_driver,
)
from pyro_ext.driver.walk import ChainWalk, Walk
from pyro_ext.runtime import runtime_of
from pyro_ext.runtime.processes import process_group
from pyro_ext.tracing.bound_model import BoundModel
from pyro_ext.tracing.full_model import FullModel, PotentialModel, density_sites
from pyro_ext.tracing.loader import opened
from pyro_ext.tracing.model import trace_model
from pyro_ext.tracing.starts import starts_of
from pyro_ext.tracing.supports import bijection


class Kernel(Method, MCMCKernel):
    """It runs one chain at a time.

    Draws are in the latents' supports and `transforms` is empty, since the driver would keep those
    of its first run and apply them site by site.
    """

    _inherited_transforms: Transforms | None = None  # from the driver that pickled this kernel
    _handing_over: Transforms
    _first: Latents
    walk: Walk | None
    _latest: Mapping[str, Any]
    _means: dict[str, float]
    _count: int

    def __init__(
        self,
        options: Any,
        model: Function | None,
        init_strategy: Function | None,
        potential_fn: Function | None = None,
    ) -> None:
        super().__init__(options, model, init_strategy, potential_fn)
        self.model = FullModel(model or PotentialModel(potential_fn))
        self.transforms: dict[str, Any] = {}
        self.report: dict[str, Any] = {}  # the settings, for `to_arviz`
        self.cleanup()

    @property
    def has_potential(self) -> bool:
        return isinstance(self.model.__wrapped__, PotentialModel)

    def take_shapes(self, start: Latents | None) -> None:
        """A bare potential has no others."""
        if isinstance(self.model.__wrapped__, PotentialModel):
            self.model.__wrapped__.start = require_start(start)

    def setup(self, warmup_steps: int, /, *args: Any, **kwargs: Any) -> None:
        call, start = (args, kwargs), self._given_start
        self.cleanup()
        self.model.mapped.forget()
        self.take_shapes(start)
        transforms = self._driver_transforms()
        # A potential's draws are in the space of the driver's transforms already.
        self._handing_over = {} if self.has_potential else transforms
        start = self.own_start(call, start, transforms)
        self.walk = self._new_walk(call, start, warmup_steps)
        self._first = handed_over(self.walk.present(), self._handing_over)
        self._warmup_left = warmup_steps
        if hasattr(self, "save_params"):
            if unknown := set(self.save_params) - set(self._first):  # type: ignore[has-type]
                raise ValueError(f"`save_params` names {sorted(unknown)}, which are not latents.")
            # The driver packs draws in this order and unpacks them in sorted order.
            self.save_params = sorted(self.save_params)  # type: ignore[has-type]

    def own_start(
        self, call: Call, start: Latents | None, transforms: Transforms
    ) -> Latents | None:
        """In this kernel's unconstrained space. The user's is in that of the driver's `transforms`."""
        if start is None:
            return self._strategy_start(call, self.init_strategy) if self.init_strategy else None
        if self.has_potential or not transforms:
            return start
        return self._strategy_start(call, start_in_support(start, transforms, self.is_raw))

    def sample(self, params: Latents) -> Latents:
        assert self.walk is not None, "`setup` must be called before `sample`."
        statistics, self._first = self.walk.step(), {}  # a large model's start is worth freeing
        self._count += 1
        for name in self._means.keys() & statistics.keys():
            self._means[name] += (statistics[name] - self._means[name]) / self._count
        if self._warmup_left:
            self._warmup_left -= 1
            self._count *= self._warmup_left > 0
        else:
            for name, value in statistics.items():
                self._statistics[name].append(value)
        self._latest = statistics
        return handed_over(self.walk.present(), self._handing_over)

    def logging(self) -> dict[str, str]:
        fields = {"rows per draw": f"{self._means['rows_read']:,.1f}"}
        if "acceptance_rate" in self._latest:
            fields["acc. prob"] = f"{self._means['acceptance_rate']:.3f}"
        return fields

    def diagnostics(self) -> dict[str, Any]:
        """All that comes back from a chain in another process."""
        return self.report_of({name: np.array(x) for name, x in self._statistics.items()})

    def report_of(self, statistics: dict[str, Array]) -> dict[str, Any]:
        divergences = np.flatnonzero(statistics.get("diverging", ())).tolist()
        report = {"divergences": divergences, "statistics": statistics, **self.report}
        if "acceptance_rate" in statistics:
            report["acceptance rate"] = float(statistics["acceptance_rate"].mean())
        return report

    def cleanup(self) -> None:
        """Forgets the start too, or sequential chains would share it."""
        self._given_start: Latents | None = None
        self._first = {}
        self._handing_over = {}
        self.walk = None
        self._statistics: dict[str, list[Any]] = defaultdict(list)
        self._latest = {}
        self._means, self._count = {"rows_read": 0.0, "acceptance_rate": 0.0}, 0

    @property
    def initial_params(self) -> Latents:
        return self._first

    @initial_params.setter
    def initial_params(self, params: Latents) -> None:
        """In unconstrained space, as for NUTS."""
        self._given_start = params

    def __getstate__(self) -> dict[str, Any]:
        """A chain in a spawned process gets the kernel without its driver."""
        transforms = self._driver_transforms()
        return super().__getstate__() | {"walk": None, "_inherited_transforms": transforms}

    def _new_walk(self, call: Call, start: Latents | None, num_warmup: int) -> Walk:
        arguments = named_arrays(self.model, *call)
        with explaining_shapes(arguments):
            traced = trace_model(self.model, call, self.reads_formulas, self.is_raw)
        model, engine, _, call = traced
        processes = process_group(getattr(self.options, "distributed", False), engine.device)
        runtime = dataclasses.replace(runtime_of(engine), processes=processes)
        theta = None if start is None else model.flatten(start)
        starts = functools.partial(starts_of, self.model, call, model, runtime, theta)
        bind = functools.partial(BoundModel, self.model)
        plan = self._prepare(Problem(model, call, arguments, runtime, starts, bind))
        self.report = {"settings": plan.settings}
        if isinstance(plan.chain, Nuts):
            return NutsWalk(traced, plan.chain, theta, num_warmup)
        return ChainWalk(plan.chain, plan.model, runtime, theta, num_warmup, self.statistics)

    def _driver_transforms(self) -> Transforms:
        found = transforms_of_driver(self)
        return (self._inherited_transforms or {}) if found is None else found

    def _strategy_start(self, call: Call, strategy: Callable[..., Any]) -> Latents:
        sites = density_sites(InitMessenger(strategy)(self.model), opened(call)[0])
        return {
            name: site["value"] if self.is_raw else bijection(site["fn"].support).inv(site["value"])
            for name, site in sites.items()
            if not site["is_observed"]
        }
