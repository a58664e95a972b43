"""Strong couplings and hard constraints, which single-site updates cannot cross."""

import itertools

import numpy as np
import pytest
from scipy import special, stats

from minibatch_mcmc.errors import FullDataWarning
from minibatch_mcmc.kernels.gibbs import blocks, clusters, joint
from minibatch_mcmc.kernels.gibbs.factor_list import FactorList
from minibatch_mcmc.kernels.gibbs.lattices import Lattice
from minibatch_mcmc.kernels.gibbs.tables import Tabulated
from minibatch_mcmc.model.couplings import Couplings
from testbed import fields
from testbed.hosts import get_host
from tests.test_gibbs import fit, flat, joint_p_value
from tests.truth import MOST_ERRORS, z_score

RING = np.roll(np.arange(5), 1)
# name: (states, variables, the factor in terms of an array namespace and the states)
TIES = {
    "two bits": (2, 2, lambda xp, x: 15.0 * (x[0] == x[1])),
    "a product and fields": (2, 3, lambda xp, x: 15.0 * (2 * x[1:] * x[:-1] - x[1:] - x[:-1])),
    "anti-ties": (2, 5, lambda xp, x: -15.0 * (x[1:] == x[:-1])),
    "a ring of Potts states": (3, 5, lambda xp, x: 12.0 * (x == x[RING])),
    "shifted states": (4, 3, lambda xp, x: 20.0 * ((x[:-1] + 1) % 4 == x[1:])),
    "parity": (2, 5, lambda xp, x: xp.where((x[2:] ^ x[1:-1] ^ x[:-2]) == 1, 0.0, -np.inf)),
    "one of five": (2, 5, lambda xp, x: -20.0 * (x.sum() - 1) ** 2),
    "a triangle in three colours": (
        3,
        3,
        lambda xp, x: xp.where(x == x[RING[2:] % 3 - 2], -1e30, 0.0),
    ),
    "in order": (5, 4, lambda xp, x: xp.where(x[:-1] < x[1:], 0.0, -np.inf)),
    "a rule that outweighs a tie": (
        2,
        2,
        lambda xp, x: xp.where(x[0] == x[1], -np.inf, 0.0) + 1e6 * (x[0] == x[1]),
    ),
}


def field_model(host, logits, factor):
    def model():
        x = host.sample("x", host.dist.Categorical(logits=host.array(logits)).to_event(1))
        host.factor("ties", factor(host.xp, x).sum())

    return model


@pytest.mark.parametrize("name", TIES)
def test_tied_variables_match_enumeration_from_the_first_draw(host, name):
    states, size, factor = TIES[name]
    logits = np.random.default_rng(0).normal(0, 0.4, (size, states))
    draws = flat(fit(host, field_model(host, logits, factor), warmup=0, draws=1500), "x")

    def log_density(x):
        terms = np.sum(factor(np, x))
        return terms + logits[range(size), x].sum() if terms > -1e20 else -np.inf

    assert joint_p_value(draws, [states] * size, log_density) > 1e-4


@pytest.mark.parametrize(
    "couplings",
    [
        Couplings.all_pairs(2, 7.5),
        Couplings.all_pairs(1500, 2 / 1500),  # no coupling is strong, and they are too many to list
        Couplings.lattice((24, 24), lambda a, b: 5.0 * (a * a + b * b == 1)),
    ],
)
def test_an_ordered_field_takes_both_signs(host, couplings):
    x = fit(host, host.ext.zoo.Ising(couplings), warmup=20, draws=300).x.values
    shares = x.reshape(1, 300, -1).mean(-1)
    assert np.abs(shares - 0.5).min() > 0.4
    assert z_score(1.0 * (shares > 0.5), np.arange(2), np.full(2, 0.5)) < MOST_ERRORS


def test_a_grid_that_is_tied_through_shifted_states_takes_each_of_them(host):
    grid = np.arange(256).reshape(16, 16)
    i, j = np.append(grid[1:], grid[:, 1:]), np.append(grid[:-1], grid[:, :-1])
    model = field_model(host, np.zeros((256, 3)), lambda _, x: 15.0 * (x[i] == (x[j] + 1) % 3))
    x = fit(host, model, draws=1000).x.values
    assert (x[..., i] == (x[..., j] + 1) % 3).mean() > 0.999
    assert z_score(1.0 * x[..., 0], np.arange(3), np.full(3, 1 / 3)) < MOST_ERRORS


