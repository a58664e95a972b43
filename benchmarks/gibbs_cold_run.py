"""Seconds and memory until ten draws of a 10-state Potts model: host, then edges or `long-range`."""

import json
import sys
import time

import numpy as np

from benchmarks.memory import peak_bytes
from testbed import fields
from testbed.hosts import get_host

host, rng = get_host(sys.argv[1]), np.random.default_rng(0)
if sys.argv[2] == "long-range":
    model, data = host.ext.zoo.Potts(fields.long_range(256), 10), ()
else:
    edges = int(sys.argv[2])
    pairs = rng.integers(edges // 500, size=(2, edges))
    model = fields.listed_potts(host)
    data = np.zeros((edges // 500, 10)), *pairs, rng.uniform(0, 0.005, edges)
start = time.perf_counter()
host.fit(host.ext.PoissonGibbs(model), *data, warmup=0, draws=10)
print(json.dumps({"seconds": time.perf_counter() - start, "peak MB": peak_bytes() / 1e6}))
