"""Exact full-data steps, by Pyro's own NUTS."""

import itertools
from collections.abc import Callable
from typing import Any

import torch
from pyro.infer import NUTS
from pyro.ops.integrator import potential_grad

from minibatch_mcmc.validation import no_finite_start
from minibatch_mcmc.whitening import Whitening
from pyro_ext.host_internals import nuts_step
from pyro_ext.kernel import Draws, Latents
from pyro_ext.tracing import Traced

_START_TRIES = 100


def full_data_draws(
    traced: Traced,
    whitening: Whitening | None,
    start: Any,
    num_warmup: int,
    steps_per_draw: int,
) -> Draws:
    """NUTS on one flat vector, in whitened coordinates if the set-up found some."""
    log_density = traced.model.log_density(traced.model.sites)
    constrained = traced.model.constrained_sites()
    engine, size = traced.engine, traced.model.layout.size
    like: dict[str, Any] = {"dtype": engine.dtype, "device": engine.device}
    frame = whitening and [torch.tensor(x, **like) for x in (whitening.mean, whitening.root)]
    evaluations = itertools.count()

    def theta(z: Latents) -> torch.Tensor:
        return frame[0] + frame[1] @ z["position"] if frame else z["position"]

    def potential(z: Latents) -> torch.Tensor:
        next(evaluations)
        return -log_density(theta(z))

    if start is None:
        candidates = (4 * torch.rand(size, **like) - 2 for _ in range(_START_TRIES))
    else:
        candidates = (
            torch.tensor(whitening.position(x) if whitening else x, **like) for x in [start]
        )
    z = next((z for x in candidates if _is_finite(potential, z := {"position": x})), None)
    if z is None:
        raise no_finite_start()
    nuts = NUTS(potential_fn=potential)
    nuts.initial_params = z
    nuts.setup(num_warmup * steps_per_draw)
    yield constrained(theta(z)), {}

    rows = sum(site.rows for site in traced.model.sites if site.observed)
    while True:
        before, acceptance, diverging = next(evaluations), 0.0, False
        for _ in range(steps_per_draw):
            z, accepted, diverged = nuts_step(nuts, z)
            acceptance, diverging = acceptance + accepted / steps_per_draw, diverging or diverged
        yield (
            constrained(theta(z).detach()),
            {
                "acceptance_rate": acceptance,
                "rows_read": rows * (next(evaluations) - before - 1),
                "step_size": nuts.step_size,
                "diverging": diverging,
            },
        )


def _is_finite(potential: Callable[[Latents], torch.Tensor], z: Latents) -> bool:
    gradient, energy = potential_grad(potential, z)
    return bool(torch.isfinite(energy + gradient["position"].sum()))
