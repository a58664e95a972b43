"""Kernels follow their data to a GPU. Skipped where there is none."""

import warnings
from unittest import mock

import numpy as np
import pytest

from minibatch_mcmc.results.storage import checkpoint
from tests.cases import CASES, Regression
from tests.test_resumable import assert_same, failing, resumable
from tests.test_zoo_networks import blobs
from tests.test_zoo_processes import curve


@pytest.fixture
def gpu(host):
    is_present = (
        host.xp.cuda.is_available()
        if host.name == "pyro"
        else host.xp.ones(1).device.platform == "gpu"
    )
    if not is_present:
        pytest.skip("needs a GPU")
    with mock.patch.object(host, "device", "cuda", create=True):
        yield host


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_each_kernel_is_right_and_its_draws_stay_on_the_device(gpu, case):
    mcmc = gpu.fit(case.make(gpu), *case.data(), warmup=100, draws=300)
    case.check(gpu.draws(mcmc), case.data())
    assert "cuda" in str(mcmc.get_samples()[case.site].device).lower()
    assert gpu.ext.diagnose(mcmc).checks["R-hat"].value < 1.1


def test_the_zoo_and_a_baseline(gpu):
    zoo, (X, y) = gpu.ext.zoo, blobs(2000)
    network = zoo.BNN((64, 64), "categorical")
    for fit in (
        gpu.fit(gpu.ext.CyclicalSGHMC(network), X, y, warmup=8, draws=8),
        gpu.ext.baselines.laplace(network, *gpu.place((X, y)), steps=300),
    ):
        assert gpu.ext.predict(fit, X).scores(y)["accuracy"] > 0.9
    X, y = curve(2000)
    mcmc = gpu.fit(gpu.ext.SGHMC(zoo.GP(inducing=16)), X, y, warmup=10, draws=20)
    assert gpu.ext.predict(mcmc, X).scores(y)["rmse"] < 0.55


def test_a_run_resumes(gpu, tmp_path):
    with failing(checkpoint, "save", 35, KeyboardInterrupt), pytest.raises(KeyboardInterrupt):
        resumable(gpu, tmp_path / "stopped", CASES["SGHMC"])
    runs = (resumable(gpu, tmp_path / name, CASES["SGHMC"]) for name in ("stopped", "whole"))
    assert_same(*map(gpu.draws, runs))


@pytest.mark.parametrize("host", ["pyro"], indirect=True)
@pytest.mark.parametrize("name", ["SGHMC", "AMAGOLD", "network"])
def test_torch_waits_for_the_device_at_each_draw_and_not_at_each_step(gpu, name):
    if name == "network":
        kernel, data = (
            gpu.ext.SGHMC(gpu.ext.zoo.BNN((64, 64), "categorical"), steps_per_draw=100),
            blobs(2000),
        )
    else:
        kernel, data = (
            getattr(gpu.ext, name)(Regression("pyro"), steps_per_draw=100),
            CASES[name].data(),
        )
    kernel.setup(0, *gpu.place(data))
    kernel.sample(None)
    with warnings.catch_warnings(record=True) as waits:
        warnings.simplefilter("always")
        gpu.xp.cuda.set_sync_debug_mode("warn")
        try:
            kernel.sample(None)
        finally:
            gpu.xp.cuda.set_sync_debug_mode("default")
    assert 0 < len(waits) < 10


@pytest.mark.parametrize("host", ["pyro"], indirect=True)
def test_a_loaders_batches_go_to_the_device(gpu):
    data, (X, y) = gpu.xp.utils.data, blobs(2000)
    loader = data.DataLoader(data.TensorDataset(*map(gpu.xp.tensor, (X, y))), 256, shuffle=True)
    mcmc = gpu.mcmc(gpu.ext.SGHMC(gpu.ext.zoo.BNN((16,), "categorical")), 8, 8)
    gpu.run(mcmc, 0, loader, device="cuda")
    assert np.mean(gpu.ext.predict(mcmc, X).mean.argmax(1) == y) > 0.9
