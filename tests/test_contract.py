"""What every kernel must do under either host's driver."""

import pickle

import arviz
import numpy as np
import pytest

from tests.cases import CASES

pytestmark = pytest.mark.parametrize("case", CASES.values(), ids=CASES)
SHORT = {"warmup": 100, "draws": 200}


def test_chains_differ_are_right_and_export(host, case):
    data = case.data()
    mcmc = host.fit(case.make(host), *data, chains=2, **SHORT)
    draws = host.draws(mcmc)
    case.check(draws, data)
    assert not np.array_equal(*draws[case.site])

    idata = host.ext.to_arviz(mcmc, dims={case.site: ["axis"]})
    assert idata.posterior[case.site].dims == ("chain", "draw", "axis")
    assert idata.posterior[case.site].dtype.kind == ("i" if case.kernel == "PoissonGibbs" else "f")
    assert idata.posterior.attrs["kernel"] == case.kernel
    assert idata.posterior.attrs["exact"] == case.is_exact
    assert idata.posterior.attrs["temperature"] == 1
    assert idata.sample_stats.rows_read.shape == (2, SHORT["draws"])
    assert not idata.sample_stats.diverging.any()
    assert len(arviz.summary(idata)) >= 2
    assert host.ext.diagnose(mcmc).checks["R-hat"].value < 1.1


@pytest.mark.quick
def test_a_short_run_gives_draws_that_move(host, case):
    draws = host.draws(host.fit(case.make(host), *case.data(), warmup=10, draws=20))[case.site]
    assert draws.shape[:2] == (1, 20)
    assert np.ptp(draws, axis=1).any()


@pytest.mark.long_with("SGLD", "CyclicalSGLD", "CyclicalSGHMC")
def test_a_second_run_uses_the_new_data_and_a_seed_repeats_a_run(host, case):
    mcmc = host.fit(case.make(host), *case.data(), **SHORT)
    first = host.draws(mcmc)
    host.run(mcmc, 1, *host.place(case.data(seed=2)))
    case.check(host.draws(mcmc), case.data(seed=2))

    revived = pickle.loads(pickle.dumps(mcmc.sampler if host.name == "numpyro" else mcmc.kernel))
    again = host.draws(host.fit(revived, *case.data(), **SHORT))
    np.testing.assert_array_equal(again[case.site], first[case.site])
