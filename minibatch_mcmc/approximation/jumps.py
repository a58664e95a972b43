"""Jumps between modes and along tails, tested on all rows.

A draw from the mixture q, or of its tails alone, is reversible for q. So such a jump, if it is
accepted with probability min(1, π(θ') q(θ) / (π(θ) q(θ'))), leaves the posterior π unchanged,
however poorly q fits it.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from minibatch_mcmc.approximation.energy import Energy
from minibatch_mcmc.approximation.mixture import TAILS_AT_ONCE, Component, Mixture
from minibatch_mcmc.approximation.search import FEW_LATENTS, Landscape
from minibatch_mcmc.approximation.weighing import fitted
from minibatch_mcmc.arrays import HostArray
from minibatch_mcmc.runtime.protocols import Key, Runtime, Scalar

LEAST_ACCEPTANCE = 0.03  # below this, jumps between modes are not worth their passes
_CARRIED = 3
_STUCK, _MOST_TRIES = 0.05, 12  # the share of draws that may go without a jump
# Rates at which jumps to anywhere are accepted. With one mode they must pass the first to be made.
# Below the second, tails get jumps of their own; and below the third, points are carried.
_USEFUL_IN_ONE_MODE, _COVERS_TAILS, _COVERS_MODES = 0.5, 0.7, 0.2
_BELIEVED_RATES = 0.01, 0.99


class Jumps(NamedTuple):
    """A draw ends with so many jumps of each kind. With none, the mixture only gives starts."""

    mixture: Mixture
    anywhere: Scalar = 0
    along_tails: Scalar = 0
    carried: Scalar = 0  # to a point's counterpart at another mode, where q fits too poorly

    @property
    def count(self) -> Scalar:
        return self.anywhere + self.along_tails + self.carried

    @property
    def settings(self) -> dict[str, int]:
        return {"modes": len(self.mixture.weights), "jumps_per_draw": self.count}

    def placed(self, runtime: Runtime) -> Jumps:
        return self._replace(mixture=Mixture(*map(runtime.arrays.place, self.mixture)))

    def start(self, runtime: Runtime, key: Key) -> HostArray:
        uniforms, normals = _randoms(runtime, key, self.mixture.means.shape[1])
        return self.mixture.near_modes(runtime.xp, uniforms[:, 0], normals)[0]

    def taken(
        self,
        runtime: Runtime,
        theta: HostArray,
        key: Key,
        log_density_change: Callable[[HostArray, HostArray], HostArray],
    ) -> HostArray:
        """Where one draw's jumps lead from `theta`."""
        xp, mixture, size = runtime.xp, self.mixture, theta.shape[0]

        def jump(at: Scalar, here: HostArray) -> HostArray:
            uniforms, normals = _randoms(runtime, runtime.random.fold(key, at), size)

            def with_ratio(there: HostArray) -> tuple[HostArray, HostArray]:
                before, after = mixture.log_density(xp, xp.concat([here[None], there]))
                return there[0], before - after

            kinds = (
                lambda: with_ratio(mixture.draw(xp, uniforms[:, : size + 1], normals)),
                lambda: with_ratio(mixture.along_tails(xp, here[None], uniforms[:, :-1], normals)),
                lambda: mixture.carried(xp, here, uniforms[0, 0]),
            )
            kind, move = (
                1 * (at >= self.anywhere) + (at >= self.count - self.carried),
                (here, here[0]),
            )
            for number, propose in enumerate(kinds):
                move = runtime.control.select(kind == number, propose, move)
            log_ratio = log_density_change(here, move[0]) + move[1]
            is_accepted = xp.isfinite(log_ratio) & (xp.log(uniforms[0, -1]) < log_ratio)
            return xp.where(is_accepted, move[0], here)

        return runtime.control.loop(0, self.count, jump, theta)


def _randoms(runtime: Runtime, key: Key, size: int) -> tuple[HostArray, HostArray]:
    """A row of uniforms, with two for each latent and two more; and a row of normals."""
    first, second = runtime.random.split(key, 2)
    return runtime.random.uniform(first, 2 * size + 2)[None], runtime.random.normal(second, size)[
        None
    ]


def tries_for(acceptance: float) -> int:
    tries = math.log(_STUCK) / math.log(1 - float(np.clip(acceptance, *_BELIEVED_RATES)))
    return min(math.ceil(tries), _MOST_TRIES)


def plan_jumps(energy: Energy, landscape: Landscape) -> Jumps | None:
    """None for a posterior that any chain will find and cross by itself."""
    if not landscape.listed:
        return None
    if not landscape.is_complete and len(landscape.modes[0].frame.mean) > FEW_LATENTS:
        # Chains that start apart and stay apart let R-hat see what the search could not list.
        frames = [mode.frame for mode in landscape.modes] + landscape.traps
        return Jumps(Mixture.of([Component(frame, 0.0) for frame in frames]))
    components = landscape.components(energy)
    has_tails = any(component.tails for component in components)
    if len(components) == 1 and not has_tails:
        return Jumps(Mixture.of(components)) if landscape.has_others else None
    tail_jumps = max(math.ceil(len(x.tails) / TAILS_AT_ONCE) for x in components)
    carried = _CARRIED * (len(components) > 1)
    if landscape.is_hierarchical:
        return Jumps(Mixture.of(components), 0, tail_jumps, carried)
    weighing = fitted(energy, components, np.random.default_rng(0))[1]
    acceptance = weighing.acceptance
    is_useful = acceptance > (LEAST_ACCEPTANCE if len(components) > 1 else _USEFUL_IN_ONE_MODE)
    along_tails = tail_jumps if acceptance < _COVERS_TAILS else 0
    anywhere = tries_for(acceptance) if is_useful else 0
    return Jumps(
        weighing.mixture, anywhere, along_tails, carried if acceptance < _COVERS_MODES else 0
    )
