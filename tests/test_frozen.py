"""The checks for frozen variables and forbidden states, on draws that are made to order."""

import numpy as np
import pytest

from minibatch_mcmc.results.diagnosis import frozen
from minibatch_mcmc.results.run import Run

pytestmark = pytest.mark.quick


def checks(host, model, raw=True, **posterior):
    bound = host.ext.tracing.bound_model.BoundModel(
        host.ext.tracing.full_model.FullModel(model), ((), {}), raw
    )
    return frozen.checks(Run(posterior, {}, {"temperature": 1.0}, bound, None))


def bits(host, logits, pairs=(), weight=15.0):
    i, j = (host.array(x) for x in np.array(pairs, int).reshape(-1, 2).T)

    def model():
        x = host.sample("x", host.dist.Bernoulli(logits=host.array(logits)).to_event(1))
        host.factor("ties", host.xp.where(x[i] == x[j], 0.0, -weight).sum())

    return model


def coin_flips(size, chains=1):
    return np.random.default_rng(0).integers(2, size=(chains, 200, size))


@pytest.mark.parametrize(
    ("logits", "pairs", "stuck", "ok"),
    [
        ([0, 0, 0], [], [1], False),
        ([0, 0, 0], [(0, 1)], [0, 1], False),
        ([0] * 40, [(k, k + 1) for k in range(39)], range(40), False),
        ([-20] * 12 + [0] * 4 + [-20] * 12, [(12, 13), (13, 14), (14, 15)], range(28), False),
        ([0, -20, 0], [], [1], True),
        ([-8, -8, 0], [(0, 1)], [0, 1], True),
        ([-20] * 3000, [(0, 1)], range(3000), True),
    ],
)
def test_a_constant_fails_only_if_other_values_are_likely(host, logits, pairs, stuck, ok):
    x = coin_flips(len(logits))
    x[..., list(stuck)] = 0
    found = checks(host, bits(host, np.array(logits, float), pairs), x=x)
    assert found["frozen variables"].ok == ok
    assert found["forbidden states"].ok


def test_one_of_many_permutation_matrices_fails_although_the_chain_moved_at_first(host):
    def model():
        x = host.sample("x", host.dist.Bernoulli(0.5).expand([5, 5]).to_event(2))
        host.factor("one each", -20 * ((x.sum(0) - 1) ** 2 + (x.sum(1) - 1) ** 2).sum())

    x = coin_flips(25).reshape(1, -1, 5, 5)
    x[:, 5:] = np.eye(5)[[2, 0, 4, 1, 3]]
    assert not checks(host, model, x=x)["frozen variables"].ok


def test_chains_frozen_at_different_values_fail_even_if_a_site_was_dropped(host):
    def model():
        host.sample("dropped", host.dist.Bernoulli(0.5))
        bits(host, np.zeros(2))()

    x = coin_flips(2, chains=2)
    assert checks(host, model, x=x)["frozen variables"].ok
    x[0, :, 1], x[1, :, 1] = 0, 1
    assert "x[1] never changes in chain 0" in checks(host, model, x=x)["frozen variables"].finding
    assert checks(host, model) == {}


def test_forbidden_and_missing_draws_fail(host):
    model, x = bits(host, np.zeros(2), [(0, 1)], np.inf), coin_flips(1).repeat(2, -1).astype(float)
    assert checks(host, model, x=x)["forbidden states"].ok
    x[0, 77, 0], x[0, 78, 0] = 1 - x[0, 77, 0], np.nan
    assert checks(host, model, x=x)["forbidden states"].value == 2 / 200


def test_a_continuous_constant_fails_unless_its_support_fixes_it(host):
    def model():
        host.normal("b", 1.0, 2)
        host.normal("empty", 1.0, 0)
        host.sample("L", host.dist.LKJCholesky(2, 1.0))

    b = np.random.default_rng(0).uniform(-0.9, 0.9, (2, 50, 2))
    L = np.stack([1 + 0 * b[..., 0], 0 * b[..., 0], b[..., 0], np.sqrt(1 - b[..., 0] ** 2)], -1)
    draws = {"b": b, "L": L.reshape(2, 50, 2, 2), "empty": np.zeros((2, 50, 0))}
    b[0, 3] = np.nan
    assert checks(host, model, raw=False, **draws)["frozen variables"].ok
    b[1, :, 1] = 0.25
    check = checks(host, model, raw=False, **draws)["frozen variables"]
    assert (check.ok, check.finding) == (False, "b[1] never changes in chain 1")
