"""PoissonGibbs reads each host's indexing, types and handlers as the host means them."""

import itertools
import os
import subprocess
import sys

import numpy as np
import pytest
from scipy import special

from minibatch_mcmc.errors import CannotMinibatch, FullDataWarning
from minibatch_mcmc.kernels.gibbs import reading
from minibatch_mcmc.kernels.gibbs.factor_list import FactorList
from minibatch_mcmc.kernels.gibbs.tables import tabulate
from minibatch_mcmc.model.couplings import Couplings
from minibatch_mcmc.model.domains import Domains
from minibatch_mcmc.targets.factors.elements import Elements
from testbed import fields
from testbed.random_fields import RandomField
from tests.readings import traced
from tests.test_gibbs import fit, flat, joint_p_value
from tests.test_gibbs_ties import field_model
from tests.truth import MOST_ERRORS, z_score


def compare_with_host(host, seed):
    """Why the model is declined, or nothing if its reading is the host's at every state tried.

    The reader's own check is left out, so that it cannot hide a misreading by declining.
    """
    model = traced(host, RandomField(host, seed), (), decompose=True, raw=True)[0]
    domains, rng = Domains(model), np.random.default_rng(seed)
    elements = Elements(model, frozenset(), domains.lowest)
    try:
        if model.untraceable:
            raise CannotMinibatch(model.untraceable)
        sites = [reading.read_site(elements, domains, site, ()) for site in model.sites]
        groups = [group for site in sites for group in site.groups]
        if elements.is_discrete:
            pairs = [site.lattice.pairs() for site in sites if site.lattice]
            factors = FactorList.of([*(tabulate(group, domains) for group in groups), *pairs])
    except CannotMinibatch as cause:
        return str(cause)

    def ours(x):
        if elements.is_discrete:
            return factors.values(x.astype(int), domains.states).sum()
        values = (f.evaluate([x[v] for v in f.variables], f.columns) for _, _, f, _ in groups)
        return sum((g.weights * value).sum() for g, value in zip(groups, values, strict=True))

    points = [domains.draw(rng).astype(model.dtype) for _ in range(24)]
    theirs = np.array([sum(map(np.sum, model.host_run(x, None)[0].values())) for x in points])
    with np.errstate(all="ignore"):
        gaps = theirs - [ours(x.astype(float)) for x in points]
    assert np.ptp(gaps) < 1e-5 * (10 + np.abs(theirs).max()), f"seed {seed}"
    return ""


def test_random_models_are_read_as_the_host_runs_them(host):
    seeds = range(100) if host.name == "pyro" else range(50, 60)  # JAX compiles each model
    assert sum(bool(compare_with_host(host, seed)) for seed in seeds) < len(seeds) / 3


J = np.array([0.0, 0.9, -0.4, 1.3, -1.0])
ALLOWED = np.array([[1, 1, 0], [0, 1, 1], [1, 1, 1]], bool)
FACTORS = {
    "negative indices": lambda array, x: array(J)[x[:-1] - x[1:]],
    "a sum of truths": lambda array, x: 1.5 * ((x[:-1] == 0) + (x[1:] == 0)),
    "a maximum": lambda array, x: 0.8 * x.max() - x.min(),
    "a table of truths": lambda array, x: 1.5 * array(ALLOWED)[x[:-1], x[1:]],
    "the edge of a comparison": lambda array, x: 1.5 * ((x + 1) / 10 >= 0.3),
}


@pytest.mark.parametrize("name", FACTORS)
def test_indices_and_types_mean_what_they_do_in_numpy(host, name):
    model = field_model(host, np.zeros((3, 3)), lambda _, x: FACTORS[name](host.array, x))
    draws = flat(fit(host, model, draws=1500, steps_per_draw=4), "x")
    assert joint_p_value(draws, [3] * 3, lambda x: np.sum(FACTORS[name](np.array, x))) > 1e-4


