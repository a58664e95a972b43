"""Choose every setting of a stochastic-gradient kernel that the user left open."""

import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from minibatch_mcmc.approximation.search import is_searchable
from minibatch_mcmc.approximation.starts import Starts
from minibatch_mcmc.approximation.whitening import Whitening
from minibatch_mcmc.arrays import Array
from minibatch_mcmc.errors import FullDataWarning
from minibatch_mcmc.kernels.plan import Plan, Problem
from minibatch_mcmc.kernels.sgmcmc.amagold import Amagold
from minibatch_mcmc.kernels.sgmcmc.chain import GradientChain, Move, can_have_pilot
from minibatch_mcmc.kernels.sgmcmc.dynamics import Langevin, Underdamped
from minibatch_mcmc.kernels.sgmcmc.estimator import Anchors, Estimator, Frame
from minibatch_mcmc.kernels.sgmcmc.importance import ImportanceSampledRows
from minibatch_mcmc.kernels.sgmcmc.jumping import Jumping
from minibatch_mcmc.kernels.sgmcmc.lengths import check_length_is_unused
from minibatch_mcmc.kernels.sgmcmc.options import (
    EXPLORATION,
    AMAGOLDOptions,
    CyclicalSGLDOptions,
    Options,
    SGHMCOptions,
)
from minibatch_mcmc.kernels.sgmcmc.pace import EXCESS, Pace, pace_from
from minibatch_mcmc.kernels.sgmcmc.pilot import PilotRun, run_pilot
from minibatch_mcmc.kernels.sgmcmc.sampler import ADAPTED_SHARE, Sampler
from minibatch_mcmc.kernels.sgmcmc.schedule import Cyclical, Steady
from minibatch_mcmc.kernels.sgmcmc.shards import check_shards
from minibatch_mcmc.model.traced import TracedModel
from minibatch_mcmc.model.validation import (
    InvalidModel,
    streams_refused,
)
from minibatch_mcmc.numerics.threads import numerics
from minibatch_mcmc.targets.rows.target import Target

MOST_PILOTED = 2000  # latents; a pilot run takes that many gradients for each curvature
# What papers commonly use, for where no pilot run says better.
_BATCH, _FRICTION, _STEPS_PER_DRAW = 256, 0.1, 10
# A smaller batch is no cheaper, and a larger leaves the cache.
_SMALLEST_BATCH, _LARGEST_BATCH = 64, 2048
_WORTH_DOUBLING = 1.3  # times the steps that a draw would need without gradient noise
_MOST_STEPS = 200  # for each draw; a slower chain then shows it in its effective size
_STEPS_WITHOUT_PILOT = 20, 50  # for each draw: an epoch's, within these limits
_AMAGOLD_FIRST_STEP = 0.5  # over the latents' fourth root, as for Hamiltonian Monte Carlo
_PEAK = 1.5  # a cycle's largest step, relative to a steady one
_CYCLICAL_SPACING = 3  # times a steady draw's steps, since a cycle's steps are shorter on average
_LEAPFROG_DECAY = 0.25  # the power by which HMC's best step falls with the number of latents


def make_plan(problem: Problem, options: Options) -> Plan:
    runtime = problem.runtime
    target = Target(problem.model, runtime)
    if runtime.processes.size > 1:
        check_shards(target)
    check_length_is_unused(target, problem.bind, problem.call)
    if target.reason and max(target.observations, 1) > min(options.batch_size or _BATCH, _BATCH):
        message = f"{options.name} reads all rows at every step: {target.reason}."
        warnings.warn(message, FullDataWarning, stacklevel=2)
    with numerics():
        return runtime.random.seeded(lambda: _Planner(target, options).plan(problem.starts))


def check_streamed(model: TracedModel, options: Options) -> None:
    needs_any_row = {
        "`batch_size`": options.batch_size,
        "`control_variates`": options.control_variates,
        "`distributed`": options.distributed,
        "This `preconditioner`": options.preconditioner == "dense"
        or (options.preconditioner == "none" and options.step_size is None),
    }
    for name, is_asked in needs_any_row.items():
        if is_asked:
            raise streams_refused(name)
    for site in model.sites:
        if (
            site.observed
            and not site.weight.varies
            and model.engine.constant(site.weight).max() > 1
        ):
            raise InvalidModel(
                f"Site '{site.name}' is scaled up, but the kernel scales each batch to the whole "
                "data set itself. Write the model as if its batch were all the data."
            )


