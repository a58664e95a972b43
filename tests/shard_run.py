"""One process of a distributed test: host, port, rank, and the folder for its results."""

import inspect
import sys
from unittest import mock

import numpy as np
import pytest

from minibatch_mcmc.targets.predictors.table import RowTable
from testbed.hosts import get_host
from tests.cases import CASES, Regression

host, rank = get_host(sys.argv[1]), int(sys.argv[3])
host.join_processes(sys.argv[2], rank, 2)
X, y = data = CASES["TunaMH"].data()
# Unequal and unlike, so that no process could get the posterior from its own rows.
mine = np.split(np.argsort(y), [5000])[rank]


def fit(kernel, *data, model=None, **options):
    kernel = getattr(host.ext, kernel)(model or Regression(host.name), distributed=True, **options)
    return host.fit(kernel, *data, seed=rank, warmup=100, draws=400)


def centring(X, y):
    Regression(host.name)(X - X.mean(0), y)


def accumulating(X, y):
    Regression(host.name)((X - X.mean(0)).cumsum(0) / 1e4, y)


def levelled(X, y):
    beta = host.normal("beta", 1.0, 2)
    host.sample("y", host.dist.Normal(X @ beta - ((2 * X) @ beta)[:3].sum(), 1.0), obs=y)


def shrinking(X, y):
    host.sample("y", host.dist.Normal(X @ host.normal("beta", len(y) ** -0.5, 2), 1.0), obs=y)


with pytest.raises(ValueError, match="number of its rows"):  # equal shards agree on that prior
    fit("SGLD", X[rank::2], y[rank::2], model=shrinking, step_size=1e-8)
network = host.ext.SGLD(host.ext.zoo.BNN((4,), standardise=data), distributed=True, step_size=1e-8)
host.fit(network, X[mine], y[mine], warmup=1, draws=1)  # its units are no use of a shard's length
with pytest.raises(ValueError, match="same rows"):
    fit("SGLD", *data)
for model in (centring, accumulating, levelled):
    with pytest.raises(ValueError, match="such as a mean"):
        fit("SGLD", X[mine], y[mine], model=model)
with pytest.raises(ValueError, match="needs all the data"):
    fit("TunaMH", X[mine], y[mine])
for name in ("SGHMC", "AMAGOLD"):
    mcmc = fit(name, X[mine], y[mine])
    assert host.ext.to_arviz(mcmc).posterior.attrs["shards"] == 2
    np.savez(f"{sys.argv[4]}/{name}{rank}", **host.draws(mcmc))
real_take, passes = RowTable.take, set()


def take(table, rows):
    """Notes the table's own passes. Each process checks the table against its host in full."""
    is_pass = inspect.currentframe().f_back.f_globals["__name__"] == RowTable.__module__
    if is_pass and table.processes.size == 2:
        passes.add((rows.start, rows.stop))
    return real_take(table, rows)


with mock.patch.object(RowTable, "take", take):
    np.savez(f"{sys.argv[4]}/TunaMH{rank}", **host.draws(fit("TunaMH", *data)))
assert passes == {(6000 * rank, 6000 * rank + 6000)}
