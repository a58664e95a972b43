"""Every derived bound holds, and the pieces that it is built from are right."""

import functools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from minibatch_mcmc.kernels.tunamh.derived_rows import PlainRows, RemainderRows
from minibatch_mcmc.kernels.tunamh.region import Region
from minibatch_mcmc.kernels.tunamh.surrogate import Points
from minibatch_mcmc.numerics.alias import AliasTable
from minibatch_mcmc.numerics.threads import numerics
from testbed.families import FAMILIES
from testbed.hosts import NAMES, get_host

seeds = st.integers(0, 2**32 - 1)


@functools.cache
def rows_and_centre(host_name, family):
    pytest.importorskip(host_name)
    host = get_host(host_name)
    kernel = host.ext.TunaMH(FAMILIES[family].model(host))
    args = host.place(FAMILIES[family].data(20_000, 3))
    if host_name == "numpyro":
        kernel.init(host.key(0), 0, None, args)
    else:
        kernel.setup(0, *args)
    test = kernel._plan.chain.test
    return test.sources[0].table.take(np.arange(300)), test.region.centre


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("host_name", NAMES)
@settings(max_examples=30)
@given(seed=seeds, order=st.sampled_from([1, 3]), reach=st.floats(0.01, 1.0))
@pytest.mark.long_with("numpyro")
def test_no_row_changes_by_more_than_its_bound(host_name, family, seed, order, reach):
    table, centre = rows_and_centre(host_name, family)
    rng, size = np.random.default_rng(seed), len(centre)
    axes = np.linalg.qr(rng.standard_normal((size, size)))[0] * rng.uniform(0.2, 1, size) * reach
    region = Region(centre, np.linalg.inv(axes).T, axes @ axes.T, 1.0, order)
    ends = rng.standard_normal((40, size))
    ends *= rng.choice([1, 1, 0.5, 0.01], (40, 1)) / np.linalg.norm(ends, axis=1, keepdims=True)
    ends[30:] = 0.99 * ends[10:20]  # short moves near the edge, where bounds are tightest
    coefficients, origin, destination = centre + ends @ axes.T, np.arange(20), np.arange(20, 40)
    with numerics():
        bounds = table.bounds(centre, region.covariance, 1.0, order)
        finite = np.flatnonzero(np.isfinite(bounds))
        rows = (table.take(finite), bounds[finite])
        source = PlainRows(*rows) if order == 1 else RemainderRows(*rows, centre)
        terms = source.between(Points(None, coefficients, None, None), origin, destination)
        before, after = terms(origin, np.tile(np.arange(len(finite)), (20, 1)))
    spans = region.spans(*(region.coordinates(coefficients[at]) for at in (origin, destination)))
    assert len(finite) > 50
    assert (np.abs(after - before) <= bounds[finite] * spans[:, None] + 1e-11).all()


@given(st.lists(st.sampled_from([0.0, 1.0, 3.0]) | st.floats(1e-12, 1e6), min_size=1, max_size=60))
def test_an_alias_table_gives_each_index_its_share(weights):
    weights = np.array([*weights, 0.5])
    table = AliasTable(weights)
    kept = np.clip(table.threshold, 0, 1)
    shares = (kept + np.bincount(table.alias, 1 - kept, len(weights))) / len(weights)
    np.testing.assert_allclose(shares, weights / weights.sum(), atol=1e-12)
    assert weights[table.draw(np.random.default_rng(0), (500,))].all()
