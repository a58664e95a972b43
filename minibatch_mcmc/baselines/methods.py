"""Cheaper ways to get uncertainty. `predict` takes the result of each."""

import math
from typing import Any

import numpy as np
from scipy import special

from minibatch_mcmc.arrays import HostArray
from minibatch_mcmc.baselines.laplace import draw_near, hidden_sites
from minibatch_mcmc.baselines.training import Training, constrained
from minibatch_mcmc.kernels.method import Function
from minibatch_mcmc.kernels.options import check_count, check_number
from minibatch_mcmc.model.bound import BoundModel
from minibatch_mcmc.model.validation import streams_refused
from minibatch_mcmc.numerics.threads import numerics
from minibatch_mcmc.results.fit import Fit
from minibatch_mcmc.results.host import Host
from minibatch_mcmc.runtime.protocols import Key
from minibatch_mcmc.targets.rows.target import Target

MOST_LAPLACE_LATENTS = 5000  # its curvature is a dense matrix
_STEPS, _BATCH = 5000, 256  # some twenty epochs of 60,000 rows

# The passages that the docstrings below share.
PASSAGES = {
    "model_and_data": """
        model: Any differentiable model with continuous latents.
        data: The model's arguments, observations included.
    """,
    "training": """
        steps: Steps of Adam in all, with a cosine decay of the learning rate.
        batch_size: Rows for each step.
        learning_rate: The first step's. By default it is chosen from the model's size.
        seed: Of the starts and the batches.
    """,
}


def map_estimate(
    host: Host,
    model: Function,
    /,
    *data: Any,
    steps: int = _STEPS,
    batch_size: int = _BATCH,
    learning_rate: float | None = None,
    seed: int = 0,
) -> Fit:
    """The posterior's mode in unconstrained space, as one draw.

    Args:
        $model_and_data
        $training

    Example:
        $regression
        >>> fit = $package.baselines.map_estimate(model, *data, steps=500)
        >>> fit.count, round(float(fit.draws["slope"].mean()), 1)
        (1, 2.0)
    """
    return _modes(Training(host.bind(model, (data, {})), steps, batch_size, learning_rate, seed), 1)


def deep_ensemble(
    host: Host,
    model: Function,
    /,
    *data: Any,
    members: int = 5,
    steps: int = _STEPS,
    batch_size: int = _BATCH,
    learning_rate: float | None = None,
    seed: int = 0,
) -> Fit:
    """Modes that are found from independent starts, as one draw each.

    Args:
        $model_and_data
        members: How many. They share the steps equally.
        $training

    References:
        Lakshminarayanan, Pritzel and Blundell, arXiv 1612.01474.

    Example:
        $regression
        >>> fit = $package.baselines.deep_ensemble(model, *data, steps=500)
        >>> fit.count, round(float(fit.draws["slope"].mean()), 1)
        (5, 2.0)
    """
    check_count("members", members)
    return _modes(
        Training(host.bind(model, (data, {})), steps, batch_size, learning_rate, seed), members
    )


def snapshot_ensemble(
    host: Host,
    model: Function,
    /,
    *data: Any,
    members: int = 5,
    steps: int = _STEPS,
    batch_size: int = _BATCH,
    learning_rate: float | None = None,
    seed: int = 0,
) -> Fit:
    """The ends of one run's cycles, each of which starts at the full learning rate.

    Args:
        $model_and_data
        members: How many cycles. They share the steps equally.
        $training

    References:
        Huang, Li, Pleiss, Liu, Hopcroft and Weinberger, arXiv 1704.00109.

    Example:
        $regression
        >>> fit = $package.baselines.snapshot_ensemble(model, *data, steps=500)
        >>> fit.count, round(float(fit.draws["slope"].mean()), 1)
        (5, 2.0)
    """
    check_count("members", members)
    training = Training(host.bind(model, (data, {})), steps, batch_size, learning_rate, seed)
    optimiser, ends = training.optimiser(members), [None]
    for _ in range(members):
        ends.append(training.run(optimiser, ends[-1])[0])
    return training.fit(ends[1:])


def mean_field(
    host: Host,
    model: Function,
    /,
    *data: Any,
    draws: int = 100,
    steps: int = _STEPS,
    batch_size: int = _BATCH,
    learning_rate: float | None = None,
    seed: int = 0,
) -> Fit:
    """Variational inference, with an independent normal for each unconstrained latent.

    Args:
        $model_and_data
        draws: How many to take from the fitted normals.
        $training

    References:
        Kucukelbir, Tran, Ranganath, Gelman and Blei, arXiv 1603.00788.

    Example:
        $regression
        >>> fit = $package.baselines.mean_field(model, *data, steps=500)
        >>> fit.count, round(float(fit.draws["slope"].mean()), 1)
        (100, 2.0)
    """
    check_count("draws", draws)
    training = Training(host.bind(model, (data, {})), steps, batch_size, learning_rate, seed)
    centre, spread = training.run(training.optimiser(2, is_normal=True), training.half_way())
    return training.fit(centre + spread * training.noise() for _ in range(draws))


