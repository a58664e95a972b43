"""Poisson-Gibbs against enumeration, exact laws and quadrature."""

import itertools
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from minibatch_mcmc.errors import FullDataWarning
from minibatch_mcmc.kernels.gibbs import discrete, incidence
from minibatch_mcmc.model.couplings import Couplings
from testbed.hosts import get_host
from tests.truth import MOST_ERRORS, stacked, z_score


@pytest.fixture(autouse=True)
def single_site_updates(monkeypatch):
    """Joint moves draw a small model exactly, which would hide a fault in the sweep."""
    monkeypatch.setattr(discrete, "joint_moves", lambda *_: [])


def fit(host, model, *data, draws=4000, warmup=50, **options):
    mcmc = host.fit(host.ext.PoissonGibbs(model, **options), *data, warmup=warmup, draws=draws)
    return host.ext.to_arviz(mcmc).posterior


def flat(posterior, *names):
    return stacked([posterior[name].values for name in names])


def joint_p_value(draws, counts, log_density):
    """A chi-square test of nearly independent draws, with rare states pooled."""
    states = np.array(list(itertools.product(*map(range, counts))))
    expected = special.softmax([log_density(x) for x in states]) * draws.shape[1]
    found = np.bincount(np.ravel_multi_index(draws[0].astype(int).T, counts), minlength=len(states))
    assert not found[expected == 0].any()
    cell = np.where(expected < 8, expected.argmax(), np.arange(len(states)))
    found, expected = (np.bincount(cell, x)[np.unique(cell)] for x in (found, expected))
    return stats.chisquare(found, expected).pvalue


def random_graph(host, seed):
    """Signed pairs, self-loops, a table, triples, observed rows, two sites, an isolated variable."""
    rng = np.random.default_rng(seed)
    i, j, k = rng.integers(3, size=(3, 6))
    bit = rng.integers(2, size=6)
    numbers = rng.normal(0, 0.5, (4, 6)), rng.normal(size=(4, 3)), rng.normal(0, 0.4, (3, 3))
    (w, u, t, y), fields, table = numbers

    def log_density(z):
        b, x = z[:2], z[2:]
        pairs = w * (x[i] == x[j]) + table[x[j], x[k]] + t * x[i] * (x[k] == 1) * b[bit]
        rows = stats.norm.logpdf(y, u * x[i] - b[bit], 2.0)
        return pairs.sum() + rows.sum() + fields[range(4), x].sum() + special.logit(0.3) * b.sum()

    def model(i, j, k, bit, numbers):
        (w, u, t, y), fields, table = numbers
        x = host.sample("x", host.dist.Categorical(logits=fields).to_event(1))
        b = host.sample("b", host.dist.Bernoulli(0.3).expand([2]).to_event(1))
        host.factor("pairs", (w * (x[i] == x[j])).sum())
        with host.plate("edges", 6):
            host.factor("others", table[x[j], x[k]] + t * x[i] * (x[k] == 1) * b[bit])
            host.sample("y", host.dist.Normal(u * x[i] - b[bit], 2.0), obs=y)

    return model, (i, j, k, bit, numbers), log_density


@pytest.mark.parametrize(("seed", "rate"), [(0, None), (1, 0.5), (2, 5.0), (3, 2.0)])
@pytest.mark.long_with("numpyro")
def test_random_graphs_match_enumeration(host, seed, rate):
    model, data, log_density = random_graph(host, seed)
    posterior = fit(host, model, *data, minibatch_rate=rate, steps_per_draw=30)
    assert posterior.attrs["minibatch"] == (rate is not None)
    assert posterior.x.dtype.kind == posterior.b.dtype.kind == "i"
    assert joint_p_value(flat(posterior, "b", "x"), (2, 2, 3, 3, 3, 3), log_density) > 1e-4


def test_without_thinning_the_drawn_factors_the_law_is_wrong(host):
    model, data, log_density = random_graph(host, 1)

    def keeping_all(*arguments, draw=discrete._draw_factors):
        ends, drawn, coins = draw(*arguments)
        return ends, drawn, 0 * coins

    with mock.patch.multiple(discrete, _sweep=discrete._sweep.py_func, _draw_factors=keeping_all):
        posterior = fit(host, model, *data, minibatch_rate=0.5, steps_per_draw=3, draws=1000)
    assert joint_p_value(flat(posterior, "b", "x"), (2, 2, 3, 3, 3, 3), log_density) < 1e-10


@pytest.mark.long_with("numpyro")
def test_a_quadratic_form_with_2000_spins_has_the_exact_magnetisation_law(host):
    n, strength, field = 2000, 0.9, 0.002

    def model(J):
        s = (
            2.0 * host.sample("x", host.dist.Bernoulli(logits=2 * field).expand([n]).to_event(1))
            - 1
        )
        host.factor("pairs", s @ J @ s / 2)

    ups = np.arange(n + 1)
    totals = 2.0 * ups - n
    chances = special.softmax(
        stats.binom.logpmf(ups, n, 0.5) + field * totals + strength * totals**2 / (2 * n)
    )
    listed = fit(host, model, np.full((n, n), strength / n), draws=2500)
    ising = host.ext.zoo.Ising(Couplings.all_pairs(n, strength / n))
    for posterior in (listed, fit(host, ising, field, draws=2500)):
        assert posterior.attrs["minibatch"]
        drawn = 2.0 * posterior.x.values.sum(-1) - n
        for power in (1, 2):
            assert z_score(drawn**power, totals**power, chances) < MOST_ERRORS