@pytest.mark.parametrize("move", ["clusters", "drawn clusters", "blocks"])
@pytest.mark.parametrize("seed", range(3))
def test_each_joint_move_alone_keeps_the_law(monkeypatch, move, seed):
    """Exact draws go in, so those that come out are independent, and must have the same law."""
    rng, counts = np.random.default_rng(seed), np.array([3, 3, 3, 2])
    scale, logits = 0.04 if move == "drawn clusters" else 0.6, rng.normal(0, 0.5, (4, 3))
    groups = []
    for arity, count in ((2, round(5 / scale)), (3, round(1 / scale))):
        tables = rng.normal(0, 0.6, (2, *[3] * arity))
        tables[(slice(None), np.roll(range(3), seed), *[range(3)] * (arity - 1))] += 2.5
        variables, kinds = list(rng.integers(4, size=(arity, count))), rng.integers(2, size=count)
        groups.append(Tabulated(variables, scale * rng.normal(0.6, 1, count), kinds, tables))
    offsets = np.array([[0, 0, 1], [0, 0, -1], [0, 0, 2], [0, 0, -2]])
    lattice = Lattice(0, (1, 1, 3), (1, 1, 6), offsets, np.repeat([0.9, -0.6], 2), np.eye(3))
    listed = [*groups, lattice.pairs()]
    if move == "blocks":
        couplings = joint._couplings(listed, np.arange(4) != seed)
        chosen = list(blocks.choose_blocks(couplings, counts > 0, counts, 4))
        step = blocks.BlockMove(counts, logits, FactorList.of(listed), chosen)
    else:
        monkeypatch.setattr(clusters, "_FEWEST_DRAWN", 1)
        parts = (listed, []) if move == "clusters" else (groups, [lattice])
        step = clusters.ClusterMove(counts, logits, *parts)

    def log_density(x):
        terms = (g.weights * g.tables[(g.kinds, *(x[v] for v in g.variables))] for g in groups)
        pairs = 0.9 * (x[:2] == x[1:3]).sum() - 0.6 * (x[0] == x[2])
        return sum(map(np.sum, terms)) + pairs + logits[range(4), x].sum()

    states = np.array(list(itertools.product(*map(range, counts))), np.uint8)
    before = rng.choice(states, 3000, p=special.softmax([log_density(x) for x in states]))
    after = before.copy()
    for x in after:
        step(x, rng)
    assert (after != before).any(1).mean() > 0.1
    assert joint_p_value(after[None], counts, log_density) > 1e-4


def test_weakly_coupled_fields_get_no_joint_move():
    host, (i, j) = get_host("numpyro"), np.triu_indices(400, 1)
    for model, data in [
        (fields.listed_potts(host), (np.zeros((400, 10)), i, j, fields.paper_potts()[i, j])),
        (host.ext.zoo.Potts(fields.long_range(16), 10), ()),
    ]:
        host.fit(kernel := host.ext.PoissonGibbs(model), *data, warmup=0, draws=1)
        assert kernel._plan.chain._sweep.moves == []


def colouring(host, i, j, colours):
    size, i, j = max(*i, *j) + 1, host.array(np.array(i)), host.array(np.array(j))
    return field_model(
        host, np.zeros((size, colours)), lambda xp, x: xp.where(x[i] == x[j], -np.inf, 0.0)
    )


@pytest.mark.parametrize(("size", "colours"), [(3, 2), (5, 4)])
def test_too_few_colours_are_an_error(host, size, colours):
    with pytest.raises(ValueError, match="No state is possible"):
        fit(host, colouring(host, *np.triu_indices(size, 1), colours))


def test_a_hard_colouring_is_found_before_the_first_draw(host):
    rng = np.random.default_rng(0)
    planted, (i, j) = rng.integers(3, size=60), rng.integers(60, size=(2, 230))
    i, j = i[planted[i] != planted[j]], j[planted[i] != planted[j]]
    x = fit(host, colouring(host, i, j, 3), warmup=0, draws=40).x.values
    assert (x[..., i] != x[..., j]).all()


def test_continuous_latents_reach_their_constraints_or_fail(host):
    def model(gap):
        a = host.sample("a", host.dist.Uniform(0.0, 1.0).expand([8]).to_event(1))
        host.factor("order", host.xp.where(a[1:] > a[:-1] + gap, 0.0, -np.inf).sum())

    a = fit(host, model, 0.0, warmup=0, draws=1500, steps_per_draw=5).a.values
    assert (np.diff(a) >= 0).all()
    grid = np.linspace(0, 1, 2001)
    assert z_score(a[..., 2], grid, special.softmax(stats.beta.logpdf(grid, 3, 6))) < MOST_ERRORS
    with pytest.raises(ValueError, match="No state with a finite log density"):
        fit(host, model, 0.2)


def test_plain_gibbs_finds_and_moves_exactly_one_of_many(host):
    def model():
        x = host.sample("x", host.dist.Bernoulli(0.5).expand([30]).to_event(1))
        host.factor("one", host.xp.where(x.sum() == 1, 0.0, -np.inf))

    with pytest.warns(FullDataWarning):
        x = fit(host, model, warmup=0, draws=40).x.values
    assert (x.sum(-1) == 1).all() and x.any(1).sum() > 3


def test_plain_gibbs_moves_ties_and_keeps_constraints(host):
    def model(gap):
        x = host.sample("x", host.dist.Bernoulli(0.45).expand([3]).to_event(1))
        u = host.sample("u", host.dist.Uniform(0.0, 1.0))
        host.factor("ties", 15.0 * (x[0] == x[2]) + host.xp.where(u > gap, 0.0, -np.inf))

    with pytest.warns(FullDataWarning):
        posterior = fit(host, model, 0.9, warmup=0, draws=500)
    assert posterior.u.min() > 0.9
    chances = special.softmax(2 * np.log([0.55, 0.45]))
    assert z_score(1.0 * posterior.x.values[..., 0], np.arange(2), chances) < MOST_ERRORS
