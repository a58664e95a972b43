"""A large model's diagonal preconditioner, learnt in warm-up from the gradients' mean squares.

A latent's mean square is its curvature plus its gradient noise. A step inversely proportional to
it bounds both errors that they cause in that latent's variance.
"""

import math

from minibatch_mcmc.arrays import HostArray
from minibatch_mcmc.model.layout import Layout
from minibatch_mcmc.runtime.protocols import Runtime, Scalar

FEWEST_STEPS = 500
_MEMORY = 200  # steps
_DESCENT_RATE, _DESCENT_SHARE = 0.02, 0.7
_TINY = 1e-12
_MEMORY_GROWTH = 8  # steps, for each step that the memory grows by
_LEAST_SIZE = 0.05  # of a site, so that one which starts at zero can move


def updated_squares(
    squares: HostArray, gradient: HostArray, step: Scalar, runtime: Runtime
) -> HostArray:
    """The memory starts short, since the first gradients are far larger than later ones."""
    share = 1 / runtime.control.scalars.minimum(1 + step / _MEMORY_GROWTH, _MEMORY)
    return runtime.arrays.add_product(squares, share, gradient, gradient, kept=1 - share)


def site_levels(
    runtime: Runtime, layout: Layout, position: HostArray, squares: HostArray
) -> list[tuple[HostArray, HostArray]]:
    """Each site's typical size, and a floor for squares that rare rows have not yet reached."""
    xp, pairs = runtime.xp, ((position[at], squares[at]) for at in layout.slices.values())
    return [
        (xp.sqrt(xp.mean(x * x) + _LEAST_SIZE**2), xp.exp(xp.mean(xp.log(v + _TINY))) / 2)
        for x, v in pairs
    ]


def scale_from(
    runtime: Runtime,
    layout: Layout,
    squares: HostArray,
    levels: list[tuple[HostArray, HostArray]],
    descent: Scalar | None = None,
) -> HostArray:
    """The preconditioner's root. `descent` adds RMSprop's steps, which cover distance far sooner."""
    xp, parts = runtime.xp, []
    for at, (size, floor) in zip(layout.slices.values(), levels, strict=True):
        root = (squares[at] + floor) ** -0.5
        parts.append(root if descent is None else xp.sqrt(root * (root + descent * size)))
    return runtime.arrays.join(parts)


def descent_rate(runtime: Runtime, progress: Scalar) -> Scalar:
    """RMSprop's rate, relative to a site's size, when this share of warm-up has gone."""
    gone = runtime.control.scalars.minimum(progress / _DESCENT_SHARE, 1.0)
    return _DESCENT_RATE * runtime.control.scalars.cos(math.pi / 2 * gone) ** 2