@pytest.mark.parametrize(
    ("periodic", "rate"), [(False, 1.0), (True, 1.0), (False, None), (True, None)]
)
def test_a_lattice_matches_enumeration_and_is_a_valid_host_model(host, periodic, rate):
    def coupling(rows, columns):
        return 0.8 / (rows**2 + columns**2) - 0.3 * np.abs(columns)

    fields = np.random.default_rng(0).normal(0, 0.5, (2, 3, 3))
    sites = np.array(list(np.ndindex(2, 3)))

    def pair_sum(x):
        gaps = [(a, b, np.abs(sites[a] - sites[b])) for a, b in itertools.combinations(range(6), 2)]
        return sum(
            coupling(*(np.minimum(g, (2, 3) - g) if periodic else g)) * (x[a] == x[b])
            for a, b, g in gaps
        )

    model = host.ext.zoo.Potts(Couplings.lattice((2, 3), coupling, periodic), 3)
    draws = flat(fit(host, model, fields, minibatch_rate=rate, steps_per_draw=20), "x")
    assert (
        joint_p_value(
            draws, [3] * 6, lambda x: pair_sum(x) + fields.reshape(6, 3)[range(6), x].sum()
        )
        > 1e-4
    )

    x, handlers = (
        np.array([0, 1, 1, 2, 1, 0]),
        getattr(host.ppl, "handlers", None) or host.ppl.poutine,
    )
    trace = handlers.trace(
        handlers.condition(model, {"x": host.array(x.reshape(2, 3))})
    ).get_trace()
    site = getattr(trace, "nodes", trace)["pairs"]
    assert float(site["fn"].log_prob(site["value"])) == pytest.approx(pair_sum(x), abs=1e-5)


def test_an_rbm_matches_enumeration(host):
    weights = np.random.default_rng(0).normal(size=(3, 2))
    posterior = fit(
        host, host.ext.zoo.RBM(weights, 0.3, -0.2), minibatch_rate=2.0, steps_per_draw=20
    )

    def log_density(z):
        return z[:3] @ weights @ z[3:] + 0.3 * z[:3].sum() - 0.2 * z[3:].sum()

    assert joint_p_value(flat(posterior, "visible", "hidden"), [2] * 5, log_density) > 1e-4


def test_hard_constraints_are_never_broken(host):
    def model():
        x = host.sample("x", host.dist.Categorical(logits=host.xp.zeros((3, 4))).to_event(1))
        host.factor("colouring", host.xp.where(x[:-1] == x[1:], -np.inf, 0.3 * x[1:]).sum())

    def log_density(x):
        return np.where(x[:-1] == x[1:], -np.inf, 0.3 * x[1:]).sum()

    assert (
        joint_p_value(flat(fit(host, model, steps_per_draw=10), "x"), [4] * 3, log_density) > 1e-4
    )


def test_an_unreadable_model_gets_plain_gibbs_and_one_warning(host):
    def model():
        x = host.sample("x", host.dist.Bernoulli(0.4).expand([3]).to_event(1))
        host.factor("order", -(host.xp.cumsum(1.0 * x, 0) ** 2).sum() / 8)

    with pytest.warns(FullDataWarning, match="site 'order'.*cumsum") as caught:
        draws = flat(fit(host, model, steps_per_draw=2, draws=1000), "x")
    assert sum(warning.category is FullDataWarning for warning in caught) == 1
    assert (
        joint_p_value(
            draws, [2] * 3, lambda x: special.logit(0.4) * x.sum() - (x.cumsum() ** 2).sum() / 8
        )
        > 1e-4
    )


def worst_on_a_square(draws, log_density, low, high):
    centres = np.linspace(low, high, 401)[1::2]
    grid = np.stack(np.meshgrid(centres, centres)).reshape(2, -1)
    chances, (a, b) = special.softmax(log_density(*grid)), np.moveaxis(draws, -1, 0)
    moments = (
        lambda a, b: a,
        lambda a, b: b,
        lambda a, b: a * b,
        lambda a, b: a**2,
        lambda a, b: b**4,
    )
    return max(z_score(moment(a, b), moment(*grid), chances) for moment in moments)


