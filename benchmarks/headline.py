"""The README's plot: TunaMH and two well-informed NUTS samplers in NumPyro, as the rows grow."""

import functools
from pathlib import Path

import matplotlib.pyplot as plt

from benchmarks import exact_peers
from benchmarks.measure import warm_rate
from testbed.families import FAMILIES
from testbed.hosts import get_host

SIZES = {10**4: 3000, 10**5: 1500, 10**6: 90, 10**7: 30}  # rows, and the peers' draws


@functools.cache
def rates(count):
    host, family = get_host("numpyro"), FAMILIES["logistic"]
    model, data = family.model(host), family.data(count, 10)
    ours, draws = warm_rate(host, host.ext.TunaMH(model), data, 200_000)
    peers = exact_peers.full_data(host, model, data, *exact_peers.moments(draws), SIZES[count])
    return {"TunaMH": ours, **peers}


def plot():
    figure, axes = plt.subplots(figsize=(6, 3.2), layout="constrained")
    for name in ("TunaMH", "NUTS", "nutpie"):
        axes.loglog(list(SIZES), [rates(count)[name] for count in SIZES], "o-", label=name)
    axes.set(xlabel="rows", ylabel="effective draws per second")
    axes.set_title("Logistic regression, 10 columns, two CPU cores", fontsize=11)
    axes.legend()
    figure.savefig(Path(__file__).parents[1] / "docs" / "speed.png", dpi=110)
    return {}


def rows(_):
    for count in SIZES:
        yield f"{count:,} rows", functools.partial(rates, count)
    yield "saved docs/speed.png", plot
