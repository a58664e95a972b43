"""Runs in a folder: whatever stops them, the same call gives the same draws."""

import errno
import json
import shutil
import signal
from pathlib import Path
from unittest import mock

import arviz
import filelock
import numpy as np
import pytest

from minibatch_mcmc.store import checkpoint, draws
from minibatch_mcmc.store.folder import VERSION
from testbed import kills
from tests.cases import CASES, Regression

CASE = CASES["TunaMH"]
STORED = Path(__file__).parent / "stored"
COUNTS = {"warmup": 30, "draws": 12, "chains": 2}


def resumable(host, folder, case=CASE, data=None, kernel=None, seed=0, **counts):
    mcmc = host.mcmc(kernel or case.make(host), **COUNTS | counts)
    host.run_resumable(mcmc, folder, seed, *host.place(data or case.data()), save_every=0)
    return mcmc


def failing(owner, name, calls, error):
    """The function works `calls` times, and then raises."""
    real, left = getattr(owner, name), iter(range(calls))

    def limited(*args):
        if next(left, None) is None:
            raise error
        return real(*args)

    return mock.patch.object(owner, name, limited)


def assert_same(first, second):
    assert first.keys() == second.keys()
    for name in first:
        np.testing.assert_array_equal(first[name], second[name])


@pytest.mark.parametrize("name", sorted(CASES.keys() - {"SGLD", "SGHMC", "CyclicalSGLD"}))
def test_an_interrupted_run_gives_the_draws_of_the_hosts_own_run(host, name, tmp_path):
    case = CASES[name]
    kernel = case.make(host)
    for calls in (13, 22):  # in warm-up, and then between a write of draws and its checkpoint
        with (
            failing(checkpoint, "save", calls, KeyboardInterrupt),
            pytest.raises(KeyboardInterrupt),
        ):
            resumable(host, tmp_path, case, kernel=kernel)
    assert host.ext.open_run(tmp_path).posterior[case.site].shape[:2] == (1, 6)
    mcmc = resumable(host, tmp_path, case, kernel=kernel)
    whole = host.fit(kernel, *case.data(), **COUNTS)
    for site, values in host.draws(whole).items():  # another loop may round differently
        np.testing.assert_allclose(host.draws(mcmc)[site], values, rtol=1e-4)
    stored, exported = host.ext.open_run(tmp_path), host.ext.to_arviz(mcmc)
    np.testing.assert_array_equal(stored.posterior[case.site], exported.posterior[case.site])
    np.testing.assert_array_equal(stored.sample_stats.rows_read, exported.sample_stats.rows_read)
    assert stored.posterior.attrs["kernel"] == case.kernel
    assert len(arviz.summary(stored)) >= 2


@pytest.mark.parametrize("name", ["TunaMH", "CyclicalSGHMC"])
def test_a_run_stored_in_format_1_opens_and_resumes(host, name, tmp_path):
    """Never regenerate these folders: they stand for those that users have."""
    folder = shutil.copytree(STORED / "1" / f"{host.name}-{name}", tmp_path / "run")
    before = host.ext.open_run(folder).posterior["beta"].values
    mcmc = host.mcmc(CASES[name].make(host), warmup=20, draws=300)
    host.run_resumable(mcmc, folder, 0, *host.place(CASE.data()))
    assert before.shape == (1, 6, 2)  # the last was written after the checkpoint, so it is redone
    np.testing.assert_array_equal(host.draws(mcmc)["beta"][:, :5], before[:, :5])
    CASE.check(host.draws(mcmc), CASE.data())


def test_killed_processes_lose_nothing(host, tmp_path):
    folder, signals = tmp_path / "killed", [signal.SIGKILL, signal.SIGINT]
    assert kills.kill_repeatedly(host.name, folder, 30, signals, longest=0.03) == 2
    assert_same(kills.run(host.name, folder, 30), kills.run(host.name, tmp_path / "whole", 30))


def test_a_full_disk_and_damaged_files(host, tmp_path):
    kernel, full = CASE.make(host), OSError(errno.ENOSPC, "No space left on device")
    expected, folder = (
        host.draws(resumable(host, tmp_path / "whole", kernel=kernel)),
        tmp_path / "run",
    )
    with failing(draws.DrawStore, "write", 3, full), pytest.raises(OSError, match="No space"):
        resumable(host, folder, kernel=kernel)
    newest, previous = folder / "checkpoint.safetensors", folder / "checkpoint.previous.safetensors"
    newest.write_bytes(newest.read_bytes()[:-20])
    assert_same(host.draws(resumable(host, folder, kernel=kernel)), expected)

    (folder / "draws.zarr/posterior/beta/c/0/0/0").unlink()
    with pytest.raises(ValueError, match=r"posterior/beta.* damaged"):
        resumable(host, folder, kernel=kernel)
    newest.write_bytes(b"")
    previous.write_bytes(previous.read_bytes()[:-1] + b"\xff")
    with pytest.raises(ValueError, match=r"Every checkpoint .* is damaged"):
        resumable(host, folder, kernel=kernel)


def test_another_run_is_refused_by_name_and_nothing_is_lost(host, tmp_path):
    class Wider(Regression):
        def __call__(self, X, y):
            with host.scale(scale=1.01):
                super().__call__(X, y)

    def contents():
        return {
            path: path.read_bytes()
            for path in tmp_path.rglob("*")
            if path.is_file() and path.name != "lock"
        }

    resumable(host, tmp_path)
    before, (X, y) = contents(), CASE.data()
    y[-1] += 0.001
    for change, cause in [
        ({"data": (X, y)}, "the argument `y`"),
        ({"kernel": host.ext.TunaMH(Wider(host.name))}, "site 'beta'"),
        ({"kernel": CASE.make(host, chi=0.5)}, "`chi`"),
        ({"case": CASES["SGLD"]}, "`kernel`"),
        ({"draws": 13}, "`num_samples`"),
        ({"seed": 1}, "`(seed|rng_key)`"),
    ]:
        with pytest.raises(ValueError, match=f"another run, which differs in .*{cause}"):
            resumable(host, tmp_path, **change)
    with filelock.FileLock(tmp_path / "lock"), pytest.raises(ValueError, match="Another process"):
        resumable(host, tmp_path)
    with pytest.raises(ValueError, match="holds other files"):
        resumable(host, tmp_path / "draws.zarr")
    assert contents() == before

    (tmp_path / "run.json").write_text(json.dumps({"version": VERSION + 1}))
    with pytest.raises(ValueError, match="Upgrade"):
        host.ext.open_run(tmp_path)


def test_a_sites_name_is_no_path_and_a_failed_start_leaves_the_folder_free(host, tmp_path):
    def model(X, y):
        host.sample("y", host.dist.Normal(X @ host.normal("../nn/w", 1.0, 2), 1.0), obs=y)

    X, y = CASE.data()
    with pytest.raises(ValueError, match="nan"):
        resumable(host, tmp_path / "run", data=(X, y * np.nan), kernel=host.ext.TunaMH(model))
    mcmc = resumable(host, tmp_path / "run", kernel=host.ext.TunaMH(model), chains=1)
    assert list(host.draws(mcmc)) == ["../nn/w"]
    assert len(arviz.summary(host.ext.to_arviz(mcmc))) == 2
    assert [path.name for path in tmp_path.iterdir()] == ["run"]
    assert len(host.ext.open_run(tmp_path / "run").posterior.data_vars) == 1
