"""One process of a distributed test: host, port, rank, and the folder for its results."""

import sys
from unittest import mock

import numpy as np
import pytest

from minibatch_mcmc.likelihood.table import RowTable
from testbed.hosts import get_host
from tests.cases import CASES, Regression

host, rank = get_host(sys.argv[1]), int(sys.argv[3])
host.join_team(sys.argv[2], rank, 2)
X, y = data = CASES["TunaMH"].data()
# Unequal and unlike, so that no process could get the posterior from its own rows.
mine = np.split(np.argsort(y), [5000])[rank]


def fit(kernel, *data, model=None):
    kernel = getattr(host.ext, kernel)(model or Regression(host.name), distributed=True)
    return host.fit(kernel, *data, seed=rank, warmup=100, draws=200)


def centring(X, y):
    Regression(host.name)(X - X.mean(0), y)


with pytest.raises(ValueError, match="same rows"):
    fit("SGLD", *data)
with pytest.raises(ValueError, match="such as a mean"):
    fit("SGLD", X[mine], y[mine], model=centring)
with pytest.raises(ValueError, match="needs all the data"):
    fit("TunaMH", X[mine], y[mine])
for name in ("SGHMC", "AMAGOLD"):
    mcmc = fit(name, X[mine], y[mine])
    assert host.ext.to_arviz(mcmc).posterior.attrs["shards"] == 2
    np.savez(f"{sys.argv[4]}/{name}{rank}", **host.draws(mcmc))
with mock.patch.object(RowTable, "take", autospec=True, side_effect=RowTable.take) as take:
    np.savez(f"{sys.argv[4]}/TunaMH{rank}", **host.draws(fit("TunaMH", *data)))
shared = [call.args[1] for call in take.call_args_list if call.args[0].team.size == 2]
assert {(x.start, x.stop) for x in shared if isinstance(x, slice)} == {
    (6000 * rank, 6000 * rank + 6000)
}
