"""Rows on disk, from a loader, and in other processes."""

import functools
import os
import socket
import subprocess
import sys
import tracemalloc
from unittest import mock

import numpy as np
import pytest
from scipy import stats

from minibatch_mcmc.graph import by_rows
from minibatch_mcmc.numerics import alias
from minibatch_mcmc.numerics import chunks as storage
from minibatch_mcmc.results.storage import checkpoint
from tests.cases import CASES, Regression, assert_standard
from tests.test_resumable import assert_same, failing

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
@pytest.mark.long_with("AMAGOLD")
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
@pytest.mark.long_with("SGLD")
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


@pytest.mark.long
def test_two_processes_give_the_posterior_of_one(host, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "tests.shard_run", host.name, str(port)]
    environment = {k: x for k, x in os.environ.items() if not k.lower().endswith("_proxy")}
    processes = [subprocess.Popen([*command, rank, tmp_path], env=environment) for rank in "01"]
    try:
        assert [process.wait(400) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    for name in ("SGHMC", "AMAGOLD", "TunaMH"):
        first, second = (dict(np.load(tmp_path / f"{name}{rank}.npz")) for rank in "01")
        CASES[name].check(first, CASE.data())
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

    @pytest.mark.long
    def test_batches_stand_for_the_whole_data_set(self, host):
        loader = self.loader(host)
        mcmc = run(host, host.ext.SGHMC(Regression("pyro")), loader, draws=1200)
        CASES["SGHMC"].check(host.draws(mcmc), self.data)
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

    @pytest.mark.long
    def test_a_data_set_of_batches_counts_every_row_once(self, host):
        """A tenth of the rows lie far from the others, and in half of the batches."""

        def model(y):
            host.sample("y", host.dist.Normal(host.normal("mu", 10.0), 1.0), obs=y)

        rng = np.random.default_rng(0)
        parts = [rng.normal(size=size) for size in [128, 14] * 50]
        parts = [x - x.mean() + 0.1 * (len(x) == 14) for x in parts]
        loader = host.xp.utils.data.DataLoader(list(map(host.array, parts)), None, shuffle=True)
        mu = host.draws(run(host, host.ext.SGHMC(model), loader, warmup=50, draws=600))["mu"]
        y = np.concatenate(parts)
        assert_standard((mu - y.mean()) * np.sqrt(len(y)), bias=0.1, least=100)

    def test_every_sampler_with_equal_odds_gives_its_rows_and_keeps_its_generator(self, host):
        from pyro_ext.tracing.loader import LoaderStream

        data, generator = host.xp.utils.data, host.xp.Generator().manual_seed(5)
        rows, before = data.TensorDataset(host.xp.arange(50.0)), generator.get_state()
        batches = data.BatchSampler(data.RandomSampler(rows, generator=generator), 8, True)
        for count, options in [
            (50, {"batch_size": 64, "shuffle": True, "generator": generator}),
            (50, {"batch_sampler": batches}),
            (50, {"batch_size": None, "sampler": batches}),
            (50, {"batch_size": 8, "sampler": data.RandomSampler(rows, num_samples=20)}),
            (20, {"batch_size": 8, "sampler": data.SubsetRandomSampler(range(20))}),
        ]:
            stream = LoaderStream(data.DataLoader(rows, **options), None)
            seen = [stream.next()[0] for _ in range(100)]
            assert stream.rows == len(host.xp.cat(seen).unique()) == count
            stream.seek(0, 1)
            assert host.xp.equal(stream.next()[0], seen[0])
        assert host.xp.equal(generator.get_state(), before)

    def test_unequal_odds_are_refused(self, host):
        data = host.xp.utils.data
        rows = data.TensorDataset(*host.place(tuple(x[:200] for x in CASE.data())))

        class Favouring(data.RandomSampler):
            pass

        class Flowing(data.IterableDataset):
            def __iter__(self):
                return iter(rows)

            def __len__(self):
                return len(rows)

        def collating(change):
            return {"shuffle": True, "collate_fn": lambda x: data.default_collate(change(x))}

        weighted = data.WeightedRandomSampler(range(1, 201), 200)
        for options, cause in [
            ({"sampler": weighted}, "WeightedRandomSampler"),
            ({"sampler": Favouring(rows)}, "Favouring"),
            ({"sampler": data.RandomSampler(range(50))}, "draws from 50 rows"),
            ({"sampler": data.SubsetRandomSampler([*range(200), -1])}, "repeats"),
            ({"batch_size": 1, "batch_sampler": [range(100), range(50, 200)]}, "list"),
            ({"batch_size": 1, "batch_sampler": data.BatchSampler(weighted, 8, True)}, "Weighted"),
            ({"batch_size": None, "shuffle": True}, "first axis"),
            ({"dataset": Flowing()}, "IterableDataset"),
            (collating(lambda pairs: [x for x in pairs if x[1] > 0]), "drops or adds"),
            (collating(lambda pairs: 2 * pairs), "drops or adds"),
        ]:
            loader = data.DataLoader(**{"dataset": rows, "batch_size": 32} | options)
            with pytest.raises(ValueError, match=cause):
                run(host, host.ext.SGLD(Regression("pyro")), loader)

    def test_a_process_does_not_take_its_range_from_one_batch(self, host):
        def fit(**options):
            kernel = host.ext.SGLD(host.ext.zoo.GP(**options), step_size=1e-6)
            return host.draws(run(host, kernel, loader, warmup=1, draws=1))

        loader = self.loader(host)
        for options in [{"basis": 4}, {"inducing": 8}]:
            with pytest.raises(ValueError, match=r"from one batch.*standardise"):
                fit(**options)
            assert fit(**options, standardise=self.data)

    def test_a_batchs_length_is_not_taken_for_the_datas(self, host):
        normal, fit = host.dist.Normal, functools.partial(run, host, warmup=1, draws=1)

        def model(X, y, prior=lambda y: 1.0, noise=lambda y: 1.0):
            host.sample("y", normal(X @ host.normal("beta", prior(y), 2), noise(y)), obs=y)

        def by_hand(X, y, constant_only=False):
            beta, log_scale = host.normal("beta", 1.0, 2), host.normal("log_scale")
            squares = (((y - X @ beta) / log_scale.exp()) ** 2).sum()
            host.factor("y", -squares / 2 - len(y) * (0.92 if constant_only else log_scale))

        for wrong in [
            functools.partial(model, prior=lambda y: len(y) ** -0.5),
            functools.partial(model, prior=lambda y: 1.0 if y.shape[0] < 1000 else 2.0),
            functools.partial(model, noise=lambda y: np.log(len(y))),
            lambda X, y: host.scale(model, scale=1 / len(y))(X, y),
            lambda X, y: (model(X, y), host.sample("u", host.dist.Uniform(0.0, float(len(y))))),
            by_hand,
        ]:
            with pytest.raises(ValueError, match="number of its rows"):
                fit(host.ext.SGLD(wrong), self.loader(host))
        with pytest.raises(ValueError, match=r"'beta' is computed from the rows of one batch"):
            fit(host.ext.SGLD(functools.partial(model, prior=lambda y: y.max())), self.loader(host))
        for right in [functools.partial(by_hand, constant_only=True), host.ext.zoo.BNN((4,))]:
            assert host.draws(fit(host.ext.SGLD(right), self.loader(host, rows=9000)))
