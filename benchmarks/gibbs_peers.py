"""Plain Gibbs samplers. All scan in order, so all have the same effective draws per sweep."""

import math

import jax
import numba
import numpy as np

from benchmarks.measure import timed


@numba.njit(cache=True, inline="always")
def _pick(fields, weights, rng):
    peak, total = fields.max(), 0.0
    for v in range(len(fields)):
        total += math.exp(fields[v] - peak)
        weights[v] = total
    target, state = rng.random() * total, 0
    for v in range(len(fields) - 1):
        state += weights[v] <= target
    return state


@numba.njit(cache=True)
def cached_listed(x, fields, neighbours, couplings, sweeps, rng):
    """Potts, with each site's fields kept up to date. `fields` is (sites, states)."""
    draws, weights = np.empty((sweeps, len(x)), np.uint8), np.empty(fields.shape[1])
    for sweep in range(sweeps):
        for j in range(len(x)):
            old, new = x[j], _pick(fields[j], weights, rng)
            if new != old:
                x[j] = new
                for k in range(neighbours.shape[1]):
                    fields[neighbours[j, k], old] -= couplings[j, k]
                    fields[neighbours[j, k], new] += couplings[j, k]
        draws[sweep] = x
    return draws


@numba.njit(cache=True, fastmath=True)
def cached_torus(x, fields, tiled, sweeps, rng):
    """The same on a periodic square. `fields` is (states, side, side), and updates are vectorised."""
    side = len(x)
    draws, weights = np.empty((sweeps, side, side), np.uint8), np.empty(len(fields))
    for sweep in range(sweeps):
        for a in range(side):
            for b in range(side):
                old, new = x[a, b], _pick(fields[:, a, b], weights, rng)
                if new != old:
                    x[a, b] = new
                    for r in range(side):
                        row, less, more = (
                            tiled[side - a + r, side - b :],
                            fields[old, r],
                            fields[new, r],
                        )
                        for c in range(side):
                            less[c] -= row[c]
                            more[c] += row[c]
        draws[sweep] = x
    return draws


@numba.njit(cache=True, fastmath=True)
def cached_dense(x, fields, couplings, sweeps, rng):
    """The same for all pairs. `fields` is (states, sites)."""
    draws, weights = np.empty((sweeps, len(x)), np.uint8), np.empty(len(fields))
    for sweep in range(sweeps):
        for j in range(len(x)):
            old, new = x[j], _pick(fields[:, j], weights, rng)
            if new != old:
                x[j], row = new, couplings[j]
                if len(fields) == 2:  # only the difference matters
                    _add(fields[1], row, np.float32(2 * (new - old)))
                else:
                    _add(fields[old], row, np.float32(-1))
                    _add(fields[new], row, np.float32(1))
        draws[sweep] = x
    return draws


@numba.njit(cache=True, fastmath=True, inline="always")
def _add(field, row, by):
    for k in range(len(row)):
        field[k] += by * row[k]


def dense_gibbs(couplings, states, sweeps):
    rng = np.random.default_rng(0)
    x = rng.integers(states, size=len(couplings))
    fields = (x == np.arange(states)[:, None]) @ couplings
    arguments = x, fields.astype(np.float32), couplings.astype(np.float32)
    cached_dense(*arguments, 20, rng)
    seconds, draws = timed(cached_dense, *arguments, sweeps, rng)
    return seconds / sweeps, draws


def listed_gibbs(neighbours, couplings, states, sweeps):
    """Seconds per sweep, and the draws."""
    rng = np.random.default_rng(0)
    x = rng.integers(states, size=len(neighbours))
    fields = np.stack([(couplings * (x[neighbours] == v)).sum(1) for v in range(states)], 1)
    cached_listed(x, fields, neighbours, couplings, 20, rng)
    seconds, draws = timed(cached_listed, x, fields, neighbours, couplings, sweeps, rng)
    return seconds / sweeps, draws


def torus_gibbs(weights, states, sweeps):
    rng = np.random.default_rng(0)
    x = rng.integers(states, size=weights.shape)
    fields = np.fft.irfft2(
        np.fft.rfft2(x == np.arange(states)[:, None, None]) * np.fft.rfft2(weights)
    )
    arguments = x, fields.astype(np.float32), np.tile(weights, (2, 2)).astype(np.float32)
    cached_torus(*arguments, 0, rng)
    seconds, draws = timed(cached_torus, *arguments, sweeps, rng)
    return seconds / sweeps, draws


def dwave_seconds(J):
    import dimod
    from dwave.samplers import SimulatedAnnealingSampler

    model = dimod.BinaryQuadraticModel(np.zeros(len(J)), -np.triu(J), 0, "SPIN")
    options = {"beta_schedule_type": "custom", "proposal_acceptance_criteria": "Gibbs"}

    def run(sweeps):
        result = SimulatedAnnealingSampler().sample(model, beta_schedule=np.ones(sweeps), **options)
        return result.info["timing"]["sampling_ns"] / 1e9

    return (run(210) - run(10)) / 200


def thrml_seconds(J):
    import thrml
    from thrml.models import IsingEBM, IsingSamplingProgram

    nodes, (i, j) = [thrml.SpinNode() for _ in J], np.triu_indices(len(J), 1)
    edges = [(nodes[a], nodes[b]) for a, b in zip(i, j, strict=True)]
    model = IsingEBM(nodes, edges, *map(jax.numpy.asarray, (np.zeros(len(J)), J[i, j], 1.0)))
    program = IsingSamplingProgram(model, [thrml.Block([node]) for node in nodes], [])
    start, schedule = [jax.numpy.zeros(1, bool) for _ in nodes], thrml.SamplingSchedule(0, 1000, 1)
    run = jax.jit(
        lambda key: thrml.sample_states(key, program, schedule, start, [], [thrml.Block(nodes)])
    )
    seconds = [timed(lambda: jax.block_until_ready(run(jax.random.key(0))))[0] for _ in range(2)]
    return seconds[1] / 1000
