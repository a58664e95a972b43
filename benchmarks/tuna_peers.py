"""Logistic regression: the least effective draws per second of sampling, against every peer."""

import functools

from benchmarks import exact_peers
from benchmarks.measure import warm_rate
from testbed import datasets
from testbed.families import FAMILIES
from testbed.hosts import get_host

LOGISTIC = FAMILIES["logistic"]


def flights():
    table = datasets.flights()
    return table["X"], table["late"]


PROBLEMS = {
    "1,000,000 x 10": lambda: LOGISTIC.data(1_000_000, 10),
    "flights": flights,
    "100,000 x 50": lambda: LOGISTIC.data(100_000, 50),
}


def compare(host_name, load):
    host, data = get_host(host_name), load()
    model = LOGISTIC.model(host)
    ours, draws = warm_rate(
        host, host.ext.TunaMH(model), data, 200_000 if host_name == "numpyro" else 40_000
    )
    known = exact_peers.moments(draws)
    peers = exact_peers.full_data(host, model, data, *known, 90)
    if host_name == "numpyro":
        rates = [exact_peers.hmcecs(data, *known, batch, 3000) for batch in (300, 1500)]
        peers |= {"HMCECS": max(rates), "MH-SS": exact_peers.mh_ss(data, *known, 40_000)}
    return exact_peers.against(ours, peers)


def rows(_):
    for host_name in ("numpyro", "pyro"):
        for name, load in PROBLEMS.items():
            yield f"{host_name}, {name}", functools.partial(compare, host_name, load)
