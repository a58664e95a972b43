"""Rows on disk, from a loader, and in other processes."""

import os
import socket
import subprocess
import sys
import tracemalloc
from unittest import mock

import numpy as np
import pytest
from scipy import stats

from minibatch_mcmc import alias
from minibatch_mcmc.data import storage
from minibatch_mcmc.graph import by_rows
from minibatch_mcmc.store import checkpoint
from tests.cases import CASES, Regression
from tests.test_resumable import assert_same, failing
from tests.truth import assert_same_posterior

CASE = CASES["TunaMH"]


def rare(y):
    return (y > 8) * 1.0


def on_disk(folder, *arrays):
    for at, array in enumerate(arrays):
        np.save(folder / f"{at}.npy", array)
    return [np.load(folder / f"{at}.npy", mmap_mode="r") for at in range(len(arrays))]


def run(host, kernel, *data, **counts):
    mcmc = host.mcmc(kernel, **{"warmup": 100, "draws": 200} | counts)
    host.run(mcmc, 0, *data)
    return mcmc


@pytest.mark.parametrize("kernel", ["TunaMH", "SGHMC", "AMAGOLD"])
def test_files_give_the_right_posterior_whatever_the_model_does_to_them(host, kernel, tmp_path):
    def model(X, y):
        with host.plate("rows", len(y), subsample_size=10) as rows:
            X = 2 * X[rows] - X.mean(0)
        Regression(host.name)(X, y - rare(y).cumsum(0) / 10)

    X, y = CASE.data()
    small = mock.patch.multiple(storage, _CHUNK=5000, _LARGEST_IN_MEMORY=1000)
    with small, mock.patch.object(by_rows, "_LARGE", 1000):
        mcmc = run(host, getattr(host.ext, kernel)(model), *on_disk(tmp_path, X.astype(float), y))
    CASE.check(host.draws(mcmc), (2 * X - X.mean(0), y - rare(y).cumsum() / 10))


@pytest.mark.parametrize("kernel", ["TunaMH", "SGLD"])
def test_numpy_makes_no_copy_of_a_file(host, kernel, tmp_path):
    def model(X, y):
        host.sample(
            "y", host.dist.Normal(X @ host.normal("b", 1.0, 40) + host.normal("a"), 1), obs=y
        )

    X = np.random.default_rng(0).standard_normal((10**6, 40), np.float32)
    data, options = on_disk(tmp_path, X, X[:, 0]), {"step_size": 1e-7} if kernel == "SGLD" else {}
    tracemalloc.start()
    mcmc = run(host, getattr(host.ext, kernel)(model, **options), *data, warmup=20, draws=5)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.8 * X.nbytes
    np.testing.assert_allclose(host.draws(mcmc)["b"][0, -1], np.eye(40)[0], atol=0.05)


def test_an_alias_table_in_blocks_draws_in_proportion():
    rng = np.random.default_rng(0)
    weights = rng.exponential(size=103) * (np.arange(103) // 10 != 4)
    with mock.patch.object(alias, "_BLOCK", 10):
        counts = np.bincount(alias.AliasTable(weights).draw(rng, (500_000,)), minlength=103)
    assert not counts[weights == 0].any()
    expected = weights / weights.sum() * counts.sum()
    assert stats.chisquare(counts[weights > 0], expected[weights > 0]).pvalue > 1e-4


def test_two_processes_give_the_posterior_of_one(host, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "tests.shard_run", host.name, str(port)]
    environment = {k: x for k, x in os.environ.items() if not k.lower().endswith("_proxy")}
    processes = [subprocess.Popen([*command, rank, tmp_path], env=environment) for rank in "01"]
    try:
        assert [process.wait(200) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    alone = host.draws(host.fit(CASE.make(host), *CASE.data()))
    for name in ("SGHMC", "AMAGOLD", "TunaMH"):
        first, second = (dict(np.load(tmp_path / f"{name}{rank}.npz")) for rank in "01")
        assert_same_posterior(first, alone, bias=0.1 * (name == "SGHMC"))
        assert np.array_equal(first["beta"], second["beta"]) == (name != "TunaMH")


@pytest.mark.parametrize("host", ["pyro"], indirect=True)
class TestLoader:
    def loader(self, host, rows=2100, **options):
        """It flips rows at random, which leaves this posterior as it is."""

        def flipped(batch):
            X, y = host.xp.utils.data.default_collate(batch)
            signs = host.array(np.random.choice([-1.0, 1.0], len(y)))
            return X * signs[:, None], y * signs

        self.data = tuple(x[:rows] for x in CASE.data())
        pairs = list(zip(*host.place(self.data), strict=True))
        options = {"batch_size": 128, "shuffle": True, "collate_fn": flipped} | options
        return host.xp.utils.data.DataLoader(pairs, **options)

    def test_batches_stand_for_the_whole_data_set(self, host):
        loader = self.loader(host)
        mcmc = run(host, host.ext.SGHMC(Regression("pyro")), loader, draws=400)
        CASE.check(host.draws(mcmc), self.data)
        assert host.ext.diagnose(mcmc).checks["R-hat"].value < 1.2
        assert host.ext.predict(mcmc, *self.data).scores(self.data[1])["rmse"] < 1.6

    def test_a_run_resumes_within_an_epoch(self, host, tmp_path):
        def resumable(name):
            mcmc = host.mcmc(host.ext.SGLD(Regression("pyro"), step_size=1e-5), 3, 6)
            host.run_resumable(mcmc, tmp_path / name, 0, self.loader(host), save_every=0)
            return host.draws(mcmc)

        with failing(checkpoint, "save", 5, KeyboardInterrupt), pytest.raises(KeyboardInterrupt):
            resumable("stopped")
        assert_same(resumable("stopped"), resumable("whole"))

    def test_what_would_be_wrong_is_refused(self, host):
        model = Regression("pyro")
        for kernel, options, cause in [
            (host.ext.SGLD(model), {"shuffle": False}, "shuffle=True"),
            (host.ext.AMAGOLD(model), {}, "exact kernel"),
            (host.ext.TunaMH(model), {}, "exact kernel"),
            (host.ext.SGLD(model, control_variates=True), {}, "control_variates"),
            (host.ext.SGLD(host.scale(model, scale=20.0)), {}, "scaled up"),
            (host.ext.SGLD(lambda X, y: model(X - X.mean(0), y)), {}, "mixes the rows"),
            (host.ext.SGLD(lambda X, y: model(X - X.mean().item(), y)), {}, "in Python"),
        ]:
            with pytest.raises(ValueError, match=cause):
                run(host, kernel, self.loader(host, **options))
