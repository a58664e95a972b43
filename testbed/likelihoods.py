"""Likelihoods as practitioners write them, once for both hosts. `testbed.surveys` has their data."""

import functools
import math

import numpy as np

MODELS = {}
KINKED = ("quantile",)


def _model(function):
    MODELS[function.__name__] = lambda host: _bound(function, host)
    return function


def _bound(function, host):
    def model(*data):
        return function(host, *data)

    return model


def _positive(h, name, scale=1.0, *shape):
    return h.sample(name, h.dist.HalfNormal(scale).expand(shape).to_event(len(shape)))


def _observe(h, law, y, name="y"):
    with h.plate(f"{name}_rows", len(y)):
        h.sample(name, law, obs=y)


@_model
def monotonic(h, x, grade, y):
    b, scale = h.normal("b", 10.0, 3), _positive(h, "scale")
    steps = h.sample("steps", h.dist.Dirichlet(h.xp.ones(7)))
    effect = h.xp.concatenate([h.xp.zeros(1), h.xp.cumsum(steps, 0)])
    h.sample("y", h.dist.LogNormal(b[0] + b[1] * x + b[2] * effect[grade], scale), obs=y)


@_model
def zero_inflated(h, X, y):
    b, g = (h.normal(name, 1.0, X.shape[1]) for name in "bg")
    _observe(h, h.dist.ZeroInflatedPoisson(gate=h.sigmoid(X @ g), rate=h.xp.exp(X @ b)), y)


@_model
def hurdle(h, X, y):
    b, g = (h.normal(name, 1.0, X.shape[1]) for name in "bg")
    rate = h.xp.exp(X @ b)
    positive = h.dist.Poisson(rate).log_prob(y) - h.xp.log(-h.xp.expm1(-rate))
    with h.plate("rows", len(y)):
        h.sample("any", h.dist.Bernoulli(logits=X @ g), obs=(y > 0) * 1.0)
        h.factor("count", h.xp.where(y > 0, positive, 0.0))


@_model
def beta(h, X, y):
    mean = h.sigmoid(X @ h.normal("b", 1.0, X.shape[1]))
    precision = h.sample("precision", h.dist.Gamma(2.0, 0.1))
    _observe(h, h.dist.Beta(mean * precision, (1 - mean) * precision), y)


@_model
def cloglog(h, X, y):
    chance = 1 - h.xp.exp(-h.xp.exp(X @ h.normal("b", 1.0, X.shape[1])))
    _observe(h, h.dist.Bernoulli(probs=chance), y)


@_model
def choice(h, X, is_offered, y):
    constants = h.xp.concatenate([h.xp.zeros(1), h.normal("constants", 1.0, 3)])
    utility = h.xp.einsum("njk,k->nj", X, h.normal("b", 1.0, X.shape[2])) + constants
    logits = h.xp.where(is_offered, utility, -math.inf)
    _observe(h, h.dist.Categorical(logits=logits, validate_args=False), y)


@_model
def tobit(h, X, is_censored, y):
    law = h.dist.Normal(X @ h.normal("b", 3.0, X.shape[1]), _positive(h, "scale", 5.0))
    with h.plate("rows", len(y)):
        h.censored("y", law, y, is_censored, "left")


@_model
def weibull(h, X, is_censored, time):
    shape = h.sample("shape", h.dist.LogNormal(0.0, 1.0))
    law = h.dist.Weibull(h.xp.exp(X @ h.normal("b", 5.0, X.shape[1])), shape)
    with h.plate("rows", len(time)):
        h.censored("y", law, time, is_censored, "right")


@_model
def piecewise(h, X, exposure, deaths):
    base = h.sample("base", h.dist.Gamma(1.0, 10.0).expand([deaths.shape[1]]).to_event(1))
    hazard = h.xp.exp(X @ h.normal("b", 1.0, X.shape[1]))[:, None] * base
    with h.mask(mask=exposure > 0):
        h.sample("y", h.dist.Poisson(h.xp.where(exposure > 0, exposure, 1.0) * hazard), obs=deaths)


@_model
def quantile(h, X, y):
    loc, scale = X @ h.normal("b", 5.0, X.shape[1]), _positive(h, "scale")
    _observe(h, h.dist.AsymmetricLaplace(loc, scale / 0.3, 3.0), y)  # the 0.9 quantile


@_model
def mixture(h, y):
    weights, scales = h.sample("weights", h.dist.Dirichlet(h.xp.ones(2))), _positive(h, "s", 1.0, 2)
    free = h.dist.Normal(0.0, 2.0).expand([2]).to_event(1)
    order = h.dist.transforms.OrderedTransform()
    parts = h.dist.Normal(h.sample("m", h.dist.TransformedDistribution(free, order)), scales)
    _observe(h, h.dist.MixtureSameFamily(h.dist.Categorical(weights), parts), y)


@_model
def dose_response(h, dose, y):
    floor, gain, scale = h.normal("floor", 5.0), h.normal("gain", 5.0), _positive(h, "scale", 2.0)
    half = h.sample("half", h.dist.LogNormal(0.0, 1.0))
    hill = h.sample("hill", h.dist.LogNormal(0.0, 0.5))
    _observe(h, h.dist.Normal(floor + gain * dose**hill / (half**hill + dose**hill), scale), y)


@_model
def spline(h, B, y):
    wiggle, level = _positive(h, "wiggle", 1.0, 2), h.normal("level", 10.0, 2)
    w = h.random_walk("w", wiggle[0], B.shape[1])
    v = h.xp.cumsum(h.normal("v", 1.0, B.shape[1]), 0) * wiggle[1]
    _observe(h, h.dist.StudentT(5.0, level[0] + B @ w, h.xp.exp(level[1] + B @ v)), y)


