"""Gaussian processes: exact, on inducing points, on basis functions, and behind a network."""

import functools
import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from minibatch_mcmc.arrays import Array, HostArray
from minibatch_mcmc.kernels.options import check_choice, check_count
from minibatch_mcmc.numerics.chunks import chunks
from minibatch_mcmc.zoo.bnn import Weights
from minibatch_mcmc.zoo.covariance import KERNELS, Covariance
from minibatch_mcmc.zoo.regression import Regression, check_hyperparameter
from minibatch_mcmc.zoo.units import Standardise, Units, finite, some_rows, span

MOST_POINTS = 4000  # rows of an exact process, inducing points, or basis functions
_FURTHEST = 1.4  # of a training row, in half ranges; the basis functions end at 1.5
_TYPICAL_LENGTH = 0.7  # for one input in its own units; distances grow as the root of their number
_INTERCEPT_SCALE = 5.0  # wide on a logit's or a log's scale
_PRIOR_POINTS = 256  # at which a prior draw is made, when there are no data
_CUBE_CANDIDATES = 4096  # random points, from which those furthest apart are chosen


class _Process(Regression):
    likelihoods = ("normal", "bernoulli", "poisson")

    def __init__(
        self,
        kernel: str,
        likelihood: str,
        length_scale: Any,
        amplitude: Any,
        noise: Any,
        standardise: Standardise,
    ) -> None:
        super().__init__(likelihood, noise, standardise)
        check_choice("kernel", kernel, KERNELS)
        check_hyperparameter("length_scale", length_scale)
        check_hyperparameter("amplitude", amplitude)
        self.kernel, self.length_scale, self.amplitude = kernel, length_scale, amplitude

    def _prior(self, X: HostArray, periods: HostArray = None) -> tuple[Covariance, HostArray]:
        """The correlation and the amplitude. Points in more dimensions lie further apart."""
        typical = math.log(_TYPICAL_LENGTH * math.sqrt(X.shape[1]))
        lengths = self._positive("length_scale", self.length_scale, (typical, 1), X, (X.shape[1],))
        amplitude = self._positive("amplitude", self.amplitude, (0.0, 1.0), X)
        return Covariance(self.host, self.kernel, lengths, periods), amplitude

    def _sum(self, features: HostArray, scales: HostArray) -> HostArray:
        f = features @ (scales * self._normal("z", 1.0, features, features.shape[1:]))
        return (
            f
            if self.likelihood == "normal"
            else f + self._normal("intercept", _INTERCEPT_SCALE, features)
        )

    def _on_points(
        self, covariance: Covariance, amplitude: HostArray, X: HostArray, points: HostArray
    ) -> tuple[HostArray, HostArray]:
        """The process's mean given its values at `points`, and the variance that is left."""
        host = self.host
        identity = host.array(np.eye(len(points), dtype=np.float32), X)
        features = covariance(X, points) @ host.solve_lower(covariance.root(points), identity).T
        return self._sum(features, amplitude), amplitude**2 * self._unexplained(features)

    def _unexplained(self, features: HostArray) -> HostArray:
        return self.host.relu(1 - self.host.xp.sum(features**2, axis=1))


