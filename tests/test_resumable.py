"""Runs in a folder: whatever stops them, the same call gives the same draws."""

import errno
import functools
import json
import os
import shutil
import signal
from pathlib import Path
from unittest import mock

import arviz
import filelock
import numpy as np
import pytest

from minibatch_mcmc.approximation.whitening import Whitening
from minibatch_mcmc.kernels.sgmcmc import plan as sg_plan
from minibatch_mcmc.kernels.sgmcmc.estimator import Frame
from minibatch_mcmc.kernels.tunamh import planner
from minibatch_mcmc.results.storage import checkpoint, draws
from minibatch_mcmc.results.storage.folder import VERSION, check_usable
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
@pytest.mark.long_with("AMAGOLD", "TunaMH by NUTS")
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
@pytest.mark.parametrize("version", [1, 2], ids="format_{}".format)
def test_a_stored_run_opens_and_resumes(host, name, version, tmp_path):
    """Never regenerate these folders: they stand for those that users have."""
    folder = shutil.copytree(STORED / str(version) / f"{host.name}-{name}", tmp_path / "run")
    before = host.ext.open_run(folder).posterior["beta"].values
    mcmc = host.mcmc(CASES[name].make(host), warmup=20, draws=300)
    host.run_resumable(mcmc, folder, 0, *host.place(CASE.data()))
    assert before.shape == (1, 6, 2)  # the last was written after the checkpoint, so it is redone
    np.testing.assert_array_equal(host.draws(mcmc)["beta"][:, :5], before[:, :5])
    CASE.check(host.draws(mcmc), CASE.data())


def test_a_stored_field_goes_on_from_its_position(host, tmp_path):
    """Its state has another form than the present one's. Never regenerate these folders either."""
    case, stored = CASES["PoissonGibbs"], STORED / "2" / f"{host.name}-PoissonGibbs"
    folder = shutil.copytree(stored, tmp_path / "run")
    before = host.ext.open_run(folder).posterior["x"].values
    mcmc = host.mcmc(case.make(host), warmup=20, draws=300)
    host.run_resumable(mcmc, folder, 0, *host.place(case.data()))
    np.testing.assert_array_equal(host.draws(mcmc)["x"][:, :5], before[:, :5])
    case.check(host.draws(mcmc), case.data())


@pytest.mark.long
def test_killed_processes_lose_nothing(host, tmp_path):
    folder, signals = tmp_path / "killed", [signal.SIGKILL, signal.SIGINT]
    assert kills.kill_repeatedly(host.name, folder, 30, signals, longest=0.03) == 2
    assert_same(kills.run(host.name, folder, 30), kills.run(host.name, tmp_path / "whole", 30))


@pytest.mark.long_with("numpyro")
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


@pytest.mark.long_with("numpyro")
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


def stop_after(calls):
    return failing(checkpoint, "save", calls, KeyboardInterrupt)


def with_another_whitening():
    """As a later release might choose: the same Gaussian in mirrored coordinates."""
    real = Whitening.aligned

    def mirrored(self):
        return Whitening(self.mean, -real(self).root)

    return mock.patch.object(Whitening, "aligned", mirrored)


def with_another_frame():
    return mock.patch.object(sg_plan, "Frame", lambda x, root, inverse: Frame(x, -root, -inverse))


def on_another_route():
    return mock.patch.object(planner, "MAX_COEFFICIENTS", 0)


def on_the_whole_pass_route():
    return mock.patch.object(planner, "FEWEST_ROWS", 10**6)


