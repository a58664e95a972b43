"""The rest of Pyro's driver contract."""

from unittest import mock

import numpy as np
import pytest

from testbed.hosts import get_host
from tests.cases import DRIVEN, DRIVEN_CONTINUOUS, Regression

pyro, torch = pytest.importorskip("pyro"), pytest.importorskip("torch")
host = get_host("pyro")
every_case = pytest.mark.parametrize("case", DRIVEN.values(), ids=DRIVEN)
continuous = pytest.mark.parametrize("case", DRIVEN_CONTINUOUS.values(), ids=DRIVEN_CONTINUOUS)
SHORT = {"warmup": 100, "draws": 200}


@every_case
@pytest.mark.long
def test_chains_in_spawned_processes_from_a_given_start(case):
    start = host.place({name: np.stack([value] * 2) for name, value in case.start().items()})
    with mock.patch("torch.multiprocessing.cpu_count", return_value=3):
        mcmc = host.mcmc(
            case.make(host), chains=2, mp_context="spawn", initial_params=start, **SHORT
        )
    host.run(mcmc, 0, *host.place(case.data()))
    draws = host.draws(mcmc)
    case.check(draws, case.data())
    assert not np.array_equal(*draws[case.site])
    assert mcmc.kernel.report == {}, "the chains ran in this process"
    assert host.ext.to_arviz(mcmc).sample_stats.rows_read.shape == (2, 200)


@every_case
@pytest.mark.long_with("AMAGOLD", "CyclicalSGLD")
def test_streaming_gives_the_means_of_the_same_draws(case, capsys, monkeypatch):
    for name in ("CI", "PYTEST_XDIST_WORKER"):  # either turns the progress bar off
        monkeypatch.delenv(name, raising=False)
    kept = host.draws(host.fit(case.make(host), *case.data(), warmup=30, draws=40))
    streaming = pyro.infer.mcmc.StreamingMCMC(case.make(host), 40, 30)
    host.run(streaming, 0, *host.place(case.data()))
    mean = streaming.get_statistics()[0, case.site]["mean"]
    np.testing.assert_allclose(mean, kept[case.site][0].mean(0), rtol=1e-4, atol=1e-6)
    assert "rows per draw" in capsys.readouterr().err


@continuous
@pytest.mark.long_with("TunaMH on few rows", "TunaMH by NUTS")
def test_float64_a_module_and_unsorted_save_params(case):
    class Net(pyro.nn.PyroModule):
        def __init__(self):
            super().__init__()
            self.inner = pyro.nn.PyroModule[torch.nn.Linear](2, 1, bias=False)
            self.inner.weight = pyro.nn.PyroSample(
                host.dist.Normal(torch.zeros(1, 2).double(), 10.0).to_event(2)
            )
            self.scale = pyro.nn.PyroSample(host.dist.LogNormal(0.0, 2.0))

        def forward(self, X, y):
            host.normal("nuisance")
            law = host.dist.Normal(self.inner(X).squeeze(-1), self.scale)
            with pyro.plate("data", len(y)):
                pyro.sample("y", law, obs=y)

    kernel = case.make(host, Net(), init_strategy=pyro.infer.autoguide.init_to_median)
    mcmc = host.mcmc(kernel, save_params=["scale", "inner.weight"], **SHORT)
    host.run(mcmc, 0, *(torch.from_numpy(x).double() for x in case.data()))
    draws = host.draws(mcmc)
    assert set(draws) == {"scale", "inner.weight"}
    assert draws["scale"].dtype == np.float64
    case.check({"beta": draws["inner.weight"][:, :, 0], "scale": draws["scale"]}, case.data())


@continuous
def test_the_export_holds_all_rows_of_a_subsampled_model(case):
    mcmc = host.fit(case.make(host, Regression("pyro", 50)), *case.data(), warmup=20, draws=10)
    idata = host.ext.to_arviz(mcmc)
    np.testing.assert_array_equal(idata.observed_data.y, case.data()[1])
    assert idata.sample_stats.diverging.shape == (1, 10)


TO_LOG = {"scale": torch.distributions.biject_to(torch.distributions.constraints.positive).inv}


@pytest.mark.parametrize("name", ["TunaMH", "SGHMC"])
def test_the_drivers_transforms_change_no_draw(name, tmp_path):
    """`initial_params` are in the space of `transforms`, which here is not the kernel's."""
    case, softplus = DRIVEN[name], torch.distributions.SoftplusTransform()
    kernel, data, start = case.make(host), case.data(), host.place(case.start())
    own = start | {"scale": softplus(start["scale"]).log()}
    expected = host.draws(host.fit(kernel, *data, warmup=0, draws=5, initial_params=own))
    options = {"initial_params": start, "transforms": {"scale": softplus.inv}}
    mcmc, resumed = (host.mcmc(kernel, 0, 5, **options) for _ in range(2))
    host.run(mcmc, 0, *host.place(data))
    host.run_resumable(resumed, tmp_path, 0, *host.place(data))
    for driver in (mcmc, resumed):
        np.testing.assert_allclose(host.draws(driver)["scale"], expected["scale"], rtol=1e-4)

    streaming = pyro.infer.mcmc.StreamingMCMC(kernel, 5, 0, **options)
    host.run(streaming, 0, *host.place(data))
    mean = streaming.get_statistics()[0, "scale"]["mean"]
    np.testing.assert_allclose(mean, expected["scale"].mean(), rtol=1e-4)
    with pytest.raises(ValueError, match="'beta' does not cover"):
        host.fit(kernel, *data, transforms={"beta": TO_LOG["scale"]})


def test_the_drivers_transforms_reach_spawned_chains():
    case = DRIVEN["TunaMH"]
    with mock.patch("torch.multiprocessing.cpu_count", return_value=3):
        mcmc = host.mcmc(case.make(host), chains=2, mp_context="spawn", transforms=TO_LOG, **SHORT)
    host.run(mcmc, 0, *host.place(case.data()))
    case.check(host.draws(mcmc), case.data())


def test_the_drivers_transforms_map_a_potentials_draws(tmp_path):
    kernel = host.ext.SGLD(potential_fn=lambda z: 50 * (z["scale"] - 1) ** 2, step_size=1e-3)
    options = {"warmup": 2, "draws": 5, "initial_params": {"scale": torch.tensor(1.0)}}
    logs = host.draws(host.fit(kernel, **options))["scale"]
    resumed = host.mcmc(kernel, transforms=TO_LOG, **options)
    host.run_resumable(resumed, tmp_path, 0)
    for mcmc in (host.fit(kernel, transforms=TO_LOG, **options), resumed):
        np.testing.assert_allclose(host.draws(mcmc)["scale"], np.exp(logs), rtol=1e-5)