def test_continuous_spins_match_quadrature(host):
    w, shift = np.random.default_rng(0).normal(0.03, 0.03, (2, 60))

    def model(w, shift):
        angle = host.sample("angle", host.dist.Uniform(-3.0, 3.0).expand([2]).to_event(1))
        host.factor(
            "edges", (w * host.xp.cos(angle[0] - angle[1] + 20 * shift)).sum() + angle[0] ** 3 / 20
        )

    def log_density(a, b):
        return w @ np.cos(a - b + 20 * shift[:, None]) + a**3 / 20

    posterior = fit(host, model, w, shift, minibatch_rate=8.0, steps_per_draw=3)
    assert worst_on_a_square(flat(posterior, "angle"), log_density, -3, 3) < MOST_ERRORS


def mixture(host):
    def model(x):
        theta = host.sample("theta", host.dist.Uniform(-3.0, 3.0).expand([2]).to_event(1))
        terms = [-((x - mean) ** 2) / 4 for mean in (theta[0], theta[0] + theta[1])]
        host.factor("x", 2e-4 * host.xp.logaddexp(*terms).sum())

    rng = np.random.default_rng(0)
    return model, np.round(rng.normal(rng.integers(2, size=20_000), 2**0.5), 1)


@pytest.mark.parametrize(
    "bounds", [None, lambda x: {"x": (-5e-5 * (abs(x) + 3) ** 2, 2e-4 * np.log(2))}]
)
@pytest.mark.long_with("numpyro")
def test_a_truncated_mixture_with_derived_or_given_bounds(host, bounds):
    model, x = mixture(host)
    values, counts = np.unique(x, return_counts=True)

    def log_density(a, b):
        return (
            2e-4
            * counts
            @ np.logaddexp(*(-((values[:, None] - mean) ** 2) / 4 for mean in (a, a + b)))
        )

    mcmc = host.fit(host.ext.PoissonGibbs(model, bounds=bounds), x, draws=3000)
    assert host.ext.to_arviz(mcmc).sample_stats.rows_read.max() < len(x) / 4
    assert worst_on_a_square(host.draws(mcmc)["theta"], log_density, -3, 3) < MOST_ERRORS


def test_a_violated_bound_stops_the_run(host):
    model, x = mixture(host)
    low = -5e-5 * (abs(x) + 3) ** 2
    low[77] = 1.3e-4
    with pytest.raises(Exception, match=r"site 'x', term 77 is .* outside its bounds"):
        fit(host, model, x, bounds={"x": (low, 2e-4 * np.log(2))})


def test_an_unbounded_latent_is_refused_by_name(host):
    with pytest.raises(ValueError, match="'slope' does not range over"):
        fit(host, lambda: host.normal("slope"))


@pytest.mark.long
def test_a_block_of_gibbs_beside_nuts():
    infer = pytest.importorskip("numpyro.infer")
    host, y, (i, j) = get_host("numpyro"), np.array([1.5, 2.0, -0.3, 0.8]), np.triu_indices(4, 1)

    def model(y):
        mean = host.sample("mean", host.dist.HalfNormal(2.0))
        x = host.sample("x", host.dist.Bernoulli(0.5).expand([4]).to_event(1))
        host.factor("edges", 0.3 * mean * (x[i] == x[j]).sum())
        host.sample("y", host.dist.Normal(mean * x, 1.0), obs=y)

    blocks = [(host.ext.PoissonGibbs(model, minibatch_rate=3.0), ["x"]), (infer.NUTS(model), None)]
    draws = host.draws(host.fit(infer.Gibbs(blocks), y, draws=8000))
    means, states = np.arange(0.005, 20, 0.01)[:, None], np.array(list(np.ndindex(2, 2, 2, 2)))
    logs = -(means**2) / 8 + 0.3 * means * (states[:, i] == states[:, j]).sum(1)
    chances = special.softmax(logs - ((y - means[..., None] * states) ** 2).sum(-1) / 2).ravel()
    for value in (
        lambda m, x: m + 0 * x[..., 0],
        lambda m, x: m * x[..., 2],
        lambda m, x: x.sum(-1) + 0 * m,
    ):
        assert (
            z_score(value(draws["mean"], draws["x"]), value(means, states).ravel(), chances)
            < MOST_ERRORS
        )


@given(seed=st.integers(0, 2**32 - 1), rate=st.sampled_from([None, 1.0]))
def test_each_factor_is_read_always_or_drawn_in_proportion_to_its_range(seed, rate):
    rng = np.random.default_rng(seed)
    owners, ranges = (
        rng.integers(3, size=600, dtype=np.int32),
        rng.lognormal(-7, rng.uniform(0, 3), 600),
    )
    built = incidence.build_incidence(
        4, owners, ranges, np.arange(600, dtype=np.int32)[:, None], rate
    )
    for j in range(4):
        entries = built.entries[built.starts[j] : built.starts[j + 1]]
        assert sorted(entries[:, incidence.PAYLOAD]) == list(np.flatnonzero(owners == j))
        threshold, alias, factor = built.entries[built.splits[j] : built.starts[j + 1]].T
        shares = threshold / 2**31 + np.bincount(alias, 1 - threshold / 2**31, len(alias))
        np.testing.assert_allclose(
            shares * built.totals[j], ranges[factor] * len(alias), atol=1e-7 * built.totals[j]
        )
