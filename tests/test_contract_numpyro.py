"""The rest of NumPyro's driver contract."""

import pickle
import subprocess
import sys

import arviz
import numpy as np
import pytest

from testbed.hosts import get_host
from tests.cases import CASES, DRIVEN, DRIVEN_CONTINUOUS, Regression

jax, numpyro = pytest.importorskip("jax"), pytest.importorskip("numpyro")
host = get_host("numpyro")
every_case = pytest.mark.parametrize("case", DRIVEN.values(), ids=DRIVEN)
continuous = pytest.mark.parametrize("case", DRIVEN_CONTINUOUS.values(), ids=DRIVEN_CONTINUOUS)
SHORT = {"warmup": 100, "draws": 200}


@every_case
@pytest.mark.long_with("AMAGOLD", "CyclicalSGLD")
def test_vectorized_chains_with_thinning_and_a_given_start(case):
    mcmc = host.mcmc(case.make(host), 100, 400, 2, chain_method="vectorized", thinning=2)
    start = {name: np.stack([value] * 2) for name, value in case.start().items()}
    host.run(mcmc, 0, *case.data(), init_params=start, extra_fields=("i",))
    draws = host.draws(mcmc)
    case.check(draws, case.data())
    assert not np.array_equal(*draws[case.site])
    np.testing.assert_array_equal(mcmc.get_extra_fields(True)["i"][1], np.arange(102, 501, 2))
    assert host.ext.to_arviz(mcmc).sample_stats.rows_read.shape == (2, 200)


@pytest.mark.long
def test_parallel_chains_on_two_devices():
    script = """
import jax, numpy
jax.config.update("jax_num_cpu_devices", 2)
from testbed.hosts import get_host
from tests.cases import DRIVEN
host = get_host("numpyro")
for case in DRIVEN.values():
    mcmc = host.fit(case.make(host), *case.data(), chains=2, chain_method="parallel", draws=300)
    assert mcmc.chain_method == "parallel" and not numpy.array_equal(*host.draws(mcmc)[case.site])
    case.check(host.draws(mcmc), case.data())
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=600)


@every_case
@pytest.mark.long_with("AMAGOLD", "CyclicalSGLD")
def test_warmup_then_run_then_resume_from_a_pickle_with_a_progress_bar(case, capsys):
    mcmc, data = host.mcmc(case.make(host), **SHORT), case.data()
    mcmc.progress_bar = True  # the constructor turns it off under CI
    mcmc.warmup(jax.random.key(0), *data)
    host.run(mcmc, 1, *data)
    case.check(host.draws(mcmc), data)
    assert "rows read" in capsys.readouterr().err

    mcmc.post_warmup_state = mcmc.last_state
    revived = pickle.loads(pickle.dumps(mcmc))
    for driver in (mcmc, revived):
        host.run(driver, 2, *data)
        assert driver.last_state.i == 500
    np.testing.assert_array_equal(host.draws(mcmc)[case.site], host.draws(revived)[case.site])


@every_case
@pytest.mark.long
def test_jit_model_args_with_new_data(case):
    mcmc = host.fit(case.make(host), *case.data(), jit_model_args=True, **SHORT)
    host.run(mcmc, 1, *host.place(case.data(seed=2)))
    case.check(host.draws(mcmc), case.data(seed=2))


@continuous
@pytest.mark.long_with("AMAGOLD", "CyclicalSGLD")
def test_a_warm_state_meets_new_data(case):
    mcmc = host.mcmc(case.make(host), **SHORT)
    mcmc.warmup(jax.random.key(0), *case.data())
    X, y = case.data()
    y = y + np.float32(0.2) * X[:, 0]
    host.run(mcmc, 1, X, y)
    case.check({name: x[:, 20:] for name, x in host.draws(mcmc).items()}, (X, y))


@continuous
@pytest.mark.long
def test_float64_deterministic_sites_and_a_latent_upper_bound(case):
    def model(X, y):
        Regression("numpyro", subsample_size=50)(X, y)
        top = numpyro.sample("top", host.dist.Normal(-5.0, 0.5))
        below = numpyro.sample("below", host.dist.TruncatedNormal(-5.0, 1.0, high=top))
        numpyro.deterministic("gap", top - below)

    with jax.enable_x64(True):
        kernel = case.make(host, model, init_strategy=numpyro.infer.init_to_median)
        mcmc = host.fit(kernel, *(x.astype(float) for x in case.data()), warmup=200, draws=300)
        idata = arviz.from_numpyro(mcmc, log_likelihood=False)
    draws = host.draws(mcmc)
    case.check(draws, case.data())
    assert draws["beta"].dtype == np.float64
    assert (draws["gap"] > 0).all()
    np.testing.assert_allclose(draws["gap"], draws["top"] - draws["below"])
    np.testing.assert_array_equal(idata.observed_data.y, case.data()[1])


@pytest.mark.parametrize("name", ["TunaMH", "SGHMC"])
def test_vectorized_chains_take_an_init_strategy(name):
    case, start = CASES[name], numpyro.infer.init_to_median
    kernel = case.make(host, Regression("numpyro"), init_strategy=start)
    options = {"warmup": 100, "draws": 400, "chains": 2, "chain_method": "vectorized"}
    case.check(host.draws(host.fit(kernel, *case.data(), **options)), case.data())
