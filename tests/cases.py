"""The kernels of the contract suite, each with a model whose posterior is known."""

import warnings
from dataclasses import dataclass, field

import numpy as np
from scipy import special

from minibatch_mcmc.errors import FullDataWarning
from testbed.hosts import get_host
from tests.truth import MOST_ERRORS, standard_error, z_score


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
    reads_all_rows: bool = False
    site = "beta"

    def make(self, host, model=None, **options):
        if self.reads_all_rows:
            warnings.simplefilter("ignore", FullDataWarning)
        model = model or Regression(host.name)
        return getattr(host.ext, self.kernel)(model, **self.options, **options)

    def data(self, seed=0):
        rng = np.random.default_rng(seed)
        X = rng.standard_normal((self.rows, 2), np.float32)
        return X, (X @ [1 + seed, -2.0] + rng.normal(0, 1.5 + seed, self.rows)).astype(np.float32)

    def start(self):
        """Unconstrained, and far from the posterior."""
        return {"beta": np.array([3.0, 1.0]), "scale": np.array(1.0)}

    def check(self, draws, data):
        """With this many rows, least squares gives the posterior to well within the tolerance."""
        X, y = (np.asarray(values, float) for values in data)
        beta = np.linalg.lstsq(X, y)[0]
        scale = np.linalg.norm(y - X @ beta) / np.sqrt(len(y) - 3)
        deviations = scale * np.sqrt(np.diag(np.linalg.inv(X.T @ X)))
        for axis in range(2):
            assert_standard((draws["beta"][..., axis] - beta[axis]) / deviations[axis])
        assert_standard((draws["scale"] / scale - 1) * np.sqrt(2 * len(y)))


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

    def check(self, draws, data):
        (fields, weights), states = data, np.array(list(np.ndindex(3, 3, 3, 3)))
        logs = fields[range(4), states].sum(1) + (states == np.roll(states, -1, 1)) @ weights
        for at in range(4):
            assert (
                z_score(1.0 * draws["x"][..., at], states[:, at], special.softmax(logs))
                < MOST_ERRORS
            )


def assert_standard(values, bias=0.1):
    for power in (1, 2):
        error = standard_error(values**power)
        assert error < 0.3 * power, "too few effective draws to judge"
        assert abs(np.mean(values**power) - (power - 1)) < MOST_ERRORS * error + power * bias


CONTINUOUS = {
    "TunaMH": RegressionCase("TunaMH"),
    "TunaMH on few rows": RegressionCase("TunaMH", rows=500, reads_all_rows=True),
    "SGLD": RegressionCase("SGLD", is_exact=False),
    "SGHMC": RegressionCase("SGHMC", is_exact=False),
    "CyclicalSGLD": RegressionCase("CyclicalSGLD", options={"steps_per_draw": 16}, is_exact=False),
    "CyclicalSGHMC": RegressionCase("CyclicalSGHMC", is_exact=False),
    "AMAGOLD": RegressionCase("AMAGOLD"),
}
CASES = {**CONTINUOUS, "PoissonGibbs": FieldCase()}
# The stochastic-gradient kernels share all the code that reads a model and its data.
READERS = {name: CONTINUOUS[name] for name in ("TunaMH", "TunaMH on few rows", "SGHMC")}
# SGLD and CyclicalSGHMC differ from these only in the core's update rule.
DRIVEN = {name: case for name, case in CASES.items() if name not in ("SGLD", "CyclicalSGHMC")}
DRIVEN_CONTINUOUS = {name: case for name, case in DRIVEN.items() if name in CONTINUOUS}
