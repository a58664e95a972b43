"""Kill a resumable run at random moments. As a script, it is that run."""

import subprocess
import sys
import time

import numpy as np

from testbed.hosts import get_host
from testbed.targets import wave_with_a_gap


def run(host_name, folder, draws):
    host = get_host(host_name)
    kernel = host.ext.CyclicalSGHMC(host.ext.zoo.BNN((8,)), steps_per_draw=5)
    mcmc = host.mcmc(kernel, warmup=int(draws), draws=int(draws), chains=2)
    host.run_resumable(mcmc, folder, 0, *host.place(wave_with_a_gap(1000)), save_every=0)
    return host.draws(mcmc)


def kill_repeatedly(host_name, folder, draws, signals, longest):
    """Each signal comes up to `longest` seconds after a new checkpoint. Counts those that hit."""
    rng, newest, hits = np.random.default_rng(0), folder / "checkpoint.safetensors", 0
    for signal in signals:
        command = [sys.executable, "-m", "testbed.kills", host_name, str(folder), str(draws)]
        began = time.time()
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
            while process.poll() is None and _modified(newest) < began:
                time.sleep(0.01)
            time.sleep(rng.uniform(0, longest))
            process.send_signal(signal)
        hits += process.returncode == -signal
    return hits


def _modified(path):
    try:
        return path.stat().st_mtime
    except FileNotFoundError:
        return 0


if __name__ == "__main__":
    run(*sys.argv[1:])
