"""The step, the friction and the steps per draw that a pilot run calls for, in whitened units.

A step α inflates the variance along a curvature k by about αk/2 under SGLD, and is unstable from
αk = 2. Under SGHMC it is a leapfrog step of √α, which is unstable from αk = 4.
"""

import math
from typing import Any, NamedTuple

from minibatch_mcmc.kernels.sgmcmc.dynamics import STIFF_STEP, Langevin, Underdamped
from minibatch_mcmc.kernels.sgmcmc.options import AMAGOLDOptions, Options, SGHMCOptions
from minibatch_mcmc.kernels.sgmcmc.pilot import PilotRun

EXCESS = 0.05  # the share of a variance that gradient noise may add
# The longest α, and the largest αk at the pilot's stiffest point. Both leave room for what it missed.
_SGLD_STEP, _SGLD_STIFF_STEP = 0.08, 0.25
_SGHMC_STEP = 0.2
# h√k for one latent, and the power by which it falls with more. Warm-up tunes it further.
_AMAGOLD_STEP, _AMAGOLD_DECAY = 0.6, 0.125
_AMAGOLD_NOISE = 0.4  # with this, gradient noise gives the log ratio a variance of about 0.6
_AMAGOLD_FRICTION = 0.05  # a trajectory starts with a fresh momentum, so it needs little
_DAMPED_GAIN = 1.5  # at the default friction, the gain is at least about this times √α / width
_QUARTER_PERIOD = 1.5  # about π/2: the time in which a unit normal forgets its start


class Pace(NamedTuple):
    step_size: Any
    friction: float
    steps_per_draw: int


def pace_from(options: Options, pilot: PilotRun, variance: float) -> Pace:
    """`variance` is that of a batch's gradient. A draw is long enough to cross the widest direction."""
    width, stiffness, variance = pilot.width, pilot.stiffness, variance + 1e-30
    friction, crossing = getattr(options, "friction", None), _QUARTER_PERIOD * width
    if isinstance(options, AMAGOLDOptions):
        size = _AMAGOLD_STEP / stiffness**0.5 / len(pilot.frame.mean) ** _AMAGOLD_DECAY
        size = min(size, _AMAGOLD_NOISE / (width * variance))
        friction, steps = _AMAGOLD_FRICTION if friction is None else friction, crossing / size
    elif isinstance(options, SGHMCOptions):
        size = min(_SGHMC_STEP, STIFF_STEP / stiffness)
        if friction is None:  # near critical damping of the widest direction
            size = min(size, (_DAMPED_GAIN * EXCESS / (width * variance)) ** 2)
            friction = -math.expm1(-math.sqrt(size) / width)
        size = min(size, EXCESS * Underdamped(friction).gain / variance)
        steps = max(crossing / math.sqrt(size), width**2 * friction / size)
    else:
        size = min(_SGLD_STEP, _SGLD_STIFF_STEP / stiffness, EXCESS * Langevin.gain / variance)
        steps = width**2 / size
    return Pace(size, friction or 0.0, math.ceil(steps))
