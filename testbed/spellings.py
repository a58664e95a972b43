"""More ways to write a row likelihood. Each takes a host, a design, and a uniform for each row."""

import math

import numpy as np

SPELLINGS = {}


def _spelling(*hosts):
    def register(function):
        SPELLINGS[function.__name__] = function, hosts or ("numpyro", "pyro")
        return function

    return register


def model_and_data(host, name, rows):
    """The outcomes are unrelated to the design, so each posterior is near zero."""
    rng = np.random.default_rng(0)
    X = np.column_stack([np.ones(rows), rng.normal(size=(rows, 2))])
    return (lambda X, u: SPELLINGS[name][0](host, X, u)), (X, rng.uniform(0.01, 0.99, rows))


def _eta(h, X, name="b"):
    return X @ h.normal(name, 1.0, X.shape[1])


def _scale(h, name="s"):
    return h.sample(name, h.dist.LogNormal(0.0, 1.0))


def _classes(u, count):
    return sum((u > k / count) * 1 for k in range(1, count))


@_spelling()
def beta_binomial(h, X, u):
    mean, size = h.sigmoid(_eta(h, X)), _scale(h)
    h.sample("y", h.dist.BetaBinomial(mean * size, (1 - mean) * size, 9), obs=h.xp.floor(10 * u))


@_spelling()
def multinomial(h, X, u):
    first = h.xp.floor(4 * u)
    counts = h.xp.stack([first, 0 * first + 2, 3 - first], -1)
    logits = h.xp.concatenate([0 * X[:, :1], X @ h.normal("b", 1.0, 3, 2)], -1)
    h.sample("y", h.dist.Multinomial(5, logits=logits), obs=counts)


@_spelling()
def ordered_probit(h, X, u):
    eta, first = _eta(h, X[:, 1:])[:, None], h.normal("first")
    below = h.ndtr(h.xp.stack([first, first + _scale(h)]) - eta)
    probs = h.xp.concatenate([below[:, :1], below[:, 1:] - below[:, :1], 1 - below[:, 1:]], -1)
    h.sample("y", h.dist.Categorical(probs=probs), obs=_classes(u, 3))


@_spelling()
def softmax_by_hand(h, X, u):
    logits = h.xp.concatenate([0 * X[:, :1], X @ h.normal("b", 1.0, 3, 2)], -1)
    chosen = logits[h.array(np.arange(len(u))), _classes(u, 3)]
    h.factor("y", (chosen - h.logsumexp(logits, -1)).sum())


@_spelling()
def lapses(h, X, u):
    lapse = h.sample("lapse", h.dist.Beta(20.0, 200.0))
    chance = lapse / 2 + (1 - lapse) * h.sigmoid(_eta(h, X))
    h.sample("y", h.dist.Bernoulli(probs=chance), obs=1.0 * (u < 0.7))


@_spelling()
def cauchy(h, X, u):
    h.sample("y", h.dist.Cauchy(_eta(h, X), _scale(h)), obs=h.xp.tan(math.pi * (u - 0.5)))


@_spelling()
def laplace(h, X, u):
    h.sample("y", h.dist.Laplace(_eta(h, X), _scale(h)), obs=h.xp.log(u / (1 - u)))


@_spelling()
def gumbel(h, X, u):
    h.sample("y", h.dist.Gumbel(_eta(h, X), _scale(h)), obs=-h.xp.log(-h.xp.log(u)))


@_spelling()
def von_mises(h, X, u):
    h.factor("y", 2 * h.xp.cos(2 * u - _eta(h, X)))


@_spelling()
def huber(h, X, u):
    gap = abs(6 * u - _eta(h, X))
    h.factor("y", -h.xp.where(gap < 1, gap**2 / 2, gap - 0.5).sum())


@_spelling()
def normaliser_outside_the_sum(h, X, u):
    scale = _scale(h)
    h.factor("y", -((u - _eta(h, X)) ** 2).sum() / 2 - len(u) * (scale - 1) ** 2)


@_spelling()
def scale_outside_the_sum(h, X, u):
    scale = _scale(h)
    h.factor("y", -((u - _eta(h, X)) ** 2).sum() / (2 * scale**2) - len(u) * h.xp.log(scale))


@_spelling()
def mean_of_rows(h, X, u):
    h.factor("y", -len(u) * h.xp.log(h.xp.cosh(3 * u - _eta(h, X))).mean())


@_spelling()
def two_sites_of_unlike_sizes(h, X, u):
    few = len(u) // 5
    h.sample("y", h.dist.Bernoulli(logits=_eta(h, X)), obs=1.0 * (u < 0.3))
    h.sample("z", h.dist.Normal(_eta(h, X[:few], "c"), _scale(h)), obs=u[:few])


@_spelling()
def large_negative_logits(h, X, u):
    logits = h.xp.concatenate([0 * X[:, :1], X @ h.normal("b", 1.0, 3, 2)], -1)
    is_closed = (X[:, 1:2] > 1) & (u[:, None] < 2 / 3) & (h.array(np.arange(3)) == 2)
    h.sample("y", h.dist.Categorical(logits=logits - 1e30 * is_closed), obs=_classes(u, 3))


@_spelling()
def a_distribution_of_ones_own(h, X, u):
    class Logistic(h.dist.Normal):
        def log_prob(self, value):
            z = (value - self.loc) / self.scale
            return -z - 2 * h.softplus(-z) - h.xp.log(self.scale)

    h.sample("y", Logistic(_eta(h, X), _scale(h)), obs=h.xp.log(u / (1 - u)))


@_spelling("numpyro")
def truncated(h, X, u):
    law = h.dist.TruncatedNormal(_eta(h, X), _scale(h), low=0.0)
    h.sample("y", law, obs=1 + h.xp.log(u / (1 - u)) / 5)


@_spelling("numpyro")
def zero_inflated_negative_binomial(h, X, u):
    law = h.dist.ZeroInflatedNegativeBinomial2(
        h.xp.exp(_eta(h, X)), _scale(h), gate_logits=_eta(h, X, "g")
    )
    h.sample("y", law, obs=(u < 0.7) * h.xp.floor(-4 * h.xp.log(u / 0.7)).clip(0))


@_spelling("pyro")
def linear_layer(h, X, u):
    layer = h.ppl.nn.PyroModule[h.xp.nn.Linear](2, 1)
    layer.weight = h.ppl.nn.PyroSample(h.dist.Normal(0.0, 1.0).expand([1, 2]).to_event(2))
    layer.bias = h.ppl.nn.PyroSample(h.dist.Normal(0.0, 10.0).expand([1]).to_event(1))
    h.sample("y", h.dist.Normal(layer(X[:, 1:]).squeeze(-1), _scale(h)), obs=u)


@_spelling("pyro")
def cross_entropy(h, X, u):
    logits = h.xp.nn.functional.linear(X[:, 1:], h.normal("w", 1.0, 3, 2), h.normal("b", 1.0, 3))
    h.factor("y", -h.xp.nn.functional.cross_entropy(logits, _classes(u, 3), reduction="sum"))


@_spelling("pyro")
def log_sigmoid(h, X, u):
    h.factor("y", h.xp.nn.functional.logsigmoid(h.xp.sign(u - 0.3) * _eta(h, X)).sum())


@_spelling("pyro")
def squared_error(h, X, u):
    h.factor("y", -h.xp.nn.functional.mse_loss(_eta(h, X), u, reduction="sum"))
