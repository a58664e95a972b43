"""The energies of any differentiable model, as its host computes them."""

import contextlib
import functools

import numpy as np

from minibatch_mcmc.approximation.energy import Energies, Energy, finite, rough_rows, tempered
from minibatch_mcmc.arrays import Array, HostArray
from minibatch_mcmc.errors import SHAPE_ERRORS
from minibatch_mcmc.targets.rows.passes import Passes

_MOST_POINTS, _MOST_NUMBERS = 64, 2**17  # in one call, and in one of its arrays
_ROUNDING = 1e-3  # of a float32 sum, relative to each value; and a tenth of it, to the largest


def host_energies(passes: Passes, temperature: float = 1.0) -> Energies:
    """Of the posterior at this temperature."""
    target = passes.target
    rows = passes.some_rows(np.random.default_rng(0), rough_rows(target.size))
    rough: Energy = functools.partial(passes, rows=rows)
    if not target.model.untraceable:
        # Torch cannot map every operation, such as a write into a new array, over many points.
        with contextlib.suppress(*SHAPE_ERRORS):
            at_once = _at_many_points(passes, rows)
            rough = at_once if _agree(at_once, rough, target.model.layout.near_zero(3)) else rough
    exact = rough if len(rows) >= target.rows else passes
    exact, rough = tempered(exact, temperature), tempered(rough, temperature)
    return Energies(exact, rough, lambda _: exact)


def _agree(first: Energy, second: Energy, points: Array) -> bool:
    """The passes were checked against the host, in the model's own precision."""
    pairs = zip(finite(first, points), finite(second, points), strict=True)
    return all(
        np.allclose(a, b, _ROUNDING, _ROUNDING / 10 * np.abs(b[np.isfinite(b)]).max(initial=1))
        for a, b in pairs
    )


def _at_many_points(passes: Passes, rows: Array) -> Energy:
    """One call for dozens of points, in float64."""
    target, engine = passes.target, passes.target.model.engine
    runtime, terms, xp = target.runtime, target.terms, engine.xp
    batch = [np.array(engine.to_numpy(column)) for column in passes.batch(rows)]

    def at_points(thetas: HostArray, *batch: HostArray) -> tuple[HostArray, HostArray]:
        def energy(theta: HostArray) -> HostArray:
            parts, key = terms.parts(theta), runtime.random.key(0)
            sums = [factor * xp.sum(x) for factor, x in terms.whole(parts, key, True)]
            if target.rows:
                per_row = terms.of_rows(parts, key, batch, len(rows))
                sums.append(xp.sum(per_row) * (target.rows / len(rows)))
            return -sum(sums, 0 * theta[0])

        def total(thetas: HostArray) -> tuple[HostArray, HostArray]:
            values = engine.vmap(energy)(thetas)
            return xp.sum(values), values

        gradients, values = engine.grad(total)(thetas)
        return values, gradients

    width = max(site.log_prob.width for site in target.model.sites) * len(rows)
    count = int(
        np.clip(_MOST_NUMBERS * max(target.rows, 1) // width, 1, _MOST_POINTS) if width else 1
    )
    compiled = engine.compile(at_points, np.zeros((count, target.size)), *batch)

    def energy(points: Array) -> tuple[Array, Array]:
        groups = np.resize(points, (-(-len(points) // count), count, target.size))
        both = np.vstack([np.column_stack(compiled(group, *batch)) for group in groups])
        both = runtime.processes.mean(both[: len(points)])
        return both[:, 0], both[:, 1:]

    return energy