class GP(_Process):
    """A Gaussian process. It is exact unless you give `inducing` points or `basis` functions.

    The exact form takes up to 4,000 rows. Sample it with NUTS or `AMAGOLD`, inducing points with
    `SGHMC`, and basis functions with `TunaMH`.

    $called_as

    Args:
        $process_arguments
        inducing: A number of points, which are chosen to lie far apart, or an array of them. The
            variance that they leave unexplained joins each row's likelihood.
        basis: The number of basis functions for each input. Raise it until predictions stop changing.
        period: Of the periodic kernel, in your own units.
        $unit_arguments

    References:
        The basis functions are those of Solin and Särkkä, arXiv 1401.5508.

    Example:
        $curve
        >>> kernel = $package.SGHMC($package.zoo.GP(basis=6, length_scale=2.0, amplitude=2.0))
        $curve_fitted
    """

    def __init__(
        self,
        kernel: str = "rbf",
        likelihood: str = "normal",
        *,
        inducing: Any = None,
        basis: int | None = None,
        period: Any = None,
        length_scale: Any = None,
        amplitude: Any = None,
        noise: Any = None,
        standardise: Standardise = True,
    ) -> None:
        super().__init__(kernel, likelihood, length_scale, amplitude, noise, standardise)
        check_count("basis", basis)
        check_hyperparameter("period", period)
        if np.ndim(inducing) == 0:
            check_count("inducing", inducing)
        if inducing is not None and basis:
            raise ValueError("Give `inducing` points or `basis` functions, not both.")
        if (kernel == "periodic") != (period is not None):
            raise ValueError("The periodic kernel needs a `period`, and no other takes one.")
        self.inducing, self.basis, self.period = inducing, basis, period

    def __call__(self, X: HostArray, y: HostArray = None) -> HostArray:
        host, (X, y) = self.host, self._data(X, y)
        if X.ndim != 2:
            raise ValueError(f"`X` must be a vector or a table, not of shape {tuple(X.shape)}.")
        inputs, units, columns = self._input_units(X), self._target_units(X, y), X.shape[1]
        reference, periods = self._reference(X, y)[0], None
        if self.period is not None:
            periods = self._positive("period", self.period, (0, 0), X, (columns,)) / inputs.scale
        covariance, amplitude = self._prior(X, periods)
        if self.basis:
            _check_points(self.basis**columns, "basis functions", "Use `inducing` points.")
            middle, half = host.remembered("X_span", self._span(y), (2, columns), X)
            box = inputs.standard(middle), half / inputs.scale
            return self._observe_basis(covariance, amplitude, inputs.standard(X), y, box, units)

        points = inputs.standard(self._points(X, y, reference))
        if self.inducing is None and self.likelihood == "normal":
            return self._observe_exactly(
                covariance, amplitude, inputs.standard(X), y, points, units
            )
        f, unexplained = self._on_points(covariance, amplitude, inputs.standard(X), points)
        return self._observe(f, y, units, unexplained)

    def _span(self, y: HostArray) -> Callable[[Array], Array]:
        """The functions are zero outside their box, so a training row there would be ignored."""
        if not isinstance(self.standardise, tuple):
            return span
        reference = self.host.read(self.host.array(self.standardise[0]))
        middle, half = box = span(reference.reshape(len(reference), -1))
        reach = np.inf if y is None or self.kernel == "periodic" else _FURTHEST * half

        def checked(rows: Array) -> Array:
            for row, column in np.argwhere((rows < middle - reach) | (rows > middle + reach))[:1]:
                raise ValueError(
                    f"`X` has the value {rows[row, column]:.6g} at row {row}, far outside the data "
                    "in `standardise`, where no basis function reaches. Include such rows in those."
                )
            return box

        return checked

    def _observe_basis(
        self,
        covariance: Covariance,
        amplitude: HostArray,
        X: HostArray,
        y: HostArray,
        box: tuple[HostArray, HostArray],
        units: Units,
    ) -> HostArray:
        """The functions fade beyond the data, where a prediction gets the prior's variance back."""
        xp, (middle, half) = self.host.xp, box
        features, scales = covariance.basis(X, box, self.basis or 0)
        f = self._sum(features, amplitude * scales)
        if y is not None or self.kernel == "periodic":
            return self._observe(f, y, units)
        beyond = self.host.relu(xp.abs(X - middle) - half)
        freedom = 1 - covariance(beyond, xp.zeros_like(X[:1]))[:, 0] ** 2
        unexplained = amplitude**2 * self.host.relu(freedom) * self._unexplained(features * scales)
        return self._observe(f, y, units, unexplained)

    def _points(self, X: HostArray, y: HostArray, reference: HostArray) -> HostArray:
        host, inducing = self.host, self.inducing
        if inducing is None:
            # Without `y` these are the draws' to supply, or else the prior is wanted.
            points = (
                X if y is not None else X[: 0 if self.likelihood == "normal" else _PRIOR_POINTS]
            )
            _check_points(len(points), "rows", "Give `inducing=100`, or `basis=30` for one input.")
            return host.remembered("X_train", np.asarray, tuple(points.shape), points)
        count = int(inducing) if isinstance(inducing, numbers.Integral) else len(inducing)
        _check_points(count, "inducing points", "Use fewer.")
        if np.ndim(inducing):
            return host.xp.reshape(host.array(inducing, X), (count, X.shape[1]))
        spread = functools.partial(_spread_out, count)
        return host.remembered("inducing_points", spread, (count, X.shape[1]), reference)

    def _observe_exactly(
        self,
        covariance: Covariance,
        amplitude: HostArray,
        X: HostArray,
        y: HostArray,
        points: HostArray,
        units: Units,
    ) -> HostArray:
        """With the process integrated out: a joint likelihood, or each new row's conditional."""
        host, xp, noise = self.host, self.host.xp, self._noise(X)
        targets = X[:0, 0] if y is None else y
        targets = host.remembered("y_train", np.asarray, tuple(targets.shape), targets)
        root = covariance.root(points if y is None else X, (noise / amplitude) ** 2)
        if y is not None:
            centre, root = units.centre + xp.zeros_like(y), units.scale * amplitude * root
            return host.sample("y", host.dist.MultivariateNormal(centre, scale_tril=root), obs=y)
        cross = host.solve_lower(root, covariance(points, X))
        f = host.solve_lower(root, units.standard(targets)[:, None])[:, 0] @ cross
        variance = amplitude**2 * self._unexplained(cross.T)
        return self._observe(f, None, units, variance, noise)


