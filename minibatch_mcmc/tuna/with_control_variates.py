"""Build the default chain: bounds on third-order remainders, and proposals from the surrogate."""

import math
from dataclasses import replace

import numpy as np

from minibatch_mcmc.arrays import Array
from minibatch_mcmc.errors import CannotMinibatch
from minibatch_mcmc.likelihood.linear import LinearLikelihood
from minibatch_mcmc.tuna.acceptance import AcceptanceTest
from minibatch_mcmc.tuna.chain import Chain, after
from minibatch_mcmc.tuna.collapsed import Collapsed
from minibatch_mcmc.tuna.derived_rows import RemainderRows
from minibatch_mcmc.tuna.local import Hamiltonian
from minibatch_mcmc.tuna.pilot import Shape, misfit
from minibatch_mcmc.tuna.prior import BATCH, Prior
from minibatch_mcmc.tuna.region import Region
from minibatch_mcmc.tuna.steps import Steps
from minibatch_mcmc.tuna.surrogate import Surrogate

_MOST_HEAVY_SLOPES = 2**24
_LEAST_JUMP_ACCEPTANCE = 0.4


def build_chain(
    prior: Prior, likelihood: LinearLikelihood, shape: Shape, chi: float, rng: np.random.Generator
) -> Chain:
    """Pick collapsed moves, independence proposals or HMC. Raises `CannotMinibatch` if none pays."""
    builder = _Builder(prior, likelihood, shape, chi)
    if shape.collapsed:
        chain = builder.chain(shape.collapsed, local_steps=15, jumps=1)
        rehearsal = _tune(chain, rng)
        step_size = float(rehearsal.step_size[-1])
        steps = math.ceil(
            0.7 / (rehearsal.acceptance_rate.mean() * (1 - math.cos(step_size)) + 0.01)
        )
        builder.require_gain(rehearsal.rows_read.mean() * steps, gradients=8)
        return replace(chain, step_size=step_size, steps_per_draw=min(steps, 8))

    if misfit(prior, shape.fit, rng) < 1.5:
        chain = builder.chain(Hamiltonian(2), local_steps=1, jumps=BATCH - 1)
        rehearsal = chain.advance(rng, chain.start(rng), 0, BATCH)
        acceptance = float(np.clip(rehearsal.acceptance_rate.mean(), 0.01, 0.99))
        if acceptance > _LEAST_JUMP_ACCEPTANCE:
            steps = math.ceil(math.log(0.15) / math.log(1 - acceptance))
            builder.require_gain(rehearsal.rows_read.mean() * steps, gradients=1)
            # The rougher the fit, the more often a local move must free a chain that sticks.
            jumps = 1023 if acceptance > 0.85 else 255 if acceptance > 0.7 else 63
            return replace(chain, jumps=jumps, steps_per_draw=steps)
        del chain  # its tables are as long as the data

    chain = builder.chain(Hamiltonian(shape.kicks), local_steps=15, jumps=1)
    rehearsal = _tune(chain, rng)
    step_size = float(rehearsal.step_size[-1])
    # Where the remainder forces shorter trajectories, the chain diffuses across the posterior.
    steps = math.ceil(1.5 * max(1, shape.duration / (shape.kicks * step_size)) ** 2)
    builder.require_gain(rehearsal.rows_read.mean() * steps, shape.kicks)
    return replace(chain, step_size=step_size, steps_per_draw=min(steps, 8))


def _tune(chain: Chain, rng: np.random.Generator) -> Steps:
    cursor = chain.start(rng)
    return chain.advance(rng, after(cursor, chain.advance(rng, cursor, BATCH)), BATCH)


class _Builder:
    def __init__(
        self, prior: Prior, likelihood: LinearLikelihood, shape: Shape, chi: float
    ) -> None:
        self._prior, self._likelihood, self._shape, self._chi = prior, likelihood, shape, chi
        _, centre, expansion = shape.fit
        draws = prior.batch(shape.draws)[1]
        self._region = region = Region.around(centre, expansion.information, draws, len(likelihood))
        coordinates = region.coordinates(draws)
        self._span = float(
            region.spans(coordinates, np.roll(coordinates, len(draws) // 2, 0)).mean()
        )
        self._bounds = [
            table.bounds(centre, region.covariance, region.radius, order=3)
            for table in likelihood.tables
        ]

    def chain(self, moves: Hamiltonian | Collapsed, local_steps: int, jumps: int) -> Chain:
        shape, (whitening, centre, expansion) = self._shape, self._shape.fit
        tables = self._likelihood.tables
        gradients = moves.kicks if isinstance(moves, Hamiltonian) and local_steps > jumps else 0
        # A heavy row is evaluated with each gradient; a light one, each time that it is drawn.
        heaviest = (1 + gradients) / 2 / self._span
        heavy = [np.flatnonzero(bounds > heaviest) for bounds in self._bounds]
        light: list[Array] = [
            np.where(bounds > heaviest, 0, bounds) if len(rows) else bounds
            for bounds, rows in zip(self._bounds, heavy, strict=True)
        ]
        count = sum(map(len, heavy))
        load = self._span * sum(float(bounds.sum(dtype=np.float64)) for bounds in light)
        self.require_gain(
            load + count * (1 + gradients), 8 if shape.collapsed else max(gradients, 1)
        )
        if count * len(centre) * max(t.design.predictors for t in tables) > _MOST_HEAVY_SLOPES:
            raise CannotMinibatch(f"{count:,} rows are too far from quadratic to be left unread")
        heavy_tables = [table.take(rows) for table, rows in zip(tables, heavy, strict=True)]
        test = AcceptanceTest(
            Surrogate(self._prior, centre, expansion, heavy_tables),
            [RemainderRows(t, bounds, centre) for t, bounds in zip(tables, light, strict=True)],
            self._region,
            self._chi,
        )
        starts = whitening.position(shape.draws)
        longest = 1.3 * max(shape.step_size, shape.duration / shape.kicks)
        longest = math.pi / 2 if shape.collapsed else longest
        return Chain(
            test, whitening, moves, local_steps, jumps, 1, starts, shape.step_size, longest
        )

    def require_gain(self, rows_per_draw: float, gradients: int) -> None:
        """NUTS reads all rows some `4 * gradients` times a draw, but far faster per row."""
        rows = len(self._likelihood)
        if not rows_per_draw < rows * gradients / 2:
            raise CannotMinibatch(
                f"a draw would read about {rows_per_draw:,.0f} rows, of {rows:,}, so minibatching "
                f"does not pay. That is usual with few rows for the {len(self._region.centre)} "
                "coefficients, or with classes that are nearly separable; more rows, fewer "
                "columns or tighter priors would enable it"
            )
