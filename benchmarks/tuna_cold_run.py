"""One cold run: host, kernel, problem, chains, warm-up, draws, and anything more for no bar."""

import json
import sys
import time

import numpy as np

from benchmarks.measure import effective_sizes
from benchmarks.memory import peak_bytes
from testbed import datasets, models
from testbed.families import FAMILIES
from testbed.hosts import get_host

host_name, kernel_name, problem = sys.argv[1:4]
chains, warmup, draws = map(int, sys.argv[4:7])
host = get_host(host_name)
model = FAMILIES["logistic"].model(host)
if problem == "flights":
    table = datasets.flights()
    data = table["X"], table["late"]
elif problem == "InstEval":
    data = datasets.lecture_ratings()
    model = models.crossed_ratings(host, int(data[0].max()) + 1, int(data[1].max()) + 1)
elif problem.startswith("mnist:"):
    data = datasets.mnist_7_vs_9(problem.removeprefix("mnist:"))[0]
else:
    data = FAMILIES["logistic"].data(*map(int, problem.split("x")))

if kernel_name == "nutpie":  # which is told nothing of the posterior here
    from benchmarks.exact_peers import nutpie_run

    zero, counts = np.zeros(data[0].shape[1]), {"chains": chains, "tune": warmup, "draws": draws}
    trace = nutpie_run(host, model, data, {"beta": zero}, np.eye(len(zero)), **counts)[0]
    print(json.dumps({"ESS": effective_sizes({"beta": trace.posterior.theta.values}).min()}))
    sys.exit()

kernel = host.nuts(model) if kernel_name == "NUTS" else host.ext.TunaMH(model)
mcmc = host.mcmc(kernel, warmup, draws, chains, bar=len(sys.argv) == 7)
data, start = host.place(data), time.perf_counter()
if host_name == "numpyro" and chains == 1:
    mcmc.warmup(host.key(1), *data) if warmup else kernel.init(host.key(1), 0, None, data)
middle = time.perf_counter()
host.run(mcmc, 0, *data)
result = {"set-up seconds": middle - start, "sampling seconds": time.perf_counter() - middle}
result["peak MB"] = peak_bytes() / 1e6

print(json.dumps({**result, "ESS": effective_sizes(host.draws(mcmc)).min()}))
