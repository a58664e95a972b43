"""Minibatch training of a model's latents by the host's optimiser."""

from collections.abc import Iterable

import numpy as np

from minibatch_mcmc.approximation.approach import REFERENCE_ROWS, approach, first_frame
from minibatch_mcmc.approximation.starts import Starts
from minibatch_mcmc.arrays import Array, HostArray
from minibatch_mcmc.kernels.options import check_count, check_number
from minibatch_mcmc.kernels.sgmcmc.chain import can_have_pilot, near_zero
from minibatch_mcmc.kernels.sgmcmc.estimator import Anchors, Estimator, Frame
from minibatch_mcmc.model.arguments import named_arrays
from minibatch_mcmc.model.bound import BoundModel, Gradient, Optimiser
from minibatch_mcmc.model.validation import check_data
from minibatch_mcmc.numerics.threads import numerics
from minibatch_mcmc.results.fit import Fit
from minibatch_mcmc.targets.rows.passes import Passes
from minibatch_mcmc.targets.rows.target import Target

# Adam's rates: in units of the posterior's spread; or unscaled, for small and for large networks.
_SCALED_RATE, _SMALL_RATE, _LARGE_RATE, _LARGE = 0.1, 0.01, 0.002, 10_000
_UNSCALED_SPREAD = 1e-3  # a guide's at first, small enough to train as a point would


class Training:
    """A small model moves in units of its posterior's spread, from near its mode, as it may be far."""

    def __init__(
        self,
        model: BoundModel,
        steps: int,
        batch_size: int,
        learning_rate: float | None,
        seed: int,
    ) -> None:
        check_count("steps", steps)
        check_count("batch_size", batch_size)
        check_number("learning_rate", learning_rate)
        check_data(model.traced, named_arrays(model.function, *model.call))
        self.model, self.runtime, self._steps = model, model.runtime, steps
        self.target = target = Target(model.traced, model.runtime)
        self.rng, stream = np.random.default_rng(seed), model.traced.stream
        batch = stream.batch_size if stream else min(batch_size, target.rows)
        self.estimator, self._is_scaled = Estimator(target, batch), can_have_pilot(target)
        if self._is_scaled:
            passes = Passes(target)
            with numerics():
                rows, nowhere = (
                    passes.some_rows(self.rng, REFERENCE_ROWS),
                    np.empty((0, target.size)),
                )
                first = first_frame(passes, rows, Starts(nowhere, lambda: nowhere), self.rng)
                found = approach(passes, rows, self.rng, first)
            scales = 1 / np.linalg.norm(found.inverse, axis=0)
            centre, anchors = found.mean[None], None
            if not target.is_random:
                anchors = Anchors(
                    *map(self.runtime.arrays.place, (centre, 0 * centre, passes(centre)[1]))
                )
            frame = Frame(
                *map(self.runtime.arrays.place, (found.mean, np.diag(scales), np.diag(1 / scales)))
            )
            self.estimator = Estimator(target, batch, frame, anchors=anchors)
        unscaled = _SMALL_RATE if target.size < _LARGE else _LARGE_RATE
        self._rate = learning_rate or (_SCALED_RATE if self._is_scaled else unscaled)

    def optimiser(
        self, parts: int = 1, gradient: Gradient | None = None, is_normal: bool = False
    ) -> Optimiser:
        """For one of `parts` equal shares of the steps."""
        spread = is_normal * (1.0 if self._is_scaled else _UNSCALED_SPREAD)
        steps = max(self._steps // parts, 1)
        return self.model.optimiser(gradient or self.estimator, steps, self._rate, spread)

    def run(self, optimiser: Optimiser, start: HostArray = None) -> tuple[HostArray, HostArray]:
        runtime, seed = self.runtime, int(self.rng.integers(2**31))

        def optimise() -> tuple[HostArray, HostArray]:
            first = near_zero(self.target, runtime.random.key(seed)) if start is None else start
            return optimiser(first, seed)

        centre, spread = runtime.random.seeded(optimise, seed)
        if not runtime.xp.all(runtime.xp.isfinite(centre)):
            raise FloatingPointError("The optimiser diverged. Lower `learning_rate`.")
        return centre, spread

    def half_way(self) -> HostArray:
        """A mode, from half the steps. Noise from the start can leave a network fitting nothing."""
        return self.run(self.optimiser(2))[0]

    def noise(self) -> HostArray:
        return self.runtime.arrays.place(self.rng.standard_normal(self.target.size, np.float32))

    def fit(self, positions: Iterable[HostArray]) -> Fit:
        return Fit(self.model, constrained(self.model, map(self.estimator.theta, positions)))


def constrained(model: BoundModel, thetas: Iterable[HostArray]) -> dict[str, Array]:
    draws = list(map(model.traced.constrained_sites(), thetas))
    to_numpy = model.traced.engine.to_numpy
    return {name: np.stack([to_numpy(draw[name]) for draw in draws]) for name in draws[0]}
