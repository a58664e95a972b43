"""Restore by differences the gradient that a model drops when it takes a latent into Python.

With `float(tau)` or `math.exp(tau)` the density is right, but autograd sees no path from `tau`. A
kernel that does not test its steps would then give `tau` its prior.
"""

from collections.abc import Collection

import numpy as np
import torch

from minibatch_mcmc.model.traced import AsWritten, TracedModel
from minibatch_mcmc.model.validation import InvalidModel

_MOST_LATENTS = 100  # each costs two runs of the model for every gradient
_LEAST_LOSS = 1e-3  # a share of the slope, above the error of a difference
_CLEAR_LOSS = 0.1  # the same, above what kinks can explain in a large site
_PROBES = 3

Latents = dict[str, torch.Tensor]


def with_lost_gradients(model: TracedModel, suspects: Collection[str]) -> AsWritten:
    """`model.as_written`, with differences for those of these sites that autograd gets wrong."""
    as_written, lost = model.as_written, [x for x in sorted(suspects) if _is_lost(model, x)]
    if not lost:
        return as_written

    def restored(values: Latents) -> tuple[Latents, Latents]:
        terms, latents = as_written(values | {name: values[name].detach() for name in lost})
        for name in (name for name in lost if values[name].requires_grad):
            flat = values[name].flatten()
            for at, axis in enumerate(torch.eye(len(flat)).to(flat)):
                slope = _slope(as_written, values, name, axis.reshape(values[name].shape))
                terms[name] = terms[name] + slope * (flat[at] - flat[at].detach())
        return terms, latents

    return restored


def _slope(as_written: AsWritten, values: Latents, name: str, direction: torch.Tensor) -> float:
    """A central difference, term by term so that float32 keeps its digits."""
    step = torch.finfo(direction.dtype).eps ** (1 / 3)
    with torch.no_grad():
        ends = (values | {name: values[name] + side * step * direction} for side in (1, -1))
        above, below = (as_written(end)[0] for end in ends)
        change = sum((above[site] - below[site]).sum(dtype=torch.float64) for site in above)
    return float(np.nan_to_num(float(change) / (2 * step), posinf=0, neginf=0))


def _is_lost(model: TracedModel, name: str) -> bool:
    layout, rng, losses = model.layout, np.random.default_rng(0), []
    at = layout.slices[name]
    for theta in rng.uniform(-1, 1, (_PROBES, layout.size)).astype(model.dtype):
        ones = dict.fromkeys(model.host_run(theta, None)[0], np.ones((), model.dtype))
        gradient = np.asarray(model.host_run(theta, ones)[1])[at]
        direction = rng.standard_normal(len(gradient)).astype(model.dtype)
        direction /= np.linalg.norm(direction)
        values = layout.split(model.engine.to_host(theta))
        along = model.engine.to_host(direction).reshape(values[name].shape)
        slope = _slope(model.as_written, values, name, along)
        usual = np.sqrt(np.mean(gradient**2)) + abs(slope) + 1
        losses.append(abs(slope - gradient @ direction) / usual)
    if at.stop - at.start <= _MOST_LATENTS:
        return any(loss > _LEAST_LOSS for loss in losses)
    if np.median(losses) > _CLEAR_LOSS:
        raise InvalidModel(
            f"The model takes the latent '{name}' into Python or NumPy, where torch loses its "
            "gradient. Compute with torch's own functions, or write a `torch.autograd.Function`."
        )
    return False
