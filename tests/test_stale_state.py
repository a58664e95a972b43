"""A run sees the model and data as they are now, and leaves the process as it found it."""

import contextlib
import gc
import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
import threadpoolctl

from minibatch_mcmc.numerics.threads import numerics
from testbed.hosts import get_host
from tests.cases import CASES

ROWS = {"minibatch": 3000, "whole-pass": 300, "nuts": 300}
pytestmark = pytest.mark.filterwarnings("ignore::minibatch_mcmc.errors.FullDataWarning")
only_numpyro = pytest.mark.parametrize("host", ["numpyro"], indirect=True)


class Bounded:
    """A slope and a scale, with attributes that a user may change between runs."""

    def __init__(self, host, rows):
        rng = np.random.default_rng(0)
        self.host, self.upper, self.unit, self.offset = host, 10.0, 1.0, np.zeros(2)
        self.x = rng.standard_normal(rows)
        self.y = self.x + 2 * rng.standard_normal(rows)

    def __call__(self, x, y=None):
        h = self.host
        slope, sigma = h.normal("slope", 10.0), h.sample("sigma", h.dist.Uniform(0.0, self.upper))
        if h.name == "numpyro":
            h.ppl.deterministic("shown", self.unit * sigma + self.offset)
        h.sample("y", h.dist.Normal(slope * x, sigma), obs=self.y if y is None else y)

    def check(self, mcmc):
        """Against least squares, to within two posterior deviations."""
        draws, slope = self.host.draws(mcmc), self.x @ self.y / (self.x @ self.x)
        sigma = np.std(self.y - slope * self.x)
        assert abs(draws["slope"].mean() - slope) < 2 * sigma / len(self.y) ** 0.5
        assert abs(draws["sigma"].mean() - sigma) < 2 * sigma / (2 * len(self.y)) ** 0.5
        if "shown" in draws:
            shown = self.unit * draws["sigma"][..., None] + self.offset
            np.testing.assert_allclose(draws["shown"], shown, rtol=1e-5)


@pytest.mark.parametrize(
    ("kernel", "route"), [*(("TunaMH", route) for route in ROWS), ("SGHMC", "minibatch")]
)
def test_a_changed_attribute_and_data_edited_in_place(host, kernel, route):
    model = Bounded(host, ROWS[route])
    data = model.x, model.y  # in 64 bits, of which JAX keeps a copy
    data = data if host.name == "numpyro" else map(host.xp.from_numpy, data)
    options = {"route": route} if kernel == "TunaMH" else {}
    data, mcmc = tuple(data), host.mcmc(getattr(host.ext, kernel)(model, **options), 40, 60)
    host.run(mcmc, 0, *data)
    model.upper = 100.0
    model.y += 2 * model.x
    host.run(mcmc, 0, *data)
    model.check(mcmc)


@only_numpyro
def test_a_new_kernel_sees_an_edit_of_data_that_the_model_holds(host):
    model, runs = Bounded(host, ROWS["nuts"]), []
    for _ in range(2):
        model.y += 2 * model.x
        runs.append(host.mcmc(host.ext.TunaMH(model), 40, 60))
        host.run(runs[-1], 0, model.x)
        model.check(runs[-1])


@only_numpyro
@pytest.mark.parametrize("jit_model_args", [False, True])
def test_a_warm_state_meets_changed_deterministic_sites_and_no_change_is_not_compiled(
    host, jit_model_args, caplog
):
    model = Bounded(host, ROWS["minibatch"])
    mcmc = host.mcmc(host.ext.TunaMH(model), 40, 60, jit_model_args=jit_model_args)
    mcmc.progress_bar = True  # the constructor turns it off under CI
    mcmc.warmup(host.key(0), model.x, model.y)
    for change in (lambda: setattr(model, "unit", 3.0), lambda: model.offset.fill(5.0)):
        change()
        host.run(mcmc, 1, model.x, model.y)
        model.check(mcmc)
    with pytest.importorskip("jax").log_compiles():
        host.run(mcmc, 2, model.x, model.y)
    assert "_body_fn" not in caplog.text


