"""Posteriors that one climb and one quadratic get wrong, each with its true answer."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special, stats

from testbed import targets


class Landscape(NamedTuple):
    """`regions` turns draws by site into a region's number, and `masses` are the regions' own."""

    model: Callable
    data: tuple
    regions: Callable
    masses: np.ndarray


def _on_a_line(model, data, site, grid, log_density, edges):
    """By quadrature over one latent, with regions between the `edges`."""
    weights = special.softmax(log_density + np.log(np.gradient(grid)))
    masses = np.bincount(np.digitize(grid, edges), weights, len(edges) + 1)
    return Landscape(model, data, lambda draws: np.digitize(site(draws), edges), masses)


def _line(slope, rows, seed=0):
    """Rows whose least-squares slope is exactly this."""
    x, noise = np.random.default_rng(seed).standard_normal((2, rows))
    return x, slope * x + noise - x * (x @ noise) / (x @ x)


def normal_mixture(h, name, weights, centres, scales):
    """A latent with this prior."""
    weights, centres, scales = (h.array(np.array(x, float)) for x in (weights, centres, scales))
    prior = h.dist.MixtureSameFamily(h.dist.Categorical(weights), h.dist.Normal(centres, scales))
    return h.sample(name, prior)


def spike_and_slab(h, slope=0.1, rows=20_000, spike=0.0):
    x, y = _line(slope, rows)

    def model(x, y):
        b = normal_mixture(h, "b", [0.5, 0.5], [spike, 0], [1e-4, 1])
        h.sample("y", h.dist.Normal(b * x, 1.0).to_event(1), obs=y)

    grid = spike + 1e-4 * np.sinh(np.linspace(-11, 11, 200_001))
    logs = np.logaddexp(stats.norm.logpdf(grid, spike, 1e-4), stats.norm.logpdf(grid))
    logs -= (x @ x) * (grid - slope) ** 2 / 2
    edges = np.sort([spike - 5e-4, spike + 5e-4, slope + (x @ x) ** -0.5])
    return _on_a_line(model, (x, y), lambda draws: draws["b"], grid, logs, edges)


def two_clusters(h, rows=(2000, 3000), alike=False):
    """`alike` makes the clusters mirror images, so that both modes have mass."""
    noise = 0.1 * np.random.default_rng(0).standard_normal(sum(rows))
    y = np.repeat([-0.5, 1.5], rows) + (
        np.r_[noise[: rows[0]], -noise[: rows[0]]] if alike else noise
    )

    def model(y):
        mu = h.normal("mu", 2.0)
        h.sample("y", h.dist.StudentT(2.0, mu, 0.1).expand([len(y)]).to_event(1), obs=y)

    grid = np.r_[np.linspace(-0.6, -0.4, 800), np.linspace(1.4, 1.6, 800)]
    logs = stats.t.logpdf(y[:, None], 2, grid, 0.1).sum(0) + stats.norm.logpdf(grid, 0, 2)
    return _on_a_line(model, (y,), lambda draws: draws["mu"], grid, logs, [0.5, 1.495])


def sinusoid(h, span=10.0, frequency=7.0):
    rng = np.random.default_rng(0)
    t = rng.uniform(0, span, 3000)
    y = np.sin(frequency * t) + rng.standard_normal(len(t))

    def model(t, y):
        w = h.sample("w", h.dist.Uniform(0.0, 10.0))
        h.sample("y", h.dist.Normal(h.xp.sin(w * t), 1.0).to_event(1), obs=y)

    grid = frequency + np.linspace(-0.5, 0.5, 1001) / span
    logs = -((y[:, None] - np.sin(grid * t[:, None])) ** 2).sum(0) / 2
    return _on_a_line(model, (t, y), lambda draws: draws["w"], grid, logs, grid[[0, 500, -1]])


def curve_by_group(h, curve):
    """Five groups' amplitudes multiply a curve whose place is unknown, as a scale would its effects."""
    rng, group = np.random.default_rng(0), np.arange(3000) % 5
    t = rng.uniform(0, 10, len(group))
    y = np.linspace(0.5, 1.5, 5)[group] * curve(np, 7.0, t) + rng.standard_normal(len(t))

    def model(t, group, y):
        shape = curve(h.xp, h.sample("w", h.dist.Uniform(0.0, 10.0)), t)
        h.sample("y", h.dist.Normal(h.normal("amplitude", 1.0, 5)[group] * shape, 1.0), obs=y)

    grid = np.linspace(6.8, 7.2, 801)
    shapes = curve(np, grid, t[:, None]).reshape(-1, 5, len(grid))
    precisions = 1 + (shapes**2).sum(0)
    logs = (shapes * y.reshape(-1, 5, 1)).sum(0) ** 2 / precisions - np.log(precisions)
    data, edges = (t, group, y), [6.8, 7.0, 7.2]
    return _on_a_line(model, data, lambda draws: draws["w"], grid, logs.sum(0) / 2, edges)


