"""PoissonGibbs as a block of `numpyro.infer.Gibbs`."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import numpy as np
import pytest
from scipy import special

from minibatch_mcmc.kernels.gibbs import reading
from testbed.hosts import get_host
from tests.truth import MOST_ERRORS, z_score

infer = pytest.importorskip("numpyro.infer")
host = get_host("numpyro")


def two_sites(weight):
    x, y = (host.sample(name, host.dist.Categorical(logits=np.zeros(4))) for name in "xy")
    host.factor("link", weight(x, y))


def blocks(model, *names):
    return infer.Gibbs([(host.ext.PoissonGibbs(model), [name]) for name in names])


def test_chains_in_threads_each_condition_on_their_own_values(monkeypatch):
    kernel = blocks(lambda: two_sites(lambda x, y: 40.0 * (x == y)), "x", "y")
    host.fit(kernel, warmup=0, draws=1)
    chain, barrier = kernel.blocks[0][0]._plan.chain, Barrier(4)

    def in_step(*arguments, read=reading.read_site):
        barrier.wait(60)
        return read(*arguments)

    def draw(y):
        state = chain.moved_to(chain.blank_state, np.array([0.0, y]))
        return chain.advance(np.random.default_rng(0), state)[1].thetas[0][0]

    monkeypatch.setattr(reading, "read_site", in_step)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(draw, range(4))) == [0, 1, 2, 3]


def test_blocks_reach_a_constraint_between_them_before_the_first_draw():
    kernel = blocks(lambda: two_sites(lambda x, y: host.xp.where(x < y, 0, -np.inf)), "x", "y")
    mcmc = host.mcmc(kernel, warmup=10, draws=300, chains=2, chain_method=host._jax.vmap)
    mcmc.run(host.key(0), init_params={"x": np.array([3, 2]), "y": np.array([0, 0])})
    draws = host.draws(mcmc)
    assert (draws["x"] < draws["y"]).all()
    assert z_score(1.0 * draws["x"], np.arange(3), np.array([3, 2, 1]) / 6) < MOST_ERRORS


def test_a_kernel_that_was_a_block_samples_every_site_when_alone():
    kernel = blocks(lambda: two_sites(lambda x, y: 0.5 * x + y), "x", "y")
    host.fit(kernel, warmup=0, draws=1)
    y = host.draws(host.fit(kernel.blocks[0][0], draws=500))["y"]
    assert z_score(1.0 * y, np.arange(4), special.softmax(np.arange(4))) < MOST_ERRORS
