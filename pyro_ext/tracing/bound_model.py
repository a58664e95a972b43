"""Run a Pyro model again, at many draws."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pyro
import torch
from pyro import poutine
from pyro.distributions import MaskedDistribution
from pyro.poutine.messenger import Messenger

from minibatch_mcmc.arrays import Array, HostArray, HostFunction
from minibatch_mcmc.model import bound
from minibatch_mcmc.model.arguments import Call, named_arrays
from minibatch_mcmc.model.validation import explaining_shapes
from pyro_ext.host_internals import WithoutChecks
from pyro_ext.runtime import runtime_of
from pyro_ext.tracing.full_model import FullModel, Model
from pyro_ext.tracing.model import trace_model
from pyro_ext.tracing.optimiser import optimiser
from pyro_ext.tracing.program import straight_line


class _Reached(Exception):
    """Ends a run at the predicted site, which saves drawing a value for it."""


class _UpTo(Messenger):
    def __init__(self, site: str) -> None:
        super().__init__()
        self._site, self._model_variance = site, None

    def _pyro_sample(self, site: dict[str, Any]) -> None:
        if site["name"] == bound.MODEL_VARIANCE.format(self._site):
            self._model_variance = site["value"]
        if site["name"] == self._site:
            raise _Reached(site["fn"], self._model_variance)


class BoundModel(bound.BoundModel):
    input_axis = 1
    optimiser = staticmethod(optimiser)

    def __init__(self, model: Model, call: Call, raw: bool = False) -> None:
        self._model = model if isinstance(model, FullModel) else FullModel(model)
        self.function, self._given_call = self._model.__wrapped__, call
        with explaining_shapes(named_arrays(model, *call)):
            self.traced, self._engine, self.plates, self.call = trace_model(
                self._model, call, raw=raw
            )
        self.runtime, self.device = runtime_of(self._engine), self._engine.device

    def argument(self, array: Any) -> Any:
        return self.runtime.arrays.place(self._engine.to_numpy(array))

    def given(self, values: Mapping[str, Array]) -> BoundModel:
        data = {name: self.runtime.arrays.place(value) for name, value in values.items()}
        return BoundModel(poutine.condition(self.function, data=data), self._given_call)

    def simulation(
        self,
        site: str,
        fixed: Mapping[str, Array],
        make_call: Callable[[list[HostArray]], Call],
        quantities: bound.Quantities,
        summary: Callable[..., tuple[HostArray, ...]],
    ) -> bound.Simulation:
        runtime, programs = self.runtime, dict[Any, HostFunction]()
        constants = {name: runtime.arrays.place(value) for name, value in fixed.items()}

        def at_draw(draw: Any, call: Call, y: HostArray) -> Any:
            try:
                with WithoutChecks():
                    _UpTo(site)(poutine.condition(self._model, data=constants | draw))(
                        *call[0], **call[1]
                    )
            except _Reached as reached:
                distribution, variance = reached.args
            while isinstance(distribution, MaskedDistribution):
                distribution = distribution.base_dist
            variance = runtime.arrays.place(np.zeros(())) if variance is None else variance
            return quantities(
                bound.Outcome(distribution, lambda count: distribution.sample((count,)), variance),
                y,
            )

        def at_draws(names: list[str], has_y: bool, mapped: Any, *tensors: HostArray) -> Any:
            draws, rest = dict(zip(names, tensors, strict=False)), list(tensors[len(names) :])
            y = rest.pop() if has_y else None
            return summary(*mapped(functools.partial(at_draw, call=make_call(rest), y=y))(draws))

        def program(names: list[str], has_y: bool, tensors: list[HostArray]) -> HostFunction:
            """Recorded once, unless the model reads values in Python or writes in place."""
            function = functools.partial(at_draws, names, has_y)
            vectorised = functools.partial(
                function, functools.partial(torch.vmap, randomness="different")
            )
            try:
                return straight_line(vectorised, *tensors, must_hold=True)
            except RuntimeError:
                return functools.partial(function, _one_by_one)

        def simulate(draws: Any, columns: Any, y: HostArray, seed: int) -> tuple[Array, ...]:
            given = [*draws.values(), *columns, *([] if y is None else [y])]
            tensors = list(map(runtime.arrays.place, given))
            shapes = tuple(x.shape for x in tensors)

            def run() -> Any:
                if shapes not in programs:
                    programs[shapes] = program(list(draws), y is not None, tensors)
                return programs[shapes](*tensors)

            with torch.no_grad(), pyro.validation_enabled(False):
                return tuple(map(self._engine.to_numpy, runtime.random.seeded(run, seed)))

        return simulate


def _one_by_one(function: HostFunction) -> HostFunction:
    def mapped(draws: dict[str, HostArray]) -> Any:
        each = (
            dict(zip(draws, values, strict=True)) for values in zip(*draws.values(), strict=True)
        )
        return map(torch.stack, zip(*map(function, each), strict=True))

    return mapped