class _Planner:
    def __init__(self, target: Target, options: Options) -> None:
        self._target, self._options = target, options
        self._temperature: float = getattr(options, "temperature", 1.0)
        self._has_momentum = isinstance(options, SGHMCOptions | AMAGOLDOptions)
        is_given, is_small = options.step_size is not None, can_have_pilot(target)
        kind = options.preconditioner or (
            "none" if is_given else "dense" if is_small else "diagonal"
        )
        insists = (
            kind == "dense" or bool(options.control_variates) or (kind == "none" and not is_given)
        )
        if insists and target.size > MOST_PILOTED:
            raise ValueError(
                f"A dense preconditioner, control variates and an unpreconditioned automatic step "
                f"need at most {MOST_PILOTED:,} latents; this model has {target.size:,}."
            )
        self._kind = kind
        self._has_pilot = insists or (is_small and kind == "diagonal")
        self._learns_preconditioner = kind == "diagonal" and not self._has_pilot

    def plan(self, places: Callable[[], Starts]) -> Plan:
        target, options, jumps = self._target, self._options, None
        if self._has_pilot:
            found = run_pilot(target, self._temperature or 1.0, self._kind, places())
            jumps = found.jumps
            batch, is_anchored, pace = self._from_pilot(found)
            estimator, starts = self._piloted_estimator(found, batch, is_anchored)
        else:
            batch = _BATCH if target.rows > 2 * _BATCH else target.rows
            batch, is_anchored = min(options.batch_size or batch, target.rows), False
            batch = target.model.stream.batch_size if target.model.stream else batch
            estimator, starts, pace = Estimator(target, batch), None, self._without_pilot(batch)
        sampler, settings = self._sampler(estimator, pace)
        settings |= {
            "kernel": options.name,
            "exact": int(isinstance(sampler, Amagold)),
            "temperature": self._temperature,
            "minibatch": int(batch < target.rows),
            "batch_size": int(batch),
            "preconditioner": self._kind,
            "control_variates": int(is_anchored),
            **({"shards": target.runtime.processes.size} if options.distributed else {}),
            **({"friction": pace.friction} if self._has_momentum else {}),
        }
        moves: list[Move] = [sampler]
        if jumps and jumps.count and self._temperature:
            moves.append(Jumping(estimator, jumps.placed(target.runtime), self._temperature))
            settings |= jumps.settings
        chain = GradientChain(estimator, moves, starts, self._learns_preconditioner)
        return Plan(chain, settings, target.model)

    def _piloted_estimator(
        self, found: PilotRun, batch: int, is_anchored: bool
    ) -> tuple[Estimator, Array]:
        """Also the pilot's draws, in its coordinates."""
        array, whitening, warp = self._target.runtime.arrays.place, found.frame, found.warp
        if self._options.step_size is not None and self._kind == "none":
            whitening = Whitening(whitening.mean, np.eye(self._target.size))
        anchors = found.anchors._replace(positions=whitening.position(found.anchors.points))
        estimator = Estimator(
            self._target,
            batch,
            Frame(*map(array, (whitening.mean, whitening.root, whitening.inverse))),
            warp and warp.placed(array),
            found.importance and ImportanceSampledRows(*map(array, found.importance)),
            Anchors(*map(array, anchors)) if is_anchored else None,
        )
        return estimator, whitening.position(found.draws)

    def _from_pilot(self, found: PilotRun) -> tuple[int, bool, Pace]:
        """The smallest batch whose noise allows the step that the curvature allows."""
        options, rows = self._options, self._target.rows
        is_anchored = options.control_variates
        if is_anchored is None:
            gains = 2 * found.anchored_noise.largest < found.plain_noise.largest
            is_anchored = gains and options.step_size is None and not self._target.is_random
        noise = found.anchored_noise if is_anchored else found.plain_noise
        variance = noise.total if isinstance(options, AMAGOLDOptions) else noise.largest
        variance /= self._temperature or 1.0
        batch, ideal = options.batch_size or _SMALLEST_BATCH, pace_from(self._options, found, 0.0)
        while not options.batch_size and batch < min(
            _LARGEST_BATCH, max(self._target.chunk, _BATCH)
        ):
            if (
                pace_from(self._options, found, variance / batch).steps_per_draw
                <= _WORTH_DOUBLING * ideal.steps_per_draw
            ):
                break
            batch *= 2
        pace = pace_from(self._options, found, variance / batch)
        if batch >= rows or (not options.batch_size and 2 * batch * (1 + is_anchored) > rows):
            batch, is_anchored, pace = rows, False, ideal
        if options.step_size is not None:
            return batch, is_anchored, self._as_given()
        steps = options.steps_per_draw or min(pace.steps_per_draw, _MOST_STEPS)
        return batch, is_anchored, pace._replace(steps_per_draw=steps)

    def _as_given(self) -> Pace:
        options, friction = self._options, getattr(self._options, "friction", None)
        friction = _FRICTION if friction is None else friction
        return Pace(options.step_size, friction, options.steps_per_draw or _STEPS_PER_DRAW)

    def _without_pilot(self, batch: int) -> Pace:
        options, given = self._options, self._as_given()
        if options.step_size is not None:
            return given
        steps = options.steps_per_draw or int(
            np.clip(self._target.rows // max(batch, 1), *_STEPS_WITHOUT_PILOT)
        )
        if isinstance(options, AMAGOLDOptions):
            return Pace(
                _AMAGOLD_FIRST_STEP / self._target.size**_LEAPFROG_DECAY, given.friction, steps
            )
        return Pace(2 * EXCESS * self._dynamics(given.friction).gain, given.friction, steps)

    def _dynamics(self, friction: float) -> Langevin | Underdamped:
        return Underdamped(friction) if self._has_momentum else Langevin()

    def _exploration(self, options: CyclicalSGLDOptions) -> float:
        """A descent in each cycle would keep the chain from its tails, and a search needs none."""
        if options.exploration is not None:
            return options.exploration
        is_searched = self._has_pilot and is_searchable(self._target.model)
        return 0.0 if is_searched and options.step_size is None else EXPLORATION

    def _sampler(
        self, estimator: Estimator, pace: Pace
    ) -> tuple[Sampler | Amagold, dict[str, Any]]:
        options, (size, friction, steps) = self._options, pace
        is_exact = isinstance(options, AMAGOLDOptions)
        dynamics, warm_up = self._dynamics(_FRICTION if is_exact else friction), None
        if self._learns_preconditioner:
            warm_size = 2 * EXCESS * dynamics.gain
            warm_up = Steady(warm_size / ADAPTED_SHARE, self._temperature, steps)
        schedule: Steady | Cyclical = Steady(size, self._temperature, steps)
        settings: dict[str, Any] = {}
        if isinstance(options, CyclicalSGLDOptions):
            exploration = self._exploration(options)
            draws, sampling = options.draws_per_cycle, 1 - exploration
            if options.steps_per_cycle:
                length = options.steps_per_cycle
                steps = options.steps_per_draw or int(length * sampling + 1e-9) // draws
            else:
                steps = options.steps_per_draw or _CYCLICAL_SPACING * steps
                length = math.ceil(draws * steps / sampling)
            size = size if options.step_size else _PEAK * size
            schedule = Cyclical(size, self._temperature, steps, length, draws, exploration)
            settings = {
                "steps_per_cycle": length,
                "draws_per_cycle": draws,
                "exploration": exploration,
            }
        settings |= {"steps_per_draw": steps, "step_size": "schedule" if callable(size) else size}
        is_tamed = options.step_size is None and self._has_pilot
        is_watched = options.step_size is not None and can_have_pilot(self._target)
        sampler = Sampler(estimator, dynamics, schedule, warm_up, is_tamed, is_watched)
        if is_exact:
            return Amagold(sampler, size, friction, steps, options.step_size is None), settings
        return sampler, settings
