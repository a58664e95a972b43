"""A regression for each family: its host model, and its density and data from SciPy."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special, stats

TRIALS, DF = 5, 4.0


@dataclass(frozen=True)
class Family:
    """`eta` is the linear predictor, and `s` a positive latent that some families use."""

    likelihood: Callable  # (host, eta, s) -> the host's distribution
    reference: Callable  # (eta, s) -> SciPy's
    has_scale: bool = False

    def model(self, host):
        def model(X, y=None):
            beta = host.normal("beta", 2.5, X.shape[1])
            s = host.sample("s", host.dist.LogNormal(0.0, 1.0)) if self.has_scale else None
            with host.plate("data", len(X)):
                host.sample("y", self.likelihood(host, X @ beta, s), obs=y)

        return model

    def simulate(self, X, beta, rng):
        law = self.reference(X @ beta, np.float64(1.5))
        y = law.rvs(size=len(X), random_state=rng)
        return y if isinstance(law, Classes) else y.astype(np.float32)

    def data(self, rows, columns, seed=0):
        """An intercept and standard normal columns."""
        rng = np.random.default_rng(seed)
        X = rng.standard_normal((rows, columns), np.float32)
        X[:, 0] = 1
        return X, self.simulate(X, rng.standard_normal(columns) / np.sqrt(columns), rng)

    def log_likelihood(self, y, eta, s):
        law = self.reference(eta, s)
        return law.logpmf(y) if hasattr(law, "logpmf") else law.logpdf(y)


class Classes:
    """A categorical law, from each class's probability."""

    def __init__(self, *chances):
        self.chances = np.broadcast_arrays(*chances)

    def rvs(self, size, random_state):
        return (random_state.random(size) > np.cumsum(self.chances, 0)[:-1]).sum(0)

    def logpmf(self, y):
        return np.log(sum((y == k) * chance for k, chance in enumerate(self.chances)))


def _softmax_reference(eta, s):
    return Classes(*special.softmax(np.broadcast_arrays(0.0, eta, s - eta), 0))


def _ordered_reference(eta, s):
    low, high = special.expit(-s - eta), special.expit(s - eta)
    return Classes(low, high - low, special.expit(eta - s))


FAMILIES = {
    "logistic": Family(
        lambda h, eta, s: h.dist.Bernoulli(logits=eta),
        lambda eta, s: stats.bernoulli(special.expit(eta)),
    ),
    "probit": Family(
        lambda h, eta, s: h.dist.Bernoulli(probs=h.ndtr(eta)),
        lambda eta, s: stats.bernoulli(special.ndtr(eta)),
    ),
    "binomial": Family(
        lambda h, eta, s: h.dist.Binomial(TRIALS, logits=eta),
        lambda eta, s: stats.binom(TRIALS, special.expit(eta)),
    ),
    "poisson": Family(
        lambda h, eta, s: h.dist.Poisson(0.5 * h.xp.exp(eta)),
        lambda eta, s: stats.poisson(0.5 * np.exp(eta)),
    ),
    "exponential": Family(
        lambda h, eta, s: h.dist.Exponential(h.xp.exp(eta)),
        lambda eta, s: stats.expon(scale=np.exp(-eta)),
    ),
    "normal, known scale": Family(
        lambda h, eta, s: h.dist.Normal(eta, 2.0), lambda eta, s: stats.norm(eta, 2.0)
    ),
    "normal": Family(lambda h, eta, s: h.dist.Normal(eta, s), stats.norm, True),
    "normal, scale predictor": Family(
        lambda h, eta, s: h.dist.Normal(eta, s * h.xp.exp(0.3 * eta)),
        lambda eta, s: stats.norm(eta, s * np.exp(0.3 * eta)),
        True,
    ),
    "student-t": Family(
        lambda h, eta, s: h.dist.StudentT(DF, eta, s), lambda eta, s: stats.t(DF, eta, s), True
    ),
    "log-normal": Family(
        lambda h, eta, s: h.dist.LogNormal(eta, s),
        lambda eta, s: stats.lognorm(s, scale=np.exp(eta)),
        True,
    ),
    "gamma": Family(
        lambda h, eta, s: h.dist.Gamma(s, s / h.xp.exp(eta)),
        lambda eta, s: stats.gamma(s, scale=np.exp(eta) / s),
        True,
    ),
    "negative binomial": Family(
        lambda h, eta, s: h.negative_binomial(s, eta - h.xp.log(s)),
        lambda eta, s: stats.nbinom(s, s / (s + np.exp(eta))),
        True,
    ),
    "gamma-poisson": Family(
        lambda h, eta, s: h.dist.GammaPoisson(s, s * h.xp.exp(-eta)),
        lambda eta, s: stats.nbinom(s, s / (s + np.exp(eta))),
        True,
    ),
    "softmax": Family(
        lambda h, eta, s: h.dist.Categorical(logits=h.xp.stack([0 * eta, eta, s - eta], -1)),
        _softmax_reference,
        True,
    ),
    "ordered logistic": Family(
        lambda h, eta, s: h.dist.OrderedLogistic(eta, h.xp.stack([-s, s])), _ordered_reference, True
    ),
}
