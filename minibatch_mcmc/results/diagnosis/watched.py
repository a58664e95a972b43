"""The quantities whose mixing is judged, each as (chain, draw) values."""

import numpy as np

from minibatch_mcmc.arrays import Array
from minibatch_mcmc.model.arguments import Call, named_arrays, replaced
from minibatch_mcmc.numerics.arrays import evenly_spaced
from minibatch_mcmc.results.prediction.predictive import Prediction
from minibatch_mcmc.results.run import Run

_MOST_COORDINATES = 300  # of a site
_MOST_ROWS = 32


def watched(run: Run, test: Call | None, site: str | None) -> dict[str, Array]:
    """A network's weights are not identified, so its predictions stand in for them."""
    sites = [s for s in run.model.sites if s.observed and s.value.size]
    if run.model.is_network and sites:
        largest = max(sites, key=lambda s: s.value.size).name
        values = _predictions(run, test or run.bound.call, site or largest)
    else:
        values = _latents(run)
    return {name: x.astype(float) for name, x in sorted(values.items()) if np.ptp(x * 1.0) > 0}


def _latents(run: Run) -> dict[str, Array]:
    """Each latent's coordinates, or an even sample of them. A discrete one may well never change."""
    result = {}
    for name in run.latents:
        values = run.posterior[name].reshape(*run.shape, -1)
        if run.model.is_raw and values.shape[-1] > 1:
            result[f"the mean of {name}"] = values.mean(-1, dtype=float)
        for at in _spread(values.shape[-1], _MOST_COORDINATES):
            result[f"{name}[{at}]" if values.shape[-1] > 1 else name] = values[..., at]
    return result


def _predictions(run: Run, call: Call, site: str) -> dict[str, Array]:
    arrays = named_arrays(run.bound.function, *call).values()
    count = max(map(len, arrays), default=0)
    rows, columns = _spread(count, _MOST_ROWS), {id(x) for x in arrays if len(x) == count}
    args, kwargs = replaced(call, lambda x: getattr(x, "iloc", x)[rows] if id(x) in columns else x)
    prediction = Prediction(run.fit, (args, kwargs), site)
    means = prediction.by_draw.reshape(*run.shape, len(prediction.mean), -1)
    if not count:  # the model holds its own data
        rows = _spread(means.shape[2], _MOST_ROWS)
        means = means[:, :, rows]
    likeliest = means.mean((0, 1)).argmax(-1)
    return {
        f"the prediction for row {row}": means[:, :, at, likeliest[at]]
        for at, row in enumerate(rows)
    }


def _spread(count: int, most: int) -> Array:
    return np.unique(evenly_spaced(count, min(most, count)))