@_model
def multivariate(h, X, Y):
    mean, scales = X @ h.normal("B", 1.0, X.shape[1], 3), _positive(h, "scales", 1.0, 3)
    root = scales[:, None] * h.sample("L", h.dist.LKJCholesky(3, 2.0))
    _observe(h, h.dist.MultivariateNormal(mean, scale_tril=root), Y)


@_model
def imputed(h, age, missing, schooling, y):
    law = h.dist.Normal(h.normal("m"), _positive(h, "spread"))
    age = h.put(age, missing, h.sample("filled", law.expand([len(missing)]).mask(False)))
    h.sample("age", law, obs=age)
    b = h.normal("b", 5.0, 3)
    h.sample(
        "y", h.dist.Normal(b[0] + b[1] * age + b[2] * schooling, _positive(h, "s", 3.0)), obs=y
    )


@_model
def weighted(h, X, weights, y):
    law = h.dist.Bernoulli(logits=X @ h.normal("b", 2.5, X.shape[1]))
    h.factor("y", (weights * law.log_prob(y)).sum())


@_model
def sparse(h, X, y):
    _observe(h, h.dist.Bernoulli(logits=X @ h.normal("b", 1.0, X.shape[1])), y)


@functools.cache
def simulated(name, rows, seed=0):
    """Data for that model, with no two rows alike unless its design is categorical."""
    from scipy import sparse as matrices
    from scipy import special

    rng = np.random.default_rng(seed)

    def design(columns):
        X = rng.standard_normal((rows, columns), np.float32)
        X[:, 0] = 1
        return X

    def linear(X, level=0.0):
        return level + X @ rng.normal(0, 0.6 / X.shape[-1] ** 0.5, X.shape[-1]).astype(X.dtype)

    def noise(*shape):
        return rng.standard_normal((rows, *shape), np.float32)

    def coin(logits):
        return 1.0 * (rng.logistic(size=rows) < logits)

    match name:
        case "monotonic":
            x, grade = noise(), rng.integers(8, size=rows)
            return x, grade, np.exp(8 + x + np.sqrt(grade / 7) + 0.2 * noise())
        case "zero_inflated" | "hurdle":
            X = design(8)
            return X, coin(linear(X, 1.0)) * rng.poisson(np.exp(linear(X, 1.0)))
        case "beta":
            mean = special.expit(linear(X := design(4)))
            return X, np.clip(rng.beta(8 * mean, 8 - 8 * mean), 1e-4, 1 - 1e-4)
        case "cloglog":
            return (X := design(6)), 1.0 * (rng.exponential(size=rows) < np.exp(linear(X, -0.7)))
        case "choice":
            X, is_offered = noise(4, 5), (rng.random((rows, 4)) < 0.85) | (np.arange(4) < 2)
            utility = X @ [1, -0.5, 0.3, 0, 0.2] + rng.gumbel(size=(rows, 4))
            return X, is_offered, np.where(is_offered, utility, -np.inf).argmax(1)
        case "tobit":
            y = np.maximum(linear(X := design(6), 0.5) + 1.5 * noise(), 0)
            return X, y == 0, y
        case "weibull":
            time = np.exp(linear(X := design(3), 2.0)) * rng.weibull(1.3, rows)
            end = rng.uniform(1, 20, rows)
            return X, end < time, np.minimum(time, end)
        case "piecewise":
            X = noise(2)
            time, end = rng.exponential(30 * np.exp(linear(X))), rng.uniform(1, 20, rows)
            return X, *by_interval(np.minimum(time, end), time < end)
        case "quantile":
            return (X := design(7)), linear(X, 6.0) + 0.5 * noise()
        case "mixture":
            return (np.where(coin(0.3), 0.7 + 0.6 * noise(), -1 + 0.4 * noise()),)
        case "dose_response":
            dose = rng.lognormal(0, 1.2, rows)
            return dose, 1 + 3 / (1 + (2 / dose) ** 1.5) + noise()
        case "spline":
            x = rng.uniform(-2, 2, rows)
            return basis(x), np.sin(2 * x) + 0.3 * np.exp(x / 3) * rng.standard_t(5, rows)
        case "multivariate":
            X = design(3)
            return X, X @ rng.normal(0, 0.3, (3, 3)) + noise(3) @ np.triu(np.full((3, 3), 0.6))
        case "imputed":
            age, schooling, missing = noise(), noise(), np.sort(rng.choice(rows, 94, False))
            y = 6 + 0.3 * age + schooling + 1.8 * noise()
            age[missing] = np.nan
            return age, missing, schooling, y
        case "weighted":
            return (X := design(6)), rng.lognormal(-0.1, 0.45, rows), coin(linear(X, 1.0))
        case "sparse":
            X = matrices.hstack([one_hot(rng.integers(n, size=rows)) for n in (104, 16, 12)])
            return X, coin(X @ rng.normal(-0.3, 0.3, X.shape[1]))


def by_interval(time, has_died, width=2.0):
    """Each person's exposure and deaths in each of ten intervals."""
    since = time[:, None] - width * np.arange(10)
    return np.clip(since, 0, width), 1.0 * (since > 0) * (since <= width) * has_died[:, None]


def basis(x, size=20):
    """Cubic B-splines on even knots."""
    from scipy.interpolate import BSpline

    knots = np.pad(np.linspace(x.min(), x.max(), size - 2), 3, "edge")
    return BSpline.design_matrix(x, knots, 3).astype(np.float32).toarray()


def one_hot(codes):
    from scipy.sparse import coo_array

    return coo_array((np.ones(len(codes)), (np.arange(len(codes)), codes)))