def wave_in_a_prior(h):
    """A bounded latent sets the centres of twelve effects, and not their spread."""
    rng = np.random.default_rng(0)
    t = rng.uniform(0, 4, 12)
    y = np.sin(7 * t) + rng.normal(0, 0.14, len(t))

    def model(t, y):
        centres = h.xp.sin(h.sample("w", h.dist.Uniform(0.0, 10.0)) * t)
        effects = h.sample("effects", h.dist.Normal(centres, 0.1).to_event(1))
        h.sample("y", h.dist.Normal(effects, 0.1).to_event(1), obs=y)

    grid = np.linspace(0, 10, 10_001)
    logs = -((y[:, None] - np.sin(grid * t[:, None])) ** 2).sum(0) / 0.04
    return _on_a_line(model, (t, y), lambda draws: draws["w"], grid, logs, [6.8, 7.0, 7.2])


def wave_in_a_spread(h, place):
    """A bounded latent says which of forty groups vary most, through their prior or as a factor."""
    rng, group = np.random.default_rng(0), np.arange(400) % 40
    t = rng.uniform(0, 3, 40)
    y = rng.normal(0, np.exp(1.5 * np.sin(7 * t)))[group] + rng.standard_normal(len(group))

    def model(t, group, y):
        spreads = h.xp.exp(1.5 * h.xp.sin(h.sample("w", h.dist.Uniform(0.0, 10.0)) * t))
        if place == "prior":
            effects = h.sample("effects", h.dist.Normal(0.0, spreads).to_event(1))
        else:
            effects = spreads * h.normal("z", 1.0, len(t))
        h.sample("y", h.dist.Normal(effects[group], 1.0), obs=y)

    grid = np.linspace(0, 10, 10_001)
    deviations = np.sqrt(np.exp(3 * np.sin(grid * t[:, None])) + 0.1)
    logs = stats.norm.logpdf(np.bincount(group, y)[:, None] / 10, 0, deviations).sum(0)
    return _on_a_line(model, (t, group, y), lambda draws: draws["w"], grid, logs, [6.5, 7.0, 7.5])


def wave_in_a_rate(h):
    """The same for the rates of twelve gamma effects, each of which is the mean of some counts."""
    rng, group = np.random.default_rng(0), np.arange(240) % 12
    t = rng.uniform(0, 4, 12)
    y = 1.0 * rng.poisson(rng.gamma(20, np.exp(-np.sin(7 * t)))[group])

    def model(t, group, y):
        rates = h.xp.exp(h.xp.sin(h.sample("w", h.dist.Uniform(0.0, 10.0)) * t))
        means = h.sample("means", h.dist.Gamma(20.0, rates).to_event(1))
        h.sample("y", h.dist.Poisson(means[group]), obs=y)

    grid = np.linspace(0, 10, 10_001)
    rates = np.exp(np.sin(grid * t[:, None]))
    logs = 20 * np.log(rates) - (20 + np.bincount(group, y)[:, None]) * np.log(rates + 20)
    data, edges = (t, group, y), [6.8, 7.0, 7.2]
    return _on_a_line(model, data, lambda draws: draws["w"], grid, logs.sum(0), edges)


def _group_means(effects, rows, seed=0):
    """Rows with unit noise, whose groups have exactly these means."""
    group = np.arange(len(effects) * rows) % len(effects)
    noise = np.random.default_rng(seed).standard_normal(len(group))
    return group, (effects - np.bincount(group, noise) / rows)[group] + noise


