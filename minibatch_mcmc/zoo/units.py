"""Centres and scales that make the priors fit data in any units."""

from typing import Any, NamedTuple

import numpy as np

from minibatch_mcmc.arrays import Array, HostArray
from minibatch_mcmc.numerics.chunks import parts
from minibatch_mcmc.zoo.primitives import Primitives

Standardise = bool | tuple[Any, Any]  # a pair stands in for the training data
_MOST_ROWS, _MOST_NUMBERS = 4096, 2**18
_WIDEST_RANGE = 10  # in standard units
_GOLDEN = (5**0.5 - 1) / 2
_FEWEST_ROWS = 64  # however wide they are, or a spread would be mostly noise
_ROUNDING = 1e-6  # a smaller spread, relative to the mean, is float32's own


class Units(NamedTuple):
    centre: HostArray = 0.0
    scale: HostArray = 1.0

    def standard(self, values: HostArray) -> HostArray:
        return values if isinstance(self.scale, float) else (values - self.centre) / self.scale


def check_standardise(value: Any) -> None:
    if not (isinstance(value, bool) or (isinstance(value, tuple) and len(value) == 2)):
        raise ValueError("`standardise` must be True, False, or a pair (X, y) to take units from.")


def some_rows(values: Array) -> Array:
    """Spread over all, finite, and few enough to summarise at every call of a model."""
    most = min(max(_MOST_NUMBERS // max(values[:1].size, 1), _FEWEST_ROWS), _MOST_ROWS)
    if len(values) > most:  # an irrational step cannot keep time with a pattern in the rows
        values = values[np.sort((np.arange(most) * _GOLDEN % 1 * len(values)).astype(int))]
    return finite(values)


def finite(values: Array) -> Array:
    """One NaN would spread to all rows, and the kernel's error could not name the bad one."""
    return np.nan_to_num(values.astype(float), nan=0.0, posinf=0.0, neginf=0.0)


def extremes(values: Array) -> Array:
    """Each column's least and greatest value in all rows, of which a sample may miss the far ones."""
    ends = [(np.fmin.reduce(x), np.fmax.reduce(x)) for x in parts(values, "Measuring the data")]
    return finite(np.stack([np.fmin.reduce(ends)[0], np.fmax.reduce(ends)[1]]))


def units_of(host: Primitives, name: str, values: HostArray) -> Units:
    """Each column of a table has its own. An image's pixels share theirs."""
    shape = tuple(values.shape[1:]) if values.ndim <= 2 else ()
    both = host.remembered(name, _centre_and_scale, (2, *shape), values)
    return Units(both[0], both[1])


def _centre_and_scale(values: Array) -> Array:
    """The range bounds the scale from below, or a rare category would become a huge number."""
    sample = some_rows(values) if values.ndim <= 2 else some_rows(values).ravel()
    width = np.ptp(sample, axis=0)
    if values.ndim <= 2 and len(sample) < len(values):
        # A long tail's range grows with the rows, so the whole range counts only if it is far wider.
        whole = np.ptp(extremes(values), axis=0)
        width = np.where(whole > _WIDEST_RANGE * width, whole, width)
    scale = np.maximum(sample.std(0), width / _WIDEST_RANGE)
    is_constant = scale <= _ROUNDING * np.abs(sample.mean(0))
    return np.stack([sample.mean(0), np.where(is_constant, 1.0, scale)])


def span(points: Array) -> Array:
    """The middle of each column's range, and half its width."""
    low, high = extremes(points)
    return np.stack([(low + high) / 2, np.where(high > low, (high - low) / 2, 1.0)])
