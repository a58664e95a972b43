"""How good predictions are. scikit-learn is imported late, since it takes a second."""

from collections.abc import Sequence

import numpy as np

from minibatch_mcmc.arrays import Array

_BINS = 15


def of_numbers(mean: Array, interval: Sequence[Array], y: Array) -> dict[str, float]:
    from sklearn.metrics import root_mean_squared_error

    rmse = root_mean_squared_error(y.ravel(), mean.ravel())
    return {"rmse": float(rmse), "coverage": coverage(interval, y)}


def coverage(interval: Sequence[Array] | Array, y: Array) -> float:
    return float(np.mean((interval[0] <= y) & (y <= interval[1])))


def of_classes(probabilities: Array, y: Array) -> dict[str, float]:
    from sklearn.metrics import accuracy_score

    stated, observed, counts = reliability(probabilities, y)
    return {
        "accuracy": float(accuracy_score(y.ravel(), probabilities.argmax(-1).ravel())),
        "calibration_error": float(np.average(np.abs(stated - observed), weights=counts)),
    }


def reliability(probabilities: Array, y: Array) -> tuple[Array, Array, Array]:
    """In each bin of the top class's probability: its mean, the accuracy and the number of rows."""
    from sklearn.calibration import calibration_curve

    stated, is_right = probabilities.max(-1).ravel().clip(0, 1), probabilities.argmax(-1) == y
    observed, means = calibration_curve(
        is_right.ravel(), stated, pos_label=True, n_bins=_BINS, strategy="uniform"
    )
    counts = np.bincount(np.searchsorted(np.linspace(0, 1, _BINS + 1)[1:-1], stated))
    return means, observed, counts[counts > 0]
