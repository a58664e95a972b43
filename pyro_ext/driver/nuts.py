"""Exact full-data steps, by Pyro's own NUTS."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from pyro.infer import NUTS
from pyro.ops.integrator import potential_grad

from minibatch_mcmc.approximation.jumps import Jumps
from minibatch_mcmc.arrays import Array, HostFunction
from minibatch_mcmc.kernels.plan import Nuts
from minibatch_mcmc.kernels.tunamh import charts
from minibatch_mcmc.kernels.tunamh.charts import Chart
from minibatch_mcmc.model.validation import no_finite_start
from pyro_ext.driver.transforms import Latents
from pyro_ext.host_internals import nuts_fields, nuts_step
from pyro_ext.runtime import runtime_of
from pyro_ext.tracing.model import Traced

_START_TRIES = 100


class NutsWalk:
    """NUTS on one flat vector, in whitened coordinates if the set-up found some."""

    def __init__(
        self,
        traced: Traced,
        plan: Nuts,
        start: Array | None,
        num_warmup: int,
    ) -> None:
        model, self._engine, self._steps = traced.model, traced.engine, plan.steps_per_draw
        self._log_density = model.log_density(model.sites)
        self._with_gradient = (
            None if model.untraceable or not model.fits_in_memory else self._captured(traced)
        )
        self._constrained, self._evaluations = model.constrained_sites(), 0
        self._rows = sum(site.rows for site in model.sites if site.observed)
        like: dict[str, Any] = {"dtype": self._engine.dtype, "device": self._engine.device}
        whitening, self._runtime = plan.whitening, runtime_of(self._engine)
        self._frame: Any = whitening and [
            torch.tensor(x, **like) for x in (whitening.mean, whitening.root)
        ]
        jumps = plan.jumps and plan.jumps.placed(self._runtime)
        if jumps and start is None:
            start = self._engine.to_numpy(jumps.start(self._runtime, None))
        self._jumps = jumps if plan.has_charts else None
        tries: Iterable[torch.Tensor]
        if self._jumps:
            tries = [self._entered(self._jumps, torch.tensor(start, **like))["position"]]
        elif start is None:
            tries = (4 * torch.rand(model.layout.size, **like) - 2 for _ in range(_START_TRIES))
        else:
            tries = [torch.tensor(whitening.position(start) if whitening else start, **like)]
        z = next((z for x in tries if _is_finite(self._potential, z := {"position": x})), None)
        if z is None:
            raise no_finite_start()
        self._z, self._nuts = (
            z,
            NUTS(
                potential_fn=self._potential,
                full_mass=plan.tuning.is_dense,
                target_accept_prob=plan.tuning.target_acceptance,
                max_tree_depth=max(plan.tuning.depths),
            ),
        )
        self._nuts.initial_params = z
        self._nuts.setup(num_warmup * self._steps)

    def present(self) -> Latents:
        return self._constrained(self._theta(self._z).detach())

    def step(self) -> dict[str, Any]:
        if (jumps := self._jumps) is None:
            return self._moved()
        with torch.no_grad():
            theta = charts.jumped(
                self._runtime, jumps, self._theta(self._z), None, self._log_density
            )
        self._z = first = self._entered(jumps, theta)
        self._nuts.clear_cache()
        statistics = self._moved()
        if not charts.stays(self._runtime.xp, jumps, theta, self._theta(self._z).detach()):
            self._z = first
        return statistics | {"rows_read": statistics["rows_read"] + jumps.count * self._rows}

    def _captured(self, traced: Traced) -> HostFunction:
        """The energy and its gradient as straight-line code, which needs no autograd."""
        control = runtime_of(traced.engine).control

        def both(theta: torch.Tensor) -> list[torch.Tensor]:
            energy, (gradient,) = control.value_and_grad(lambda x: -self._log_density(*x))([theta])
            return [energy, gradient]

        return control.compile(both)

    def _entered(self, jumps: Jumps, theta: torch.Tensor) -> Latents:
        self._frame, position = charts.entered(self._runtime, jumps, theta, None)
        return {"position": position}

    def _moved(self) -> dict[str, Any]:
        self._evaluations, acceptance, diverging = 0, 0.0, False
        for _ in range(self._steps):
            self._z, accepted, diverged = nuts_step(self._nuts, self._z)
            acceptance, diverging = acceptance + accepted / self._steps, diverging or diverged
        return {
            "acceptance_rate": acceptance,
            "rows_read": self._rows * self._evaluations,
            "step_size": self._nuts.step_size,
            "diverging": diverging,
        }

    def state(self) -> dict[str, Array]:
        fields = nuts_fields(self._nuts)
        values = {name: owner[key] for name, (owner, key) in fields.items()}
        if self._jumps:
            values |= {"position": self._z["position"], **self._frame._asdict()}
        return {name: self._engine.to_numpy(value) for name, value in values.items()}

    def restore(self, state: Mapping[str, Array]) -> None:
        fields = nuts_fields(self._nuts)
        for name, (owner, key) in fields.items():
            is_tensor = state[name].ndim or torch.is_tensor(owner[key])
            owner[key] = self._engine.to_host(state[name]) if is_tensor else state[name].item()
        self._z = dict(fields["position"][0])
        if self._jumps:
            self._frame = Chart(*(self._engine.to_host(state[name]) for name in Chart._fields))

    def _theta(self, z: Latents) -> torch.Tensor:
        return self._frame[0] + self._frame[1] @ z["position"] if self._frame else z["position"]

    def _potential(self, z: Latents) -> torch.Tensor:
        self._evaluations += 1
        theta = self._theta(z)
        energy = (
            _Known.apply(theta, self._with_gradient)
            if self._with_gradient
            else -self._log_density(theta)
        )
        return energy + self._frame.idle_energy(torch, z["position"]) if self._jumps else energy


class _Known(torch.autograd.Function):
    """Gives the host's NUTS a gradient that was computed with the value."""

    @staticmethod
    def forward(context: Any, theta: torch.Tensor, both: HostFunction) -> torch.Tensor:
        energy, context.gradient = both(theta.detach())
        return energy

    @staticmethod
    def backward(context: Any, cotangent: torch.Tensor) -> tuple[torch.Tensor, None]:
        return cotangent * context.gradient, None


def _is_finite(potential: Callable[[Latents], torch.Tensor], z: Latents) -> bool:
    gradient, energy = potential_grad(potential, z)
    return bool(torch.isfinite(energy + gradient["position"].sum()))