@pytest.mark.parametrize(("handler", "value"), [("scale", 0.1), ("mask", False), ("scale", 1.0)])
def test_pairwise_obeys_scales_and_masks(host, handler, value):
    def model():
        x = host.sample("x", host.dist.Bernoulli(0.5).expand([6]).to_event(1))
        with getattr(host, handler)(**{handler: value}):
            host.ext.pairwise("pairs", x, Couplings.all_pairs(6, 1.0), np.eye(2))

    states, (i, j) = np.array(list(itertools.product([0, 1], repeat=6))), np.triu_indices(6, 1)
    chances = special.softmax(1.0 * value * (states[:, i] == states[:, j]).sum(1))
    x = fit(host, model, draws=3000).x.values
    assert (
        z_score(1.0 * (x[..., 0] == x[..., 1]), states[:, 0] == states[:, 1], chances) < MOST_ERRORS
    )


def test_a_pairwise_table_that_a_latent_sets_is_not_dropped(host):
    def model(x):
        k = host.sample("k", host.dist.Bernoulli(0.5))
        host.ext.pairwise("pairs", x, Couplings.all_pairs(3, 0.5), k * host.array(np.eye(2)))

    with pytest.warns(FullDataWarning, match="table"):
        k = fit(host, model, np.zeros(3, int), draws=1000).k.values
    assert z_score(1.0 * k, np.arange(2), special.softmax([0, 1.5])) < MOST_ERRORS


@pytest.mark.parametrize(
    ("edges", "spoil"),
    [
        (10**6, lambda w: 0 * w),
        (10**6, lambda w: np.where(np.arange(len(w)) < 100, 0, w)),
        (10**3, lambda w: np.where(np.arange(len(w)) == 7, np.nan, w)),
    ],
)
def test_the_check_against_the_host_catches_spoiled_factors(host, monkeypatch, edges, spoil):
    rng, checked = np.random.default_rng(0), reading.check_reading

    def spoiled(elements, domains, sites):
        for _, groups in sites[1].addends:
            groups[:] = [group._replace(weights=spoil(group.weights)) for group in groups]
        checked(elements, domains, sites)

    monkeypatch.setattr(reading, "check_reading", spoiled)
    data = np.zeros((2000, 3)), *rng.integers(2000, size=(2, edges)), rng.uniform(0, 0.005, edges)
    with pytest.raises(FullDataWarning, match="'edges' as read differ"):  # warnings are errors here
        fit(host, fields.listed_potts(host), *data)


def test_the_check_against_the_host_covers_pairwise(host, monkeypatch):
    def weakened(*arguments, read=reading.read_lattice):
        return (lattice := read(*arguments))._replace(weights=0.99 * lattice.weights)

    monkeypatch.setattr(reading, "read_lattice", weakened)
    with pytest.raises(FullDataWarning, match="'pairs' as read differ"):
        fit(host, host.ext.zoo.Potts(fields.long_range(64), 3))


def test_new_bounds_are_used_by_the_same_kernel(host):
    def model():
        a = host.sample("a", host.dist.Uniform(0.0, 1.0).expand([3]).to_event(1))
        host.factor("terms", a.sum())

    bounds = {"terms": (0.0, 1.0)}
    host.fit(kernel := host.ext.PoissonGibbs(model, bounds=bounds), warmup=0, draws=1)
    bounds["terms"] = 0.0, 0.1
    with pytest.raises(ValueError, match="outside its bounds"):
        host.fit(kernel, warmup=0, draws=1)


def test_numba_needs_no_folder_for_its_cache():
    script = (
        "from minibatch_mcmc.kernels.gibbs import continuous, discrete, incidence;"
        "print(incidence.default_rate(2.0), incidence.default_rate.stats.cache_path)"
    )
    # Only this locator, and no folder for it, is what a read-only install and home come to.
    variables = {"NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator", "NUMBA_CACHE_DIR": ""}
    output = subprocess.check_output([sys.executable, "-c", script], env=os.environ | variables)
    assert output.split() == [b"2.0", b"None"]
