"""Run a Pyro model again, at many draws."""

from collections.abc import Callable, Mapping
from typing import Any

import pyro
import torch
from pyro import poutine
from pyro.distributions import MaskedDistribution
from pyro.poutine.messenger import Messenger

from minibatch_mcmc import fit
from minibatch_mcmc.arrays import Array, HostArray
from minibatch_mcmc.calls import Call, named_arrays
from minibatch_mcmc.validation import explaining_shapes
from minibatch_mcmc.zoo.regression import MODEL_VARIANCE
from pyro_ext.full_model import FullModel, Model
from pyro_ext.host_internals import without_sample_checks
from pyro_ext.optimiser import optimiser
from pyro_ext.runtime import TorchRuntime
from pyro_ext.tracing import trace_model


class _Reached(Exception):
    """Ends a run at the predicted site, which saves drawing a value for it."""


class _UpTo(Messenger):
    def __init__(self, site: str) -> None:
        super().__init__()
        self._site, self._model_variance = site, None

    def _pyro_sample(self, site: dict[str, Any]) -> None:
        if site["name"] == MODEL_VARIANCE.format(self._site):
            self._model_variance = site["value"]
        if site["name"] == self._site:
            raise _Reached(site["fn"], self._model_variance)


class BoundModel(fit.BoundModel):
    input_axis = 1
    optimiser = staticmethod(optimiser)

    def __init__(self, model: Model, call: Call, raw: bool = False) -> None:
        self._model = model if isinstance(model, FullModel) else FullModel(model)
        self.function, self._given_call = self._model.__wrapped__, call
        with explaining_shapes(named_arrays(model, *call)):
            self.traced, self._engine, self.plates, self.call = trace_model(
                self._model, call, raw=raw
            )
        self.runtime, self.device = TorchRuntime(self._engine), self._engine.device

    def given(self, values: Mapping[str, Array]) -> "BoundModel":
        data = {name: self.runtime.array(value) for name, value in values.items()}
        return BoundModel(poutine.condition(self.function, data=data), self._given_call)

    def simulation(
        self,
        site: str,
        make_call: Callable[[list[HostArray]], Call],
        quantities: fit.Quantities,
        summary: Callable[..., tuple[HostArray, ...]],
    ) -> fit.Simulation:
        runtime, can_vectorise = self.runtime, True

        def at_draw(draw: Any, call: Call, y: HostArray) -> Any:
            try:
                _UpTo(site)(poutine.condition(self._model, data=draw))(*call[0], **call[1])
            except _Reached as reached:
                distribution, variance = reached.args
            while isinstance(distribution, MaskedDistribution):
                distribution = distribution.base_dist
            variance = runtime.array(0.0) if variance is None else variance
            return quantities(
                fit.Outcome(distribution, lambda count: distribution.sample((count,)), variance), y
            )

        def at_draws(draws: Any, call: Call, y: HostArray) -> Any:
            nonlocal can_vectorise
            count = len(next(iter(draws.values())))
            if can_vectorise and count > 1:
                try:
                    return torch.vmap(lambda x: at_draw(x, call, y), randomness="different")(draws)
                except RuntimeError:  # the model branches on a latent, or writes in place
                    can_vectorise = False
            each = (at_draw({k: x[at] for k, x in draws.items()}, call, y) for at in range(count))
            return map(torch.stack, zip(*each, strict=True))

        def simulate(draws: Any, columns: Any, y: HostArray, seed: int) -> tuple[Array, ...]:
            draws = {name: runtime.array(values) for name, values in draws.items()}
            y, call = None if y is None else runtime.array(y), make_call(columns)
            with torch.no_grad(), pyro.validation_enabled(False), without_sample_checks():
                results = runtime.seeded(lambda: summary(*at_draws(draws, call, y)), seed)
            return tuple(map(self._engine.to_numpy, results))

        return simulate