def mc_dropout(
    host: Host,
    model: Function,
    /,
    *data: Any,
    rate: float = 0.1,
    draws: int = 100,
    steps: int = _STEPS,
    batch_size: int = _BATCH,
    learning_rate: float | None = None,
    seed: int = 0,
) -> Fit:
    """Drop each layer's inputs but the first's, in training and in the draws.

    The model must be a network with a hidden layer. All rows of a batch share one mask.

    Args:
        $model_and_data
        rate: The chance that an input is dropped.
        draws: How many masks to draw.
        $training

    References:
        Gal and Ghahramani, arXiv 1506.02142.

    Example:
        $regression
        >>> network = $package.zoo.BNN(hidden=(16,))
        >>> $package.baselines.mc_dropout(network, data[0][:, None], data[1], steps=500).count
        100
    """
    check_number("rate", rate, most=0.99)
    check_count("draws", draws)
    bound = host.bind(model, (data, {}))
    if not bound.traced.is_network:
        raise ValueError("MC dropout needs a network with a hidden layer.")
    training, layers = Training(bound, steps, batch_size, learning_rate, seed), _weights(bound)[1:]
    runtime, xp, layout = bound.runtime, bound.runtime.xp, bound.traced.layout

    def mask(position: HostArray, key: Key) -> HostArray:
        parts = layout.split(xp.ones_like(position))
        for at, name in enumerate(layers):
            shape = [1] * len(layout.shapes[name])
            shape[bound.input_axis] = count = layout.shapes[name][bound.input_axis]
            is_kept = runtime.cheap_random.normal(
                runtime.cheap_random.fold(key, at + 1), count
            ) > float(special.ndtri(rate))
            parts[name] = parts[name] * xp.reshape(is_kept, tuple(shape)) / (1 - rate)
        return layout.join(xp, parts)

    def gradient(position: HostArray, key: Key) -> HostArray:
        kept = mask(position, key)
        return kept * training.estimator(kept * position, runtime.cheap_random.fold(key, 0))

    centre, _ = training.run(training.optimiser(2, gradient), training.half_way())
    positions = (centre * mask(centre, runtime.random.key(draw)) for draw in range(draws))
    return runtime.random.seeded(lambda: training.fit(positions))


def laplace(
    host: Host,
    model: Function,
    /,
    *data: Any,
    draws: int = 100,
    steps: int = _STEPS,
    batch_size: int = _BATCH,
    learning_rate: float | None = None,
    seed: int = 0,
) -> Fit:
    """A normal with the posterior's curvature at its mode.

    A network's hidden layers, and the scales of its weights, stay at the mode. At most 5,000 other
    latents are allowed.

    Args:
        $model_and_data
        draws: How many to take from the normal.
        $training

    Example:
        $regression
        >>> fit = $package.baselines.laplace(model, *data, steps=500)
        >>> fit.count, round(float(fit.draws["slope"].mean()), 1)
        (100, 2.0)
    """
    check_count("draws", draws)
    bound = host.bind(model, (data, {}))
    if bound.traced.stream:
        raise streams_refused("The Laplace approximation")
    layout, hidden = (
        bound.traced.layout,
        hidden_sites(bound.traced) if bound.traced.is_network else (),
    )
    size = sum(math.prod(shape) for name, shape in layout.shapes.items() if name not in hidden)
    if size > MOST_LAPLACE_LATENTS:
        raise ValueError(
            f"The Laplace approximation would have {size:,} latents; the limit is "
            f"{MOST_LAPLACE_LATENTS:,}. Use `mean_field`, or a narrower last layer."
        )
    training = Training(bound, steps, batch_size, learning_rate, seed)
    mode = {name: x[0] for name, x in _modes(training, 1).draws.items()}
    fixed = {name: mode[name] for name in layout.shapes if name in hidden}
    head = bound.given(fixed) if fixed else bound
    target, rng = Target(head.traced, head.runtime), np.random.default_rng(seed)
    with numerics():
        thetas = draw_near(target, head.traced.unconstrain(mode), draws, rng)
    repeated = {name: np.broadcast_to(x, (draws, *x.shape)) for name, x in fixed.items()}
    return Fit(bound, repeated | constrained(head, map(head.runtime.arrays.place, thetas)))


def _modes(training: Training, members: int) -> Fit:
    optimiser = training.optimiser(members)
    return training.fit(training.run(optimiser)[0] for _ in range(members))


def _weights(model: BoundModel) -> list[str]:
    """The matrices and kernels, in the order in which the model draws them."""
    shapes = model.traced.layout.shapes
    return [site.name for site in model.traced.sites if len(shapes.get(site.name, ())) > 1]
