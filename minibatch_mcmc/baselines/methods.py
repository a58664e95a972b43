"""The baselines. All take `steps` (in all), `batch_size`, `learning_rate` and `seed`."""

import math
from typing import Any

import numpy as np
from scipy import special

from minibatch_mcmc.arrays import HostArray
from minibatch_mcmc.baselines.laplace import draw_near, hidden_sites
from minibatch_mcmc.baselines.training import Training, constrained
from minibatch_mcmc.kernels.options import check_count, check_number
from minibatch_mcmc.model.bound import BoundModel
from minibatch_mcmc.model.validation import streams_refused
from minibatch_mcmc.numerics.threads import numerics
from minibatch_mcmc.results.fit import Fit
from minibatch_mcmc.runtime.protocols import Key
from minibatch_mcmc.targets.rows.target import Target

MOST_LAPLACE_LATENTS = 5000


def map_estimate(model: BoundModel, **options: Any) -> Fit:
    """The posterior's mode in unconstrained space, as one draw."""
    return deep_ensemble(model, members=1, **options)


def deep_ensemble(model: BoundModel, members: int = 5, **options: Any) -> Fit:
    """Modes that are found from independent starts."""
    check_count("members", members)
    training = Training(model, **options)
    optimiser = training.optimiser(members)
    return training.fit(training.run(optimiser)[0] for _ in range(members))


def snapshot_ensemble(model: BoundModel, members: int = 5, **options: Any) -> Fit:
    """The ends of one run's cycles, each of which starts at the full learning rate."""
    check_count("members", members)
    training = Training(model, **options)
    optimiser, ends = training.optimiser(members), [None]
    for _ in range(members):
        ends.append(training.run(optimiser, ends[-1])[0])
    return training.fit(ends[1:])


def mean_field(model: BoundModel, draws: int = 100, **options: Any) -> Fit:
    """Variational inference with an independent normal for each unconstrained latent."""
    check_count("draws", draws)
    training = Training(model, **options)
    centre, spread = training.run(training.optimiser(2, is_normal=True), training.half_way())
    return training.fit(centre + spread * training.noise() for _ in range(draws))


def mc_dropout(model: BoundModel, rate: float = 0.1, draws: int = 100, **options: Any) -> Fit:
    """Drop each layer's inputs but the first's, in training and in the draws. A batch has one mask."""
    check_number("rate", rate, most=0.99)
    check_count("draws", draws)
    if not model.traced.is_network:
        raise ValueError("MC dropout needs a network with a hidden layer.")
    training, layers = Training(model, **options), _weights(model)[1:]
    runtime, xp, layout = model.runtime, model.runtime.xp, model.traced.layout

    def mask(position: HostArray, key: Key) -> HostArray:
        parts = layout.split(xp.ones_like(position))
        for at, name in enumerate(layers):
            shape = [1] * len(layout.shapes[name])
            shape[model.input_axis] = count = layout.shapes[name][model.input_axis]
            is_kept = runtime.normal(runtime.fold(key, at + 1), count) > float(special.ndtri(rate))
            parts[name] = parts[name] * xp.reshape(is_kept, tuple(shape)) / (1 - rate)
        return layout.join(xp, parts)

    def gradient(position: HostArray, key: Key) -> HostArray:
        kept = mask(position, key)
        return kept * training.estimator(kept * position, runtime.fold(key, 0))

    centre, _ = training.run(training.optimiser(2, gradient), training.half_way())
    positions = (centre * mask(centre, runtime.key(draw)) for draw in range(draws))
    return runtime.seeded(lambda: training.fit(positions))


def laplace(model: BoundModel, draws: int = 100, **options: Any) -> Fit:
    """A normal with the curvature at the mode. Hidden layers and the scales of weights stay there."""
    check_count("draws", draws)
    if model.traced.stream:
        raise streams_refused("The Laplace approximation")
    layout, hidden = (
        model.traced.layout,
        hidden_sites(model.traced) if model.traced.is_network else (),
    )
    size = sum(math.prod(shape) for name, shape in layout.shapes.items() if name not in hidden)
    if size > MOST_LAPLACE_LATENTS:
        raise ValueError(
            f"The Laplace approximation would have {size:,} latents; the limit is "
            f"{MOST_LAPLACE_LATENTS:,}. Use `mean_field`, or a narrower last layer."
        )
    mode = {name: x[0] for name, x in map_estimate(model, **options).draws.items()}
    fixed = {name: mode[name] for name in layout.shapes if name in hidden}
    head = model.given(fixed) if fixed else model
    target, rng = Target(head.traced, head.runtime), np.random.default_rng(options.get("seed", 0))
    with numerics():
        thetas = draw_near(target, head.traced.unconstrain(mode), draws, rng)
    repeated = {name: np.broadcast_to(x, (draws, *x.shape)) for name, x in fixed.items()}
    return Fit(model, repeated | constrained(head, map(head.runtime.array, thetas)))


def _weights(model: BoundModel) -> list[str]:
    """The matrices and kernels, in the order in which the model draws them."""
    shapes = model.traced.layout.shapes
    return [site.name for site in model.traced.sites if len(shapes.get(site.name, ())) > 1]
