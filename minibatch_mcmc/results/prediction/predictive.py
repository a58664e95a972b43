"""The posterior predictive distribution of each new row: a mixture with one part for each draw."""

import math
import numbers
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from minibatch_mcmc.arrays import Array, HostArray
from minibatch_mcmc.model.arguments import Call
from minibatch_mcmc.model.bound import Outcome
from minibatch_mcmc.results.fit import Fit
from minibatch_mcmc.results.host import Host
from minibatch_mcmc.results.prediction import scores
from minibatch_mcmc.results.prediction.blocks import Blocks, unsummarised

_SAMPLES = 2000  # of each row, for its quantiles
_CLASSIFIERS = ("Bernoulli", "Categorical", "OrderedLogistic")
_COUNTS = ("Binomial", "Geometric", "Multinomial", "Poisson")  # or part of the name
_LARGEST_RATE = 1e18  # NumPy refuses to draw counts near 2**63
_COVERAGE = 0.9  # of the intervals that `scores` judges


class Prediction:
    """NumPy arrays with one entry for each row. For class labels, `mean` is `probabilities`."""

    def __init__(self, fit: Fit, call: Call, site: str | None) -> None:
        self._family, self._xp = fit.model.observed(site).distribution, fit.model.runtime.xp
        self.is_classification = self._family.startswith(_CLASSIFIERS)
        self._blocks = Blocks(fit, call, site, self._conditional)
        self.y = self._blocks.y  # the observed values, if they were among the arguments
        self.mean, model_variance, noise_variance = self._moments()
        self.model_std, self.noise_std = np.sqrt(model_variance), np.sqrt(noise_variance)
        self.std = np.sqrt(model_variance + noise_variance)

    @property
    def probabilities(self) -> Array:
        """Of each class, along the last axis."""
        if not self.is_classification:
            raise ValueError(f"The site is {self._family}, so it has no class probabilities.")
        is_binary = self._family.startswith("Bernoulli")
        return np.stack([1 - self.mean, self.mean], -1) if is_binary else self.mean

    def interval(self, mass: float = 0.9) -> tuple[Array, Array]:
        """The lower and upper ends of each row's central interval for a new observation."""
        if not (isinstance(mass, numbers.Real) and 0 < mass <= 1):
            raise ValueError(f"`mass` must be above 0 and at most 1, as in 0.9, not {mass!r}.")
        lower, upper = self.quantiles([(1 - mass) / 2, (1 + mass) / 2])
        return lower, upper

    def quantiles(self, levels: Sequence[float]) -> Array:
        """As (levels, rows), from at least 2,000 simulated values of each row."""
        given = np.asarray(levels)
        if (
            given.dtype.kind not in "iuf"
            or given.ndim > 1
            or not np.all((given >= 0) & (given <= 1))
        ):
            raise ValueError(
                f"`levels` must list numbers from 0 to 1, as in [0.05, 0.95], not {levels!r}."
            )
        blocks, repeats = self._blocks, -(-_SAMPLES // self._blocks.draws)
        is_normal, is_poisson = self._family == "Normal", self._family == "Poisson"
        rng = np.random.default_rng(0)
        # A normal's own quantiles stand in for random noise, which makes a band smooth.
        count = blocks.draws * repeats
        noise = special.ndtri((rng.permutation(count) + 0.5) / count)
        noise = noise.astype(np.float32).reshape(blocks.draws, repeats)

        def simulated(outcome: Outcome, _: HostArray) -> tuple[HostArray, ...]:
            if is_normal:
                return outcome.distribution.mean, outcome.distribution.variance**0.5
            # NumPy draws counts many times faster than JAX.
            return (outcome.distribution.mean if is_poisson else outcome.sample(repeats),)

        parts = []
        for chunk in blocks.each(simulated, unsummarised, repeats=repeats):
            values = [np.concatenate(x) for x in zip(*(part for _, part in chunk), strict=True)]
            if is_normal:
                shaped = noise.reshape(noise.shape + (1,) * (values[0].ndim - 1))
                values = [values[0][:, None] + values[1][:, None] * shaped]
            if is_poisson:
                values = [
                    rng.poisson(np.fmin(values[0][:, None].repeat(repeats, 1), _LARGEST_RATE)) * 1.0
                ]
            by_row = np.moveaxis(values[0].reshape(count, *values[0].shape[2:]), 0, -1).copy()
            by_row.sort()
            parts.append(
                by_row[..., np.minimum((given.ravel() * float(count)).astype(int), count - 1)]
            )
        by_level = np.moveaxis(blocks.joined(parts), -1, 0)
        return by_level if given.ndim else by_level[0]

    def log_prob(self, y: Any) -> Array:
        """The log of each row's predictive density, or probability, at `y`."""
        blocks, xp, y = self._blocks, self._xp, self._checked(y)

        def density(outcome: Outcome, y: HostArray) -> tuple[HostArray]:
            return (outcome.distribution.log_prob(y),)

        def log_sum(logs: HostArray) -> tuple[HostArray]:
            peak = xp.clip(xp.max(logs, axis=0), -1e30, None)
            return (peak + xp.log(len(logs) * _mean(xp, xp.exp(logs - peak))),)

        parts = []
        for chunk in blocks.each(density, log_sum, y):
            total: Any = -np.inf
            for _, (logs,) in chunk:
                total = np.logaddexp(total, logs, dtype=float)
            parts.append(total - math.log(blocks.draws))
        return blocks.joined(parts)

    def scores(self, y: Any) -> dict[str, float]:
        """The mean `log_likelihood`; `accuracy` and `calibration_error`, or `rmse` and `coverage`."""
        y = self._checked(y)
        result = {"log_likelihood": float(self.log_prob(y).mean())}
        if self.is_classification:
            return result | scores.of_classes(self.probabilities, y)
        return result | scores.of_numbers(self.mean, self.interval(_COVERAGE), y)

    def calibration(self, y: Any) -> tuple[Array, Array]:
        """Stated and observed frequencies: of right labels, or of values inside intervals."""
        y = self._checked(y)
        if self.is_classification:
            return scores.reliability(self.probabilities, y)[:2]
        masses = np.append(np.arange(1, 10) / 10, 0.95)
        ends = self.quantiles([*(1 - masses) / 2, *(1 + masses) / 2]).reshape(2, -1, *y.shape)
        return masses, np.array([scores.coverage(pair, y) for pair in ends.swapaxes(0, 1)])

    @cached_property
    def by_draw(self) -> Array:
        """Each draw's own `mean`, as (draws, rows). Its memory grows with both."""
        chunks = self._blocks.each(lambda *given: self._conditional(*given)[:1], unsummarised)
        parts = [np.concatenate([x for _, (x,) in chunk]).swapaxes(0, 1) for chunk in chunks]
        return self._blocks.joined(parts).swapaxes(0, 1)

    def _conditional(self, outcome: Outcome, _: HostArray) -> tuple[HostArray, ...]:
        """Given one draw: the mean, and the variances that are noise and are not."""
        distribution = outcome.distribution
        if self.is_classification:
            while hasattr(distribution, "base_dist"):
                distribution = distribution.base_dist
            mean = distribution.probs
            extra = () if self._family.startswith("Bernoulli") else tuple(mean.shape[-1:])
            mean = self._xp.broadcast_to(mean, (*outcome.distribution.shape(), *extra))
            return mean, mean * (1 - mean), outcome.model_variance
        return distribution.mean, distribution.variance, outcome.model_variance

    def _moments(self) -> tuple[Array, Array, Array]:
        blocks, xp = self._blocks, self._xp

        def summary(means: HostArray, total: HostArray, model: HostArray) -> tuple[HostArray, ...]:
            mean, model = _mean(xp, means), _mean(xp, model)
            spread = _mean(xp, (means - mean) ** 2)
            return mean, spread + model, xp.broadcast_to(_mean(xp, total) - model, mean.shape)

        parts = []
        for chunk in blocks.each(self._conditional, summary):
            seen, mean, model, noise = 0, *np.zeros((3, 1))
            for count, (new_mean, new_model, new_noise) in chunk:
                seen += count
                share, gap = count / seen, new_mean - mean
                mean = mean + share * gap
                model = (1 - share) * (model + share * gap**2) + share * new_model
                noise = (1 - share) * noise + share * new_noise if seen > count else new_noise
            parts.append((mean, model, np.maximum(noise, 0, dtype=float)))
        mean, model, noise = (blocks.joined(list(part)) for part in zip(*parts, strict=True))
        return mean, model, noise

    def _checked(self, y: Any) -> Array:
        y = self._blocks.observations(y)
        has_labels = self.is_classification and not self._family.startswith("Bernoulli")
        shape = self.mean.shape[:-1] if has_labels else self.mean.shape
        if y.shape != shape:
            raise ValueError(f"`y` has shape {y.shape}, but the prediction is for shape {shape}.")
        classes = np.arange(self.probabilities.shape[-1]) if self.is_classification else None
        is_valid = np.isfinite(y) if classes is None else np.isin(y, classes)
        if any(name in self._family for name in _COUNTS):
            is_valid &= (y >= 0) & (y == np.floor(y))
        if not is_valid.all():
            row = np.argwhere(~is_valid)[0]
            raise ValueError(f"`y` has the impossible value {y[tuple(row)]} at row {row[0]}.")
        return y.astype(int if has_labels else float)


def _mean(xp: Any, values: HostArray) -> HostArray:
    """Over the first axis. As a product it is several times faster than XLA's reduction."""
    flat = xp.reshape(values, (len(values), -1))
    return xp.reshape(xp.ones_like(flat[:, 0]) @ flat, values.shape[1:]) / len(values)


def predict(
    host: Host, fit: Any, /, *args: Any, site: str | None = None, **kwargs: Any
) -> Prediction:
    """The posterior predictive distribution of an observed site, for new rows.

    It is p(y | x) = mean over the draws θ of p(y | x, θ). Rows and draws are taken in blocks, so memory
    does not grow with their product. The result has each row's `mean` and `std`, the parts
    `model_std` and `noise_std`, and `interval`, `quantiles`, `log_prob` and `scores`.

    Args:
        fit: The host's `MCMC` after a run with any kernel, or the result of a baseline.
        args: The model's arguments for the new rows. The observations may be left out.
        site: Which observed site, if the model has several.
        kwargs: The model's keyword arguments for the new rows.

    Example:
        $fitted
        >>> prediction = $package.predict(mcmc, data[0][:5])
        >>> prediction.mean.shape, round(float(prediction.noise_std[0]), 1)
        ((5,), 1.0)
    """
    return Prediction(host.read_fit(fit), (args, kwargs), site)
