"""The kernels of the contract suite, each with a model whose posterior is known."""

from dataclasses import dataclass, field

import numpy as np
from scipy import special, stats

from testbed.hosts import get_host
from tests.truth import LEAST_SIZE, MOST_ERRORS, effective_size, z_score

UNADJUSTED_BIAS = 0.1  # in standard deviations; what a default step may cost an inexact kernel
_LEAST_FOR_A_SPREAD = 500  # effective draws, with which one 20% too wide fails 9 times in 10
# The drivers' tests are many, so their runs are short. test_sg_accuracy.py has a long one of each case.
_LEAST_FOR_A_DRIVER = 30


class Regression:
    """A class, so that it pickles."""

    def __init__(self, host_name, subsample_size=None):
        self.host_name, self.subsample_size = host_name, subsample_size

    def __call__(self, X, y):
        h = get_host(self.host_name)
        beta, scale = h.normal("beta", 10.0, 2), h.sample("scale", h.dist.LogNormal(0.0, 2.0))
        with h.plate("data", len(y), subsample_size=self.subsample_size) as rows:
            if self.subsample_size:
                X, y = X[rows], y[rows]
            h.sample("y", h.dist.Normal(X @ beta, scale), obs=y)


@dataclass(frozen=True)
class RegressionCase:
    kernel: str
    rows: int = 12_000
    options: dict = field(default_factory=dict)
    is_exact: bool = True
    site = "beta"

    def make(self, host, model=None, **options):
        model = model or Regression(host.name)
        return getattr(host.ext, self.kernel)(model, **self.options, **options)

    def data(self, seed=0):
        rng = np.random.default_rng(seed)
        X = rng.standard_normal((self.rows, 2), np.float32)
        return X, (X @ [1 + seed, -2.0] + rng.normal(0, 1.5 + seed, self.rows)).astype(np.float32)

    def start(self):
        """Unconstrained, and far from the posterior."""
        return {"beta": np.array([3.0, 1.0]), "scale": np.array(1.0)}

    def check(self, draws, data, least=_LEAST_FOR_A_DRIVER):
        """Against the conjugate posterior. The priors move it by 0.01 standard deviations at most."""
        X, y = (np.asarray(values, float) for values in data)
        (q, r), scale = np.linalg.qr(X), draws["scale"].astype(float)[..., None]
        squares = np.sum((y - q @ (q.T @ y)) ** 2)
        # Wilson and Hilferty's cube root makes the chi-squared normal.
        variance = 2 / (9 * (len(y) - 2))
        root = (np.cbrt(squares / (len(y) - 2) / scale**2) - 1 + variance) / np.sqrt(variance)
        values = np.concatenate([(draws["beta"] @ r.T - q.T @ y) / scale, root], -1)
        assert_standard(values, 0.0 if self.is_exact else UNADJUSTED_BIAS, least)


class Ring:
    def __init__(self, host_name):
        self.host_name = host_name

    def __call__(self, fields, weights):
        h = get_host(self.host_name)
        x = h.sample("x", h.dist.Categorical(logits=fields).to_event(1))
        h.factor("edges", (weights * (x == x[h.array(np.array([1, 2, 3, 0]))])).sum())


class FieldCase:
    kernel, site, is_exact = "PoissonGibbs", "x", True

    def make(self, host):
        return host.ext.PoissonGibbs(Ring(host.name), minibatch_rate=2.0, steps_per_draw=3)

    def data(self, seed=0):
        rng = np.random.default_rng(seed)
        return rng.normal(size=(4, 3)).astype(np.float32), rng.normal(size=4).astype(np.float32)

    def start(self):
        return {"x": np.zeros(4, int)}

    def check(self, draws, data, least=_LEAST_FOR_A_DRIVER):
        (fields, weights), states = data, np.array(list(np.ndindex(3, 3, 3, 3)))
        logs = fields[range(4), states].sum(1) + (states == np.roll(states, -1, 1)) @ weights
        chances = special.softmax(logs)
        for at in range(4):
            assert z_score(draws["x"][..., at], states[:, at], chances, least) < MOST_ERRORS


def assert_standard(values, bias=0.0, least=_LEAST_FOR_A_SPREAD):
    """Values as (chain, draw) or (chain, draw, axis) are independent standard normals.

    `bias` allows that much in a mean or a standard deviation. The axes' squares are also pooled,
    and must be worth `least` draws together.
    """
    values = np.atleast_3d(np.asarray(values, float))
    axes = np.moveaxis(values, -1, 0)
    for axis in axes:
        error = effective_size(axis, min(least, LEAST_SIZE)) ** -0.5
        assert abs(axis.mean()) < MOST_ERRORS * error + bias, f"the mean is {axis.mean():.3f}"
    pooled = np.mean(values**2, -1)
    sizes = [len(axes) * effective_size(pooled, least / len(axes))]
    sizes += [effective_size(axis**2, least=1) for axis in axes]
    for squares, size in zip([pooled, *axes**2], sizes, strict=True):
        low, high = stats.chi(size, scale=size**-0.5).ppf(special.ndtr([-MOST_ERRORS, MOST_ERRORS]))
        spread = np.sqrt(squares.mean())
        assert low - bias < spread < high + bias, f"the spread is {spread:.3f}"


CONTINUOUS = {
    "TunaMH": RegressionCase("TunaMH"),
    "TunaMH on few rows": RegressionCase("TunaMH", rows=500),
    "TunaMH by NUTS": RegressionCase("TunaMH", 500, {"route": "nuts"}),
    "SGLD": RegressionCase("SGLD", is_exact=False),
    "SGHMC": RegressionCase("SGHMC", is_exact=False),
    "CyclicalSGLD": RegressionCase("CyclicalSGLD", options={"steps_per_draw": 28}, is_exact=False),
    "CyclicalSGHMC": RegressionCase("CyclicalSGHMC", is_exact=False),
    "AMAGOLD": RegressionCase("AMAGOLD"),
}
CASES = {**CONTINUOUS, "PoissonGibbs": FieldCase()}
# The stochastic-gradient kernels share all the code that reads a model and its data.
READERS = {
    name: CONTINUOUS[name] for name in ("TunaMH", "TunaMH on few rows", "TunaMH by NUTS", "SGHMC")
}
# SGLD and CyclicalSGHMC differ from these only in the core's update rule.
DRIVEN = {name: case for name, case in CASES.items() if name not in ("SGLD", "CyclicalSGHMC")}
DRIVEN_CONTINUOUS = {name: case for name, case in DRIVEN.items() if name in CONTINUOUS}
