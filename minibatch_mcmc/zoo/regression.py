"""What the networks and the Gaussian processes share: units, hyperparameters and likelihoods."""

import math
import numbers
from typing import Any, ClassVar

import numpy as np

from minibatch_mcmc.arrays import Array, HostArray, Shape
from minibatch_mcmc.kernels.options import check_choice, check_count, check_number
from minibatch_mcmc.model.bound import MODEL_VARIANCE
from minibatch_mcmc.results.prediction.frames import is_frame
from minibatch_mcmc.zoo.primitives import OnHost
from minibatch_mcmc.zoo.units import Standardise, Units, check_standardise, units_of

_REAL_VALUED = ("normal", "heteroscedastic")
_LEAST_NOISE = 1e-3
# The mean and spread of the log noise's prior: from 1% of the targets' spread to over all of it.
_LOG_NOISE = -1.5, 1.5


class Regression(OnHost):
    """A model of `y` given `X`, called as `model(X, y=None)`. Its observed site is `y`."""

    likelihoods: ClassVar[tuple[str, ...]] = (*_REAL_VALUED, "bernoulli", "categorical", "poisson")

    def __init__(
        self, likelihood: str, noise: Any, standardise: Standardise, classes: int | None = None
    ) -> None:
        check_choice("likelihood", likelihood, self.likelihoods)
        check_count("classes", classes)
        check_hyperparameter("noise", noise)
        check_standardise(standardise)
        if classes and likelihood != "categorical":
            raise ValueError('`classes` needs `likelihood="categorical"`.')
        self.likelihood, self.noise, self.classes = likelihood, noise, classes
        self.standardise = standardise

    def _data(self, X: Any, y: Any) -> tuple[HostArray, HostArray]:
        """As the host's arrays. A vector `X` is one column."""
        host = self.host
        reference: Any = self.standardise[0] if isinstance(self.standardise, tuple) else None
        if is_frame(X) and is_frame(reference) and list(X.columns) != list(reference.columns):
            raise ValueError(
                f"`X` has the columns {list(X.columns)}, but the data in `standardise` have "
                f"{list(reference.columns)}."
            )
        X = host.array(X, like=X)
        X = X[:, None] if X.ndim == 1 else X
        if y is None:
            return X, None
        y = host.labels(y) if self.likelihood == "categorical" else host.array(y, like=X)
        if tuple(y.shape) != (len(X),):
            raise ValueError(
                f"`y` must have one value for each of the {len(X):,} rows of `X`, but its shape "
                f"is {tuple(y.shape)}."
            )
        return X, y

    def _reference(self, X: HostArray, y: HostArray) -> tuple[HostArray, HostArray]:
        if not isinstance(self.standardise, tuple):
            return X, y
        return self._data(*(self.host.array(x, like=X) for x in self.standardise))

    def _input_units(self, X: HostArray) -> Units:
        if not self.standardise:
            return Units()
        units = units_of(self.host, "X_units", self._reference(X, None)[0])
        if X.ndim == 2 and units.scale.shape[-1:] != X.shape[1:]:
            raise ValueError(
                f"`X` has {X.shape[1]} columns, but the model was fitted to "
                f"{units.scale.shape[-1]}."
            )
        return units

    def _target_units(self, X: HostArray, y: HostArray) -> Units:
        if not self.standardise or self.likelihood not in _REAL_VALUED:
            return Units()
        y = self._reference(X, y)[1]
        return units_of(self.host, "y_units", self.host.array([-1, 1], X) if y is None else y)

    def _outputs(self, y: HostArray) -> int:
        if self.likelihood != "categorical":
            return 2 if self.likelihood == "heteroscedastic" else 1
        return self.classes or (2 if y is None else int(self.host.read(y).max(initial=1)) + 1)

    def _positive(
        self, name: str, given: Any, default: tuple[float, float], X: HostArray, shape: Shape = ()
    ) -> HostArray:
        """A fixed value, or a latent with the given prior or else this log-normal one."""
        host = self.host
        if given is not None and not hasattr(given, "log_prob"):
            return host.xp.broadcast_to(host.array(given, X), shape)
        prior = (
            host.dist.LogNormal(*(host.array(x, X) for x in default)) if given is None else given
        )
        return host.sample(name, prior.expand(shape).to_event(len(shape)))

    def _normal(self, name: str, scale: float, X: HostArray, shape: Shape = ()) -> HostArray:
        prior = self.host.dist.Normal(*(self.host.array(x, X) for x in (0.0, scale)))
        return self.host.sample(name, prior.expand(shape).to_event(len(shape)))

    def _noise(self, X: HostArray) -> HostArray:
        return self._positive("noise", self.noise, _LOG_NOISE, X)

    def _observe(
        self,
        f: HostArray,
        y: HostArray,
        units: Units,
        unexplained: HostArray = None,
        noise: HostArray = None,
    ) -> HostArray:
        """`f` is a vector, or has a column for each output. `unexplained` is a variance of `f`."""
        host, dist, kind = self.host, self.host.dist, self.likelihood
        if kind in _REAL_VALUED:
            if kind == "normal":
                noise = self._noise(f) if noise is None else noise
            else:
                f, noise = f[:, 0], host.softplus(f[:, 1]) + _LEAST_NOISE
            if unexplained is not None:
                noise = host.xp.sqrt(noise**2 + unexplained)
                if y is None:
                    host.deterministic(MODEL_VARIANCE.format("y"), unexplained * units.scale**2)
            distribution = dist.Normal(units.centre + units.scale * f, units.scale * noise)
        else:
            if unexplained is not None:
                f = self._blurred(f, unexplained, is_observed=y is not None)
            if kind == "poisson":
                distribution = dist.Poisson(host.xp.exp(f))
            else:
                distribution = getattr(dist, kind.capitalize())(logits=f)
        with host.plate("data", len(f)):
            return host.sample("y", distribution, obs=y)

    def _blurred(self, f: HostArray, variance: HostArray, is_observed: bool) -> HostArray:
        """In a likelihood, the `f` with the mean that this variance gives. Otherwise, a draw."""
        xp = self.host.xp
        if not is_observed:  # one number serves all rows, and gives each its right distribution
            return f + xp.sqrt(variance) * self._normal("unexplained", 1.0, f)
        if self.likelihood == "poisson":
            return f + variance / 2
        return f / xp.sqrt(1 + math.pi / 8 * variance)  # by the probit approximation


def check_labels(values: Array) -> None:
    """Before they are cast to integers, which would make 0.5 and NaN into classes."""
    if values.dtype.kind not in "biu":
        values = np.ravel(values).astype(float)
        for row in np.flatnonzero(~np.isfinite(values) | (values != np.floor(values)))[:1]:
            raise ValueError(
                f"`y` has the value {values[row]} at row {row}, but class labels are the whole "
                "numbers from 0."
            )


def check_hyperparameter(name: str, value: Any) -> None:
    """It is None, a distribution, or positive numbers."""
    if not hasattr(value, "log_prob"):
        is_one = value is None or isinstance(value, numbers.Number | str)
        for number in [value] if is_one else list(value):
            check_number(name, number if is_one else float(number))
