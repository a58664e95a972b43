"""Each family and the harder flights models: effective draws per second of sampling."""

import functools

import numpy as np

from benchmarks import exact_peers
from benchmarks.measure import warm_rate
from testbed import datasets, models
from testbed.families import FAMILIES
from testbed.hosts import NAMES, get_host


def compare(host, model, data, our_draws):
    ours, draws = warm_rate(host, host.ext.TunaMH(model), data, our_draws)
    peers = exact_peers.full_data(host, model, data, *exact_peers.moments(draws), 30)
    return exact_peers.against(ours, peers)


def family(host, name):
    data = FAMILIES[name].data(1_000_000, 10)
    model = FAMILIES[name].model(host)
    if name == "softmax":
        rng = np.random.default_rng(0)
        logits = data[0] @ rng.normal(0, 0.3, (10, 3)) + rng.gumbel(size=(len(data[0]), 3))
        model, data = models.softmax_regression(host, 3), (data[0], logits.argmax(1))
    return compare(host, model, data, 100_000 if host.name == "numpyro" else 20_000)


def robust(host):
    table = datasets.flights()
    return compare(host, models.robust_delay(host), (table["X"], table["delay"]), 20_000)


def pooled(host):
    table = datasets.flights()
    X = table["X"][:, [not name.startswith("carrier") for name in table["columns"]]]
    groups = {name: table[name] for name in ("carrier", "destination")}
    model = models.pooled_logistic(host, {name: x.max() + 1 for name, x in groups.items()}, True)
    data = X, table["late"], *groups.values()
    return compare(host, model, data, 2000)


def rows(_):
    for host in map(get_host, NAMES):
        for name in FAMILIES:
            yield f"{host.name}, {name}", functools.partial(family, host, name)
        yield f"{host.name}, flights, Student-t", functools.partial(robust, host)
        yield f"{host.name}, flights, pooled", functools.partial(pooled, host)