@pytest.mark.filterwarnings("ignore::minibatch_mcmc.errors.FullDataWarning")
@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("TunaMH", on_another_route),
        ("TunaMH", on_the_whole_pass_route),
        ("TunaMH", with_another_whitening),
        ("SGHMC", with_another_frame),
    ],
)
@pytest.mark.long_with("TunaMH")
def test_under_another_set_up_a_chain_goes_on_from_its_position(host, name, change, tmp_path):
    def run():
        return resumable(host, tmp_path, CASES[name], kernel=kernel, chains=1, warmup=20, draws=8)

    kernel = CASES[name].make(host)
    with stop_after(24), pytest.raises(KeyboardInterrupt):
        run()
    before = host.ext.open_run(tmp_path).posterior["beta"].values[:, :4]
    kernel, kind = CASES[name].make(host), host.ext.driver.resumable._Chains
    starts, real = [], kind.start

    def start(chains, *arguments):
        real(chains, *arguments)
        starts.append(arguments)

    with change(), mock.patch.object(kind, "start", start):
        with stop_after(5), pytest.raises(KeyboardInterrupt):
            run()
        assert checkpoint.load(tmp_path).retuning == 15
        mcmc = run()
    assert len(starts) == 3, "the second warm-up was not resumed"
    np.testing.assert_allclose(starts[1][1]["beta"], before[0, -1], rtol=1e-6)
    draws = host.draws(mcmc)["beta"]
    np.testing.assert_array_equal(draws[:, :4], before)
    assert draws.shape == (1, 8, 2)
    assert np.abs(draws - np.linalg.lstsq(*CASE.data())[0]).max() < 0.08  # 6 deviations


@pytest.mark.filterwarnings("ignore::minibatch_mcmc.errors.FullDataWarning")
def test_format_1_goes_on_from_its_last_draw_on_another_route(host, tmp_path):
    folder = shutil.copytree(STORED / "1" / f"{host.name}-TunaMH", tmp_path / "run")
    last, kind = (
        host.ext.open_run(folder).posterior["beta"].values[0, 4],
        host.ext.driver.resumable._Chains,
    )
    with (
        on_another_route(),
        mock.patch.object(kind, "start", autospec=True, side_effect=kind.start) as start,
        mock.patch.object(kind, "advance", side_effect=KeyboardInterrupt) as advance,
        pytest.raises(KeyboardInterrupt),
    ):
        resumable(host, folder, warmup=20, draws=300, chains=1)
    np.testing.assert_array_equal(start.call_args.args[2]["beta"], last)
    advance.assert_called_once_with(1, True)


@pytest.mark.parametrize("host", ["pyro"], indirect=True)
@pytest.mark.parametrize(
    ("name", "options", "calls", "repeated"),
    [
        ("TunaMH", {}, 4, 4),
        ("SGLD", {"step_size": 1e-5}, 4, 0),
        ("TunaMH", {}, 8, 0),
    ],
)
def test_a_checkpoint_without_a_position_gives_the_same_draws(
    host, name, options, calls, repeated, tmp_path
):
    """As in format 1. A warm-up is `repeated` only if nothing says where the chain stood."""
    case = CASES[name]
    driver = {"warmup": 6, "draws": 4, "chains": 1, "save_params": [case.site]}
    run = functools.partial(resumable, host, case=case, kernel=case.make(host, **options), **driver)
    with stop_after(calls), pytest.raises(KeyboardInterrupt):
        run(tmp_path)
    checkpoint.save(tmp_path, checkpoint.load(tmp_path)._replace(position={}, density=None))
    with mock.patch.object(checkpoint, "save", side_effect=checkpoint.save) as save:
        resumed = host.draws(run(tmp_path))
    assert save.call_count == 10 - calls + repeated
    assert_same(resumed, host.draws(run(tmp_path / "whole")))


@pytest.mark.parametrize("host", ["pyro"], indirect=True)
def test_format_1s_poisson_gibbs_goes_on_from_its_values(host, tmp_path):
    run = functools.partial(resumable, host, tmp_path, CASES["PoissonGibbs"], warmup=6, chains=1)
    with stop_after(4), pytest.raises(KeyboardInterrupt):
        run()
    old = {"state": {"values": np.array([2.0, 0, 1, 2])}, "position": {}, "density": None}
    checkpoint.save(tmp_path, checkpoint.load(tmp_path)._replace(**old))
    kind = host.ext.driver.resumable._Chains
    with mock.patch.object(kind, "start", autospec=True, side_effect=kind.start) as start:
        assert host.draws(run())["x"].shape == (1, 12, 4)
    np.testing.assert_array_equal(start.call_args.args[2]["x"], [2, 0, 1, 2])


def test_the_first_draws_fix_which_statistics_are_stored(tmp_path):
    store, checksums = draws.DrawStore(tmp_path, (1, 4), {}), {}
    for first, name in [(0, "old"), (2, "new")]:
        groups = {"posterior": {"x": np.ones(2)}, "sample_stats": {name: np.ones(2)}}
        store.write(0, first, groups, checksums)
    assert_same(store.read(checksums)["sample_stats"], {"old": [[1, 1, np.nan, np.nan]]})


