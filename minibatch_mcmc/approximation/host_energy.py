"""The energies of any differentiable model, as its host computes them."""

import contextlib
import functools

import numpy as np

from minibatch_mcmc.approximation.energy import Energies, Energy, finite, rough_rows, tempered
from minibatch_mcmc.arrays import Array
from minibatch_mcmc.errors import SHAPE_ERRORS
from minibatch_mcmc.targets.rows.many_points import ManyPoints
from minibatch_mcmc.targets.rows.passes import Passes

_MOST_POINTS = 64  # in one call
_ROUNDING = 1e-3  # of a float32 sum, relative to each value; and a tenth of it, to the largest


def host_energies(passes: Passes, temperature: float = 1.0) -> Energies:
    """Of the posterior at this temperature."""
    target = passes.target
    rows = passes.some_rows(np.random.default_rng(0), rough_rows(target.size))
    rough: Energy = functools.partial(passes, rows=rows)
    if not target.model.untraceable:
        # Torch cannot map every operation, such as a write into a new array, over many points.
        with contextlib.suppress(*SHAPE_ERRORS):
            at_once = ManyPoints(passes, rows, len(rows), _MOST_POINTS)
            rough = at_once if agree(at_once, rough, target.model.layout.near_zero(3)) else rough
    exact = rough if len(rows) >= target.rows else passes
    exact, rough = tempered(exact, temperature), tempered(rough, temperature)
    return Energies(exact, rough, lambda _: exact)


def agree(first: Energy, second: Energy, points: Array) -> bool:
    """The passes were checked against the host, in the model's own precision."""
    pairs = zip(finite(first, points), finite(second, points), strict=True)
    return all(
        np.allclose(a, b, _ROUNDING, _ROUNDING / 10 * np.abs(b[np.isfinite(b)]).max(initial=1))
        for a, b in pairs
    )