class DeepKernelGP(_Process):
    """A network maps each row into a cube of `features` dimensions, where a sparse process lives.

    The network maps each row into a cube, where a process on fixed inducing points lives. Both are
    sampled together.

    $called_as

    Args:
        features: The cube's dimensions.
        inducing: The number of points in it.
        $network_arguments
        $process_arguments
        $unit_arguments

    Example:
        $curve
        >>> kernel = $package.SGHMC($package.zoo.DeepKernelGP(hidden=(8,), inducing=12))
        $curve_fitted
    """

    def __init__(
        self,
        hidden: Sequence[int] = (50,),
        likelihood: str = "normal",
        *,
        features: int = 2,
        inducing: int = 48,
        kernel: str = "rbf",
        network: Any = None,
        last_layer: bool = False,
        activation: str = "tanh",
        prior: str = "learned",
        prior_scale: float = 1.0,
        length_scale: Any = None,
        amplitude: Any = None,
        noise: Any = None,
        standardise: Standardise = True,
    ) -> None:
        super().__init__(kernel, likelihood, length_scale, amplitude, noise, standardise)
        check_choice("kernel", kernel, KERNELS[:-1])
        check_count("features", features)
        check_count("inducing", inducing)
        _check_points(inducing, "inducing points", "Use fewer.")
        self.features, self.inducing = features, inducing
        options = hidden, activation, network, last_layer, prior, prior_scale
        self._weights = Weights(self.host, *options)

    def __call__(self, X: HostArray, y: HostArray = None) -> HostArray:
        X, y = self._data(X, y)
        units = self._target_units(X, y)
        X = X if self._weights.is_own else self._input_units(X).standard(X)
        X = self.host.xp.tanh(self._weights(X, self.features))
        covariance, amplitude = self._prior(X)
        points = self.host.array(_cube_points(self.inducing, X.shape[1]), X)
        f, unexplained = self._on_points(covariance, amplitude, X, points)
        return self._observe(f, y, units, unexplained)


def _check_points(count: int, what: str, remedy: str) -> None:
    if count > MOST_POINTS:
        raise ValueError(
            f"A Gaussian process on {count:,} {what} would take too long; the limit is "
            f"{MOST_POINTS:,}. {remedy}"
        )


def _spread_out(count: int, rows: Array) -> Array:
    """Each point is the row furthest from those before it, which covers the data evenly."""
    (middle, half), pool = span(rows), some_rows(rows)
    chosen, reach = _furthest_first(count, (pool - middle) / half)
    if len(pool) < len(rows):  # the sample may have missed a few rows that lie far from all others
        points, gaps = (pool[chosen] - middle) / half, np.empty(len(rows), np.float32)
        for part in chunks((len(rows), count + rows.shape[1]), "Placing the inducing points"):
            scaled = (finite(rows[part]) - middle) / half
            nearest = np.min(np.vecdot(points, points)[:, None] - 2 * points @ scaled.T, axis=0)
            gaps[part] = np.vecdot(scaled, scaled) + nearest
        far = np.flatnonzero(gaps > 2 * reach + 1e-9)
        pool = np.concatenate([pool, finite(rows[far[np.argsort(-gaps[far])[: len(pool)]]])])
        chosen, _ = _furthest_first(count, (pool - middle) / half)
    return pool[chosen]


def _furthest_first(count: int, rows: Array) -> tuple[list[int], float]:
    """The chosen rows, and the largest squared distance of any row from them."""
    chosen, distances = [0], np.full(len(rows), np.inf)
    for _ in range(count):
        distances = np.minimum(distances, np.square(rows - rows[chosen[-1]]).sum(1))
        chosen.append(int(distances.argmax()))
    return chosen[:-1], float(distances.max())


@functools.cache
def _cube_points(count: int, dimensions: int) -> Array:
    return _spread_out(
        count, np.random.default_rng(0).uniform(-1, 1, (_CUBE_CANDIDATES, dimensions))
    )