class Walled:
    """Its terms are all zero near the origin. `lazy` computes its logits on first use only."""

    def __init__(self, host, **changes):
        self.host, self.wall, self.well, self.unit, self.has_site = host, 50.0, 0.0, 1.0, True
        self.order, self.lazy = [1.0, 2.0, 3.0], host.dist.Bernoulli(host.array(0.3))
        self.table = np.ones(100, np.float32)
        vars(self).update(changes)

    def __call__(self, y):
        h = self.host
        mu = h.normal("mu", 10.0)
        h.factor("wall", -h.relu(mu - self.wall))
        h.factor("well", self.well * h.relu(mu - 2) * h.relu(4 - mu))
        h.factor("sum", sum(1e-3 * weight * mu for weight in self.order))
        h.sample("flag", self.lazy, obs=h.array(1.0))
        if h.name == "numpyro" and self.has_site:
            h.ppl.deterministic("excess", self.unit * h.relu(mu - 2) * h.array(self.table))
        h.sample("y", h.dist.Normal(mu, 1.0), obs=y)


@pytest.mark.long_with("numpyro")
def test_a_change_far_from_the_origin_is_refused(host, tmp_path):
    def run(model):
        kernel, data = host.ext.SGLD(model, step_size=0.01), (np.full(20, 3.0, np.float32),)
        mcmc = resumable(host, tmp_path, data=data, kernel=kernel, warmup=3, draws=2, chains=1)
        return host.draws(mcmc)

    def refused(site, **changes):
        with pytest.raises(ValueError, match=f"another run, which differs in .*'{site}'"):
            run(Walled(host, **changes))

    first = run(model := Walled(host))
    model.order.reverse()
    assert_same(run(model), first)
    refused("wall", wall=50.1)
    derived = [{"unit": 2.0}, {"has_site": False}, {"table": np.arange(100, dtype=np.float32)}]
    for is_same_software in (True, False):
        refused("well", well=1.0)
        for changes in derived * (host.name == "numpyro"):
            refused("excess", **changes)
        if is_same_software:
            manifest = json.loads((tmp_path / "run.json").read_text())
            (tmp_path / "run.json").write_text(json.dumps(manifest | {"software": "another"}))
    assert_same(run(Walled(host)), first)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("run.json", b'{"version": 1, "learning_rate": 0.1}'),
        ("run.json", b'{"version": 1, "run": {"id": 7}}'),
        ("run.json", b'{"version": "1.0"}'),
        ("run.json", b"[1, 2]"),
        ("run.json", b"\xff\xfe\xfd"),
        ("run.partial", b"half a result"),
        ("lock", b"4711"),
    ],
)
def test_a_strangers_file_is_left_alone(name, content, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=r"holds (no|other)"):
        check_usable(tmp_path)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [content]


@pytest.mark.parametrize("host", ["pyro"], indirect=True)
def test_every_file_and_folder_is_on_the_device_before_a_checkpoint(host, tmp_path):
    def fsync(descriptor):
        flushed.add(version(os.fstat(descriptor)))

    def version(status):
        return status.st_ino, status.st_mtime_ns

    def save(*arguments):
        paths = [tmp_path / "run.json", *(tmp_path / "draws.zarr").rglob("*")]
        assert [path for path in paths if version(path.stat()) not in flushed] == []
        real(*arguments)

    flushed, real = set(), checkpoint.save
    with mock.patch.object(os, "fsync", fsync), mock.patch.object(checkpoint, "save", save):
        resumable(host, tmp_path, CASES["SGLD"], warmup=1, draws=3)
    assert checkpoint.load(tmp_path)[2:4] == (1, 4)


@pytest.mark.long_with("numpyro")
def test_a_run_that_stored_a_former_default_goes_on(host, tmp_path):
    case = CASES["CyclicalSGLD"]

    def run(**options):
        kernel = host.ext.CyclicalSGLD(case.make(host).model, **options)
        return host.draws(resumable(host, tmp_path, case, kernel=kernel, chains=1))

    stored = run(exploration=0.1)
    assert_same(run(), stored)
    with pytest.raises(ValueError, match="exploration"):
        run(exploration=0.2)