def change_of_spread(h, groups=36, is_centred=True):
    """Groups are quiet, loud, then quiet. One change fits either end, with the two scales exchanged."""
    half = np.random.default_rng(6).normal(0, 0.17, groups // 2)
    half[groups // 3 :] = np.linspace(0.7, 1.4, groups // 6) * np.sign(half[groups // 3 :])
    group, y = _group_means(np.r_[half, -half[::-1]], 50)

    def model(t, group, y):
        before, after = (h.sample(x, h.dist.Normal(-1.0, 1.0)) for x in ("before", "after"))
        passed = 1 + h.xp.tanh(t - h.sample("change", h.dist.Uniform(-1.0, 1.0)) * groups / 2)
        spreads = h.xp.exp(before + (after - before) * passed / 2)
        if is_centred:
            effects = h.sample("effects", h.dist.Normal(0.0, spreads).to_event(1))
        else:
            effects = spreads * h.normal("z", 1.0, groups)
        h.sample("y", h.dist.Normal(effects[group], 1.0), obs=y)

    data = np.arange(groups) - (groups - 1) / 2, group, y
    return Landscape(model, data, lambda draws: 1 * (draws["change"] > 0), np.full(2, 0.5))


def scale_with_a_prior(h, prior, log_prior, scale, spread, edges):
    """Twelve effects with a common factor, whose prior gives it two modes."""
    means = spread * stats.norm.ppf(np.arange(1, 13) / 13)

    def model(group, y):
        effects = scale(h.xp, prior()) * h.normal("z", 1.0, len(means))
        h.sample("y", h.dist.Normal(effects[group], 1.0), obs=y)

    grid = np.linspace(-8, 5, 10_001)
    logs = stats.norm.logpdf(means[:, None], 0, np.hypot(scale(np, grid), 0.1)).sum(0)
    data = _group_means(means, 100)
    return _on_a_line(model, data, lambda draws: draws["s"], grid, logs + log_prior(grid), edges)


def signed_scale(h):
    prior = functools.partial(h.sample, "s", h.dist.Normal(0.5, 1.0))
    return scale_with_a_prior(h, prior, stats.norm(0.5).logpdf, lambda _, s: s, 0.8, [0, 0.8])


def small_or_large_scale(h):
    def log_prior(s):
        return np.logaddexp(stats.norm.logpdf(s, -4, 0.2), stats.norm.logpdf(s, -1.2, 0.2))

    prior = functools.partial(normal_mixture, h, "s", [0.5, 0.5], [-4, -1.2], [0.2, 0.2])
    return scale_with_a_prior(h, prior, log_prior, lambda xp, s: xp.exp(s), 0.19, [-4, -2.6])


def two_peaks_with_groups(h):
    """Two places fit a peak equally well, and the plateau between them is no tail."""
    group, y = _group_means(np.random.default_rng(5).normal(0, 0.15, 12), 50)
    x = np.random.default_rng(1).uniform(0, 5, len(group))
    y += 1.5 * np.exp(-8 * (x - 2.5) ** 2)

    def model(x, group, y):
        effects = h.sample("scale", h.dist.HalfCauchy(1.0)) * h.normal("z", 1.0, 12)
        peak = h.xp.exp(-8 * (x - h.normal("place", 3.0)) ** 2)
        h.sample("y", h.dist.Normal(effects[group] + peak, 1.0), obs=y)

    data = np.r_[x, -x], np.tile(group, 2), np.tile(y, 2)
    return Landscape(model, data, lambda draws: 1 * (draws["place"] > 0), np.full(2, 0.5))


def centred(h, groups, spread, scale=lambda h, v: h.xp.exp(v / 2)):
    """A scale that is made from an unconstrained latent. The joint mode is deep in the funnel's neck."""
    y = np.random.default_rng(8).normal(0, spread, groups)

    def model(y):
        prior = h.dist.Normal(0.0, scale(h, h.normal("v", 3.0)))
        effects = h.sample("effects", prior.expand([groups]).to_event(1))
        h.sample("y", h.dist.Normal(effects, 1.0).to_event(1), obs=y)

    grid = np.linspace(-15, 15, 3001)
    variances = 1 + h.numpy(scale(h, h.array(grid))).astype(float) ** 2
    logs = -(grid**2 / 9 + groups * np.log(variances) + y @ y / variances) / 2
    edges = np.interp([0.15, 0.5, 0.85], special.softmax(logs).cumsum(), grid)
    return _on_a_line(model, (y,), lambda draws: draws["v"], grid, logs, edges)


def squared(h, slope=1.0, rows=20_000, others=0):
    """`others` more coefficients, which are not squared."""
    x, y = _line(slope, rows)
    X = np.random.default_rng(1).standard_normal((rows, others))

    def model(x, X, y):
        mean = h.normal("a") ** 2 * x + (X @ h.normal("b", 1.0, others) if others else 0)
        h.sample("y", h.dist.Normal(mean, 1.0).to_event(1), obs=y)

    return Landscape(
        model, (x, X if others else None, y), lambda draws: 1 * (draws["a"] > 0), np.full(2, 0.5)
    )


def squared_with_groups(h, groups):
    """The same beside a non-centred hierarchy, which no Gaussian fits."""
    rng, group = np.random.default_rng(0), np.arange(1000) % groups
    x = rng.standard_normal(len(group))
    y = x + rng.normal(0, 0.2, groups)[group] + rng.standard_normal(len(group))

    def model(x, group, y):
        effects = h.sample("scale", h.dist.HalfNormal(1.0)) * h.normal("z", 1.0, groups)
        h.sample("y", h.dist.Normal(h.normal("a") ** 2 * x + effects[group], 1.0), obs=y)

    return Landscape(model, (x, group, y), lambda draws: 1 * (draws["a"] > 0), np.full(2, 0.5))


def separated(h, rows=20_000, rare=5, as_baseline=False):
    """A rare category whose rows all have y = 1, under Cauchy priors."""
    is_rare = np.arange(rows) < rare
    y = 1.0 * (is_rare | (np.arange(rows) % 2 == 0))
    X = np.column_stack([np.ones(rows), is_rare != as_baseline])

    def model(X, y):
        beta = h.sample("beta", h.dist.Cauchy(0.0, 2.5).expand([2]).to_event(1))
        h.sample("y", h.dist.Bernoulli(logits=X @ beta).to_event(1 * as_baseline), obs=y)

    # The common rows pin their own logit at 0, which leaves the rare one a density on a line.
    grid = np.sinh(np.linspace(-5, 16, 20_001))
    logs = (1 + as_baseline) * stats.cauchy.logpdf(grid, 0, 2.5) - rare * np.logaddexp(0, -grid)
    logit = (lambda draws: draws["beta"][..., 0]) if as_baseline else lambda x: x["beta"].sum(-1)
    return _on_a_line(model, (X, y), logit, grid, logs, [4, 15, 100])


def walled(h, rows=5000, rare=(15,), counts=True):
    """Rare groups whose outcomes are all 0, under normal priors so wide that each has a plateau."""
    rng = np.random.default_rng(0)
    group = np.repeat(np.arange(len(rare) + 1), [*rare, rows - sum(rare)])
    y = (group == len(rare)) * (rng.poisson(2.0, rows) if counts else rng.integers(2, size=rows))

    def model(group, y):
        effect = h.normal("b", 100.0, len(rare) + 1)[group]
        outcome = h.dist.Poisson(h.xp.exp(effect)) if counts else h.dist.Bernoulli(logits=effect)
        h.sample("y", outcome, obs=y)

    grid = np.linspace(-600, 10, 20_001)
    logs = -(grid**2) / 2e4 - rare[0] * (np.exp(grid) if counts else np.logaddexp(0, grid))
    data = group, 1.0 * y
    return _on_a_line(model, data, lambda draws: draws["b"][..., 0], grid, logs, [-150, -88, -15])


def two_modes(h):
    def model():
        normal_mixture(h, "x", [0.7, 0.3], [-1.5, 1.5], [0.2, 0.2])

    return Landscape(model, (), lambda draws: 1 * (draws["x"] > 0), np.array([0.7, 0.3]))


def four_modes(h):
    def model():
        x = h.sample("x", h.flat(2))
        h.factor("energy", -((abs(x) - 2) ** 2).sum() / (2 * 0.3**2))

    return Landscape(model, (), lambda draws: (draws["x"] > 0) @ [1, 2], np.full(4, 0.25))


def gaussian_grid(h):
    rng = np.random.default_rng(0)
    masses, variances = rng.uniform(1, 4, 25), rng.uniform(0.02, 0.04, 25)
    model = targets.with_noise(h, targets.gaussian_grid(h, masses, variances), 2)

    def nearest(draws):
        return np.linalg.norm(draws["x"][..., None, :] - targets.CENTRES, axis=-1).argmin(-1)

    return Landscape(model, (targets.noise_rows(2),), nearest, masses / masses.sum())


def switched_labels(h, labels=3, rows=1500):
    rng = np.random.default_rng(0)
    y = 3.0 * rng.integers(labels, size=rows) + 0.5 * rng.standard_normal(rows)

    def model(y):
        weights = h.sample("weights", h.dist.Dirichlet(h.xp.ones(labels)))
        parts = h.dist.Normal(
            h.normal("centres", 10.0, labels), h.sample("s", h.dist.HalfNormal(2.0))
        )
        mixture = h.dist.MixtureSameFamily(h.dist.Categorical(weights), parts)
        h.sample("y", mixture.expand([rows]).to_event(1), obs=y)

    def lowest_two(draws):
        first, second = np.moveaxis(np.argsort(draws["centres"], -1)[..., :2], -1, 0)
        return first * (labels - 1) + second - (second > first)

    pairs = labels * (labels - 1)
    return Landscape(model, (y,), lowest_two, np.full(pairs, 1 / pairs))


def monotonic(h, rows=20_000):
    """A Dirichlet in the predictor. Newton's steps from the origin run to the simplex's edge."""
    rng, steps = np.random.default_rng(0), np.array([0.43, 0.13, 0.135, 0.04, 0.144, 0.044, 0.077])
    x, level = rng.normal(-0.4, 0.6, rows), rng.integers(8, size=rows)
    y = 7.8 + 1.8 * x + 1.1 * np.r_[0, steps.cumsum()][level] + rng.normal(0, 0.19, rows)

    def model(x, level, y):
        b, delta = h.normal("b", 10.0, 3), h.sample("delta", h.dist.Dirichlet(h.xp.ones(7)))
        effects = h.xp.concatenate([h.xp.zeros(1), h.xp.cumsum(delta, 0)])
        mean = b[0] + b[1] * x + b[2] * effects[level]
        h.sample("y", h.dist.Normal(mean, h.sample("s", h.dist.HalfNormal(1.0))), obs=y)

    def is_off(draws):
        return 1 * (np.abs(draws["delta"] - steps).max(-1) > 0.04)

    return Landscape(model, (x, level, y), is_off, np.array([1.0, 0.0]))


LANDSCAPES = {
    "monotonic": monotonic,
    "slab": spike_and_slab,
    "spike and slab": lambda h: spike_and_slab(h, slope=0.022),
    "spike within slab": lambda h: spike_and_slab(h, slope=0.0, rows=200),
    "spike away from zero": lambda h: spike_and_slab(h, slope=0.52, spike=0.5),
    "unequal clusters": two_clusters,
    "equal clusters": lambda h: two_clusters(h, (2500, 2500), alike=True),
    "sinusoid": sinusoid,
    "long sinusoid": lambda h: sinusoid(h, 100.0, 2.3),
    "squared": squared,
    "squared, weak": lambda h: squared(h, 0.015, 200_000),
    "squared among 30": lambda h: squared(h, others=29),
    "squared, 8 groups": lambda h: squared_with_groups(h, 8),
    "squared, 40 groups": lambda h: squared_with_groups(h, 40),
    "separated": separated,
    "separated baseline": lambda h: separated(h, as_baseline=True),
    "separated, few rows": lambda h: separated(h, rows=1500),
    "walled": walled,
    "three walls": lambda h: walled(h, rare=(4, 6, 8), counts=False),
    "two modes": two_modes,
    "four modes": four_modes,
    "25 Gaussians": gaussian_grid,
    "switched labels": switched_labels,
    "sinusoid by group": lambda h: curve_by_group(h, lambda xp, w, t: xp.sin(w * t)),
    "peak by group": lambda h: curve_by_group(h, lambda _, w, t: 3 / (1 + 99 * (t - w) * (t - w))),
    "wave in a prior": wave_in_a_prior,
    "wave in a rate": wave_in_a_rate,
    "wave in a spread": lambda h: wave_in_a_spread(h, "prior"),
    "wave in a factor": lambda h: wave_in_a_spread(h, "factor"),
    "change of spread": change_of_spread,
    "signed scale": signed_scale,
    "small or large scale": small_or_large_scale,
    "two peaks with groups": two_peaks_with_groups,
    "log variance": lambda h: centred(h, 12, 1.6),
    "softplus scale, 100 groups": lambda h: centred(h, 100, 2.2, lambda h, v: h.softplus(v)),
}
