"""Poisson-Gibbs: effective draws per second of the energy and the magnetisation, whichever is less."""

import functools

import numpy as np

from benchmarks import gibbs_peers
from benchmarks.measure import effective_sizes, in_new_process, timed
from minibatch_mcmc.model.couplings import Couplings
from testbed import fields
from testbed.hosts import NAMES, get_host

THRML_SPINS = (
    40  # each spin of a dense field is a block of its own, and many do not compile in time
)


def per_sweep(draws, energy):
    """Effective draws per sweep. `energy` takes the indicators of one state, as (draws, sites)."""
    draws = draws.reshape(len(draws), -1)[len(draws) // 10 :]
    energies = sum(energy((draws == v).astype(np.float32)) for v in range(draws.max() + 1))
    series = {"energy": energies[None], "magnetisation": (draws == 0).mean(1)[None]}
    return effective_sizes(series).min() / len(draws)


def torus_energy(weights):
    def energy(x):
        return (
            np.abs(np.fft.fft2(x.reshape(-1, *weights.shape))) ** 2 * np.fft.fft2(weights).real
        ).sum((1, 2))

    return energy


def ours(model, data, sweeps, energy):
    """For each host. A one-draw run is subtracted, which leaves out set-up and compilation."""
    rates = {}
    for host in map(get_host, NAMES):
        kernel = host.ext.PoissonGibbs(model(host))
        short = min(timed(host.fit, kernel, *data, warmup=0, draws=1)[0] for _ in range(2))
        seconds, mcmc = timed(host.fit, kernel, *data, warmup=0, draws=sweeps)
        efficiency = per_sweep(host.draws(mcmc)["x"][0].astype(np.uint8), energy)
        rates[host.name] = efficiency * sweeps / (seconds - short)
    return rates


def with_ratios(rates, peers):
    """Every peer that ran is shown, and the ratios are to the best."""
    best = max(peers.values())
    return {**rates, **peers, **{f"x best, {name}": rate / best for name, rate in rates.items()}}


def peer_rates(cached, energy, **seconds_per_sweep):
    """All peers make the same updates in the same order, so the cached one's chain speaks for all."""
    seconds, draws = cached
    times = {"cached Gibbs": seconds, **seconds_per_sweep}
    return {name: per_sweep(draws, energy) / x for name, x in times.items()}


def paper_potts(sweeps=20_000):
    W, host = fields.paper_potts(), get_host("numpyro")
    i, j = np.triu_indices(len(W), 1)

    def energy(x):
        return ((x @ W) * x).sum(1)

    data = np.zeros((len(W), 10)), i, j, W[i, j]
    rates = ours(fields.listed_potts, data, sweeps, energy)

    def with_a_plate(logits, i, j, w):  # DiscreteGibbs cannot enumerate a site with `to_event`
        with host.plate("sites", len(logits)):
            x = host.sample("x", host.dist.Categorical(logits=logits))
        host.factor("edges", (w * (x[i] == x[j])).sum())

    kernel, few = host.ppl.infer.gibbs.DiscreteGibbs(with_a_plate), max(sweeps // 1000, 1)
    times = [timed(host.fit, kernel, *data, warmup=0, draws=n)[0] for n in (1, 1, 1 + few)]
    cached = gibbs_peers.dense_gibbs(W, 10, sweeps)
    return with_ratios(rates, peer_rates(cached, energy, DiscreteGibbs=(times[2] - times[1]) / few))


def dense_ising(size, total, signed, updates=10**7):
    rng = np.random.default_rng(0)
    J = np.triu(rng.uniform(-1 if signed else 0, 1, (size, size)), 1)
    J = (J + J.T) * total * size / (2 * np.abs(J).sum())

    def energy(x):
        return ((x @ J.astype(np.float32)) * x).sum(1)

    rates = ours(fields.quadratic_ising, (J,), updates // size, energy)
    others = {"dwave": gibbs_peers.dwave_seconds(J)}
    if size <= THRML_SPINS:
        others["thrml"] = gibbs_peers.thrml_seconds(J)
    cached = gibbs_peers.dense_gibbs(2 * J, 2, updates // size)
    return with_ratios(rates, peer_rates(cached, energy, **others))


def long_range(side=256, sweeps=200):
    couplings = fields.long_range(side)
    energy = torus_energy(couplings.weights)
    rates = ours(lambda h: h.ext.zoo.Potts(couplings, 10), (), sweeps, energy)
    cached = gibbs_peers.torus_gibbs(couplings.weights, 10, sweeps)
    return with_ratios(rates, peer_rates(cached, energy))


def nearest_neighbours(side=64, sweeps=10_000):
    couplings = Couplings.lattice(
        (side, side), lambda a, b: 0.6 * (a * a + b * b == 1), periodic=True
    )
    energy, sites = torus_energy(couplings.weights), np.arange(side * side).reshape(side, side)
    rates = ours(lambda h: h.ext.zoo.Potts(couplings, 3), (), sweeps, energy)
    neighbours = np.stack(
        [np.roll(sites, by, axis).ravel() for by in (1, -1) for axis in (0, 1)], 1
    )
    cached = gibbs_peers.listed_gibbs(neighbours, np.full(neighbours.shape, 0.6), 3, sweeps)
    return with_ratios(rates, peer_rates(cached, energy))


def cold(host, edges):
    return in_new_process("benchmarks.gibbs_cold_run", host, edges)[1]


def rows(_):
    yield "the paper's Potts", paper_potts
    for size, total, signed in [
        (THRML_SPINS, 0.9, False),
        (2000, 0.9, False),
        (5000, 0.9, False),
        (2000, 1.8, True),
    ]:
        yield (
            f"dense Ising, {size}, sum of |J| {total}",
            functools.partial(dense_ising, size, total, signed),
        )
    yield "long-range Potts", long_range
    yield "nearest neighbours", nearest_neighbours
    for host in NAMES:
        for edges in ("long-range", 10**6, 10**7):
            yield f"cold, {host}, {edges}", functools.partial(cold, host, edges)