@only_numpyro
def test_poisson_gibbs_sees_a_changed_deterministic_site(host):
    def model():
        x = host.sample("x", host.dist.Bernoulli(0.5).expand([3]).to_event(1))
        host.ppl.deterministic("total", unit * x.sum())

    mcmc = host.mcmc(host.ext.PoissonGibbs(model), 2, 20)
    for unit in (1.0, 7.0):
        host.run(mcmc, 0)
        np.testing.assert_array_equal(
            host.draws(mcmc)["total"], unit * host.draws(mcmc)["x"].sum(2)
        )


def overlap_two_threads():
    def counts():
        return {
            x["num_threads"] for x in threadpoolctl.threadpool_info() if x["user_api"] == "blas"
        }

    def later():
        with numerics():
            entered.set()
            left.wait()

    entered, left = threading.Event(), threading.Event()
    thread = threading.Thread(target=later)
    before = counts()
    with numerics():
        thread.start()
        entered.wait()
        assert counts() == {1}
    left.set()
    thread.join()
    assert counts() == before == {2}


def test_overlapping_threads_give_blas_its_threads_back():
    if os.cpu_count() < 2:
        pytest.skip("BLAS has one thread anyway")
    script = f"from {__name__} import *; overlap_two_threads()"
    threads = {"OMP_NUM_THREADS": "2", "OPENBLAS_NUM_THREADS": "2"}
    subprocess.run(
        [sys.executable, "-c", script], env=os.environ | threads, check=True, timeout=200
    )


def run_until_interrupted(folder):
    """In a process of its own. It prints a line when compiled code has called back."""
    from numpyro_ext.runtime import callback, interrupts

    host, case = get_host("numpyro"), CASES["TunaMH"]
    X, y = case.data()
    np.save(f"{folder}/X.npy", X)
    on_disk = np.load(f"{folder}/X.npy", mmap_mode="r"), y
    tuna, sgld = case.make(host), host.ext.SGLD(case.make(host).model, step_size=1e-6)

    def announcing():
        interrupts.stop_if_interrupted()
        if waiting:
            print("running", flush=True)
            waiting.pop()()

    def dropping():  # as C code may, which clears any error
        with contextlib.suppress(KeyboardInterrupt):
            time.sleep(60)

    def resumably(mcmc, *rest):
        host.run_resumable(mcmc, f"{folder}/run", *rest)

    callback.stop_if_interrupted = announcing
    for kernel, data, start, meanwhile in [
        (tuna, (X, y), host.run, lambda: None),
        (tuna, (X, y), host.run, dropping),
        (sgld, on_disk, host.run, lambda: time.sleep(60)),  # its first callback is in set-up
        (tuna, (X, y), resumably, lambda: None),
    ]:
        waiting = [meanwhile]
        with pytest.raises(KeyboardInterrupt):
            start(host.mcmc(kernel, 10, 10**9, thinning=10**8), 0, *data)
        print("interrupted", flush=True)
    case.check(host.draws(host.fit(tuna, X, y)), (X, y))


@only_numpyro
def test_ctrl_c_arrives_as_itself_and_promptly(host, tmp_path):
    script = f"from {__name__} import *; run_until_interrupted({str(tmp_path)!r})"
    process = subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True)
    watchdog = threading.Timer(200, process.kill)
    watchdog.start()
    try:
        for _ in range(4):
            assert process.stdout.readline() == "running\n"
            time.sleep(0.3)
            process.send_signal(signal.SIGINT)
            sent = time.monotonic()
            assert process.stdout.readline() == "interrupted\n"
            assert time.monotonic() - sent < 10
        assert process.wait() == 0
    finally:
        watchdog.cancel()
        process.kill()
        process.communicate()


@only_numpyro
def test_a_run_puts_back_the_signal_handler(host):
    def model():
        host.sample("x", host.dist.Bernoulli(0.5))

    gc.collect()  # an earlier test's traceback may hold a chain's state
    before = signal.getsignal(signal.SIGINT)
    host.fit(host.ext.PoissonGibbs(model), warmup=1, draws=2, chains=2)
    assert signal.getsignal(signal.SIGINT) is before
    assert signal.set_wakeup_fd(-1) == -1
