"""Peak memory of a default run with 10 million weights, less that of one with a few thousand."""

import json
import sys
from unittest import mock

import numpy as np

from benchmarks.memory import peak_bytes
from minibatch_mcmc.kernels.sgmcmc import adaptation
from testbed import models
from testbed.hosts import get_host

host, rng = get_host(sys.argv[1]), np.random.default_rng(0)
data, peaks = (rng.random((2000, 1000), np.float32), rng.integers(10, size=2000)), []
for hidden in (4, 2700):
    model = models.classifier_network(host, (1000, hidden, hidden, 10))
    kernel = getattr(host.ext, sys.argv[2])(model, batch_size=16, steps_per_draw=3)
    with mock.patch.object(adaptation, "FEWEST_STEPS", 1):  # memory does not depend on the length
        host.fit(kernel, *data, warmup=3, draws=1)
    peaks.append(peak_bytes())
weight_bytes = 4 * 2700 * (1000 + 2700 + 10)
print(
    json.dumps({"times the weights, less the kept draw": (peaks[1] - peaks[0]) / weight_bytes - 1})
)
