"""What a pilot run shows of a small model's posterior: shape, stiffness and gradient noise."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from minibatch_mcmc.approximation.approach import REFERENCE_ROWS, approach, first_frame
from minibatch_mcmc.approximation.curvature import rewhitened, stiffness
from minibatch_mcmc.approximation.jumps import Jumps
from minibatch_mcmc.approximation.starts import Starts
from minibatch_mcmc.approximation.whitening import Whitening, widest
from minibatch_mcmc.arrays import Array
from minibatch_mcmc.kernels.sgmcmc.estimator import Anchors
from minibatch_mcmc.kernels.sgmcmc.importance import ImportanceSampledRows, by_influence
from minibatch_mcmc.kernels.sgmcmc.landscape import (
    are_alike,
    carried,
    is_near_first,
    searched,
    stiffened,
)
from minibatch_mcmc.kernels.sgmcmc.warp import Warp, straightened
from minibatch_mcmc.targets.rows.passes import Passes
from minibatch_mcmc.targets.rows.target import Target

_WINDOWS = (200, 400, 800, 1600)  # steps
_POINTS = 8  # of a window, at which the curvature is measured
_Function = Callable[[Array], Array]
_SETTLED = 3  # the change of curvature, and the stiffness, below which no window follows
_FIRST_STEP = 0.5  # over the root of the stiffness: a quarter of the stable limit
_UNSTABLE = 20  # a squared kick, beyond two for each latent, that shows a step to be too long
_SHRINK, _LEAST_STEP = 0.8, 1e-3  # of the step after that
_UNLIKE = 4  # times the stiffness, among unlike modes: a nat of heat in one would shift their odds
_DROPPED = 8  # one part in so many of a window, at its start
_AT_MODES, _NOISE_PAIRS = 256, 64  # draws from a mixture; and the fewest pairs of batches compared


class GradientNoise(NamedTuple):
    """Of a whitened estimate from one row: its largest variance and their sum."""

    largest: float
    total: float


class PilotRun(NamedTuple):
    frame: Whitening
    anchors: Anchors
    draws: Array
    stiffness: float
    width: float  # the largest whitened standard deviation, at temperature 1
    plain_noise: GradientNoise
    anchored_noise: GradientNoise
    warp: Warp | None
    importance: ImportanceSampledRows | None
    jumps: Jumps | None


def run_pilot(target: Target, temperature: float, preconditioner: str, starts: Starts) -> PilotRun:
    """Windows of pilot steps, each whitened by the last, until the curvature stays put."""
    passes, rng = Passes(target), np.random.default_rng(0)
    rows = passes.some_rows(rng, REFERENCE_ROWS)
    frame = approach(passes, rows, rng, first_frame(passes, rows, starts, rng))
    (frame, jumps), warp = searched(passes, frame, starts, temperature), None
    others = jumps.mixture.means[1:] if jumps else np.empty((0, target.size))
    # A mixture that proposes no jumps is no guide to the shape of a mode, which may be a funnel.
    is_fitted = bool(jumps and jumps.anywhere)
    is_carried = bool(jumps and jumps.carried and not is_fitted)
    if preconditioner == "dense" and not is_fitted and (is_carried or not len(others)):
        passes, frame, warp = straightened(passes, frame, others, rows, temperature, rng)
    importance = by_influence(passes, frame, rng) if preconditioner != "none" else None

    def on_a_batch(points: Array) -> Array:
        tickets = rng.integers(
            len(importance.rows) if importance else target.rows, size=passes.chunk
        )
        return passes(points, *((x[tickets] for x in importance) if importance else [tickets]))[1]

    def is_inside(position: Array) -> bool:
        return not jumps or is_near_first(jumps.mixture, passes.thetas(frame.theta(position)))

    draws, stiffest = frame.mean[None], 1.0
    for steps in _WINDOWS:
        force = _force(passes, frame, on_a_batch)
        start, step = frame.position(draws[-1]), _FIRST_STEP / math.sqrt(stiffest)
        draws = frame.theta(_pilot(force, is_inside, start, steps, step, temperature, rng))
        points = draws[:: -len(draws) // _POINTS]
        refitted, change = rewhitened(passes, frame, points, rows)
        frame = Whitening(draws.mean(0), refitted.root)
        stiffest = stiffness(passes, frame, points, rows, rng)
        if change < _SETTLED and stiffest < _SETTLED and steps >= 4 * target.size:
            break
    own = frame
    if jumps and is_carried:
        modes = range(1, 1 + len(others))
        others = carried(jumps.mixture, warp, np.array([frame.mean] * len(others)), modes)
        stiffest = max(stiffest, stiffness(passes, frame, others, rows, rng))
        stiffest *= 1 if are_alike(jumps.mixture) else _UNLIKE
    elif jumps:
        frame = stiffened(frame, jumps.mixture, temperature)
    if preconditioner != "dense":
        curvature = np.linalg.norm(frame.inverse, axis=0)
        diagonal = 1 / curvature if preconditioner == "diagonal" else np.ones(target.size)
        root = np.diag(diagonal / np.linalg.norm(frame.inverse * diagonal, 2))
        frame = Whitening(frame.mean, root)
    # Jumps cross a broad mode, so steps made for a narrow one need not.
    width = widest((own if is_fitted else frame).position(draws)) / math.sqrt(temperature)
    if jumps and is_carried:
        chosen = rng.choice(1 + len(others), len(draws), p=jumps.mixture.weights)
        draws = carried(jumps.mixture, warp, draws, chosen)
    elif jumps and len(others):
        draws = jumps.mixture.near_modes(
            np, rng.random(_AT_MODES), rng.standard_normal((_AT_MODES, target.size)) * 2
        )
    points = np.vstack([frame.mean, others])
    anchors = Anchors(points, frame.position(points), passes(points)[1])
    noises = GradientNoise(0.0, 0.0), GradientNoise(0.0, 0.0)
    if target.rows:
        noises = _gradient_noise(on_a_batch, passes.chunk, frame, anchors, draws, rng)
    return PilotRun(
        frame,
        anchors,
        draws,
        stiffest,
        max(width, 1.0),
        *noises,
        warp,
        importance,
        jumps,
    )


def _force(passes: Passes, frame: Whitening, on_a_batch: _Function) -> _Function:
    """Whitened, from one large batch with control variates."""
    if passes.target.rows <= passes.chunk:
        return lambda position: -passes(frame.theta(position)[None])[1][0] @ frame.root
    anchor_gradient = passes(frame.mean[None])[1][0]

    def force(position: Array) -> Array:
        here, there = on_a_batch(np.stack([frame.theta(position), frame.mean]))
        return np.asarray((there - here - anchor_gradient) @ frame.root)

    return force


def _pilot(
    force: _Function,
    is_inside: Callable[[Array], bool],
    position: Array,
    steps: int,
    step: float,
    temperature: float,
    rng: np.random.Generator,
) -> Array:
    """Underdamped Langevin steps. Only their rough spread is used, so unstable ones are dropped."""
    size, draws = len(position), []
    push, velocity = force(position), math.sqrt(temperature) * rng.standard_normal(size)
    for _ in range(steps):
        kept = math.exp(-step / 2)
        noise = math.sqrt(temperature * (1 - kept**2)) * rng.standard_normal(size)
        kicked = velocity + step * push
        cooled = kept * kicked + noise
        moved = position + step * (kicked + cooled) / 2
        new_push = force(moved)
        if step**2 * (new_push @ new_push) < temperature * (2 * size + _UNSTABLE):
            onward = moved, cooled, new_push
            position, velocity, push = onward if is_inside(moved) else (position, -cooled, push)
        else:  # the step is unstable here
            velocity, step = (
                math.sqrt(temperature) * rng.standard_normal(size),
                max(step * _SHRINK, _LEAST_STEP),
            )
            push = force(position)
        draws.append(position)
    return np.array(draws[steps // _DROPPED :: 2])


def _gradient_noise(
    on_a_batch: _Function,
    rows: int,
    frame: Whitening,
    anchors: Anchors,
    draws: Array,
    rng: np.random.Generator,
) -> tuple[GradientNoise, GradientNoise]:
    """Without and with control variates, from pairs of batches at the pilot's draws."""
    differences = []
    for point in rng.choice(draws, max(_NOISE_PAIRS, 2 * len(frame.mean))):
        pair = np.stack([point, anchors.nearest(np, frame.position(point))[0]])
        first, second = on_a_batch(pair), on_a_batch(pair)
        differences.append((first - second) @ frame.root * math.sqrt(rows / 2))
    here, there = np.nan_to_num(differences).swapaxes(0, 1)

    def summary(noise: Array) -> GradientNoise:
        variances = np.mean(noise**2, 0)
        return GradientNoise(
            max(widest(noise) ** 2, float(variances.max())), float(variances.sum())
        )

    return summary(here), summary(here - there)
