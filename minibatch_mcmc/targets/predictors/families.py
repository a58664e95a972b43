"""Common likelihoods, written by hand. They are quicker to read, and some have tighter bounds.

An entry names the distribution classes that it covers, in either host, and returns their log
density, less constants, with its arguments. An argument is data or a predictor; the formula need
not know which. Entries for one class are tried in order.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from minibatch_mcmc.errors import CannotMinibatch
from minibatch_mcmc.graph.scalars import (
    exp,
    lgamma,
    log1m_exp_neg,
    log1p_square,
    log_ndtr,
    softplus,
    square,
)
from minibatch_mcmc.targets.predictors.reader import RowDensity, SiteReader

_LARGEST_LOGIT = 1e4
Family = Callable[[SiteReader], RowDensity]
FAMILIES: dict[str, list[Family]] = defaultdict(list)


def family(*distributions: str) -> Callable[[Family], Family]:
    def register(entry: Family) -> Family:
        for name in distributions:
            FAMILIES[name].append(entry)
        return entry

    return register


def _log_expit(x: Any) -> Any:
    return -softplus(-x)


def _binary(site: SiteReader, log_chance: Callable[[Any], Any], eta: Any) -> RowDensity:
    """Successes with chance `F(eta)`, for a symmetric distribution function `F`."""
    if not site.has("total_count"):
        return RowDensity(lambda y, eta: log_chance((2 * y - 1) * eta), site.y, eta)

    def binomial(y: Any, trials: Any, eta: Any) -> Any:
        return y * log_chance(eta) + (trials - y) * log_chance(-eta)

    return RowDensity(binomial, site.y, site.data("total_count"), eta)


@family("Bernoulli", "BernoulliLogits", "BernoulliProbs")
@family("Binomial", "BinomialLogits", "BinomialProbs")
def logit(site: SiteReader) -> RowDensity:
    return _binary(site, _log_expit, site.logits())


@family("Bernoulli", "BernoulliProbs", "Binomial", "BinomialProbs")
def probit(site: SiteReader) -> RowDensity:
    return _binary(site, log_ndtr, site.linear("probs", "probit"))


@family("Poisson")
def poisson(site: SiteReader) -> RowDensity:
    return RowDensity(lambda y, eta: y * eta - exp(eta), site.y, site.log_positive("rate"))


@family("Exponential")
def exponential(site: SiteReader) -> RowDensity:
    return RowDensity(lambda y, eta: eta - y * exp(eta), site.y, site.log_positive("rate"))


def _normal(y: Any, loc: Any, log_scale: Any) -> Any:
    return -0.5 * square((y - loc) * exp(-log_scale)) - log_scale


@family("Normal")
def normal(site: SiteReader) -> RowDensity:
    return RowDensity(_normal, site.y, site.linear("loc"), site.log_positive("scale"))


@family("LogNormal")
def log_normal(site: SiteReader) -> RowDensity:
    log_y = np.log(site.y, dtype=np.float64)
    return RowDensity(_normal, log_y, site.linear("loc"), site.log_positive("scale"))


@family("StudentT")
def student_t(site: SiteReader) -> RowDensity:
    def density(y: Any, loc: Any, log_scale: Any, log_df: Any) -> Any:
        half_df, log_width = 0.5 * exp(log_df), log_scale + 0.5 * log_df
        tail = (half_df + 0.5) * log1p_square((y - loc) * exp(-log_width))
        return lgamma(half_df + 0.5) - lgamma(half_df) - log_width - tail

    scale, df = site.log_positive("scale"), site.log_positive("df")
    return RowDensity(density, site.y, site.linear("loc"), scale, df)


@family("Gamma")
def gamma(site: SiteReader) -> RowDensity:
    def density(log_y: Any, log_mean: Any, log_shape: Any) -> Any:
        shape, log_ratio = exp(log_shape), log_y - log_mean
        return shape * (log_shape + log_ratio - exp(log_ratio)) - lgamma(shape)

    log_shape = site.linear("concentration", "log")
    log_mean = log_shape - site.linear("rate", "log")
    return RowDensity(density, np.log(site.y, dtype=np.float64), log_mean, log_shape)


def _negative_binomial(y: Any, logits: Any, log_count: Any) -> Any:
    count = exp(log_count)
    return lgamma(y + count) - lgamma(count) - y * softplus(-logits) - count * softplus(logits)


@family("NegativeBinomial", "NegativeBinomialLogits", "NegativeBinomialProbs")
def negative_binomial(site: SiteReader) -> RowDensity:
    return RowDensity(_negative_binomial, site.y, site.logits(), site.log_positive("total_count"))


@family("GammaPoisson", "NegativeBinomial2")
def gamma_poisson(site: SiteReader) -> RowDensity:
    logits = -site.linear("rate", "log")
    return RowDensity(_negative_binomial, site.y, logits, site.log_positive("concentration"))


@family("Categorical", "CategoricalLogits", "CategoricalProbs")
def softmax(site: SiteReader) -> RowDensity:
    def density(y: Any, *contrasts: Any) -> Any:
        chosen = sum((y == k) * eta for k, eta in enumerate(contrasts, 1))
        # Pairwise, since bounds on a plain sum of exponentials are far looser.
        log_sum = softplus(contrasts[0])
        for eta in contrasts[1:]:
            log_sum = log_sum + softplus(eta - log_sum)
        return chosen - log_sum

    # The data say nothing of a shift common to all classes, so it must stay out of the bound.
    first, *others = site.class_logits()
    if not all((np.abs(eta.offset) < _LARGEST_LOGIT).all() for eta in (first, *others)):
        raise CannotMinibatch(
            "some classes are ruled out, so a difference of logits loses its digits"
        )
    return RowDensity(density, site.y, *(eta - first for eta in others))


@family("OrderedLogistic")
def ordered_logistic(site: SiteReader) -> RowDensity:
    def density(y: Any, above: Any, below: Any, gap: Any) -> Any:
        inner = (y > 0) * (y < top) * log1m_exp_neg(gap)
        return inner - (y < top) * softplus(-above) - (y > 0) * softplus(below)

    cutpoints, eta = site.vector("cutpoints"), site.linear("predictor")
    top = cutpoints.shape[-1]
    upper, lower = (cutpoints.pick(np.clip(k, 0, top - 1)) for k in (site.y, site.y - 1.0))
    # The end classes have no gap; any positive number keeps their unused term finite.
    gap = upper - lower + ((site.y == 0) | (site.y == top))
    return RowDensity(density, site.y, upper - eta, lower - eta, gap)
