"""The report's plots. Each function draws on a new current figure of pyplot's."""

from collections.abc import Mapping
from typing import Any

import arviz
import matplotlib.pyplot as plt
import numpy as np

from minibatch_mcmc.arrays import Array
from minibatch_mcmc.kernels.sgmcmc.schedule import Cyclical
from minibatch_mcmc.results.containers import as_arviz

_MOST_POINTS = 2000  # of a chain, in a line
_WIDTH = 11


def traces(values: Mapping[str, Array]) -> None:
    _by_arviz(arviz.plot_trace, values)


def ranks(values: Mapping[str, Array]) -> None:
    """A single chain is compared with itself, half against half."""
    halves = {
        k: x if len(x) > 1 else x[0, : x.size // 2 * 2].reshape(2, -1) for k, x in values.items()
    }
    _by_arviz(arviz.plot_rank, halves)


def _by_arviz(plot: Any, values: Mapping[str, Array]) -> None:
    """Titles are set afterwards, since ArviZ restricts the names of variables."""
    thinned = {
        f"x{at}": x[:, :: -(-x.shape[1] // _MOST_POINTS)] for at, x in enumerate(values.values())
    }
    plot(as_arviz({"posterior": thinned}), backend="matplotlib")
    figure, titles = plt.gcf(), dict(zip(thinned, values, strict=True))
    for axes in figure.axes:
        axes.set_title(titles.get(axes.get_title(), ""), fontsize=11)
        axes.tick_params(labelsize=9)
        for label in (axes.xaxis.label, axes.yaxis.label):
            label.set_fontsize(9)
    rows = figure.axes[0].get_gridspec().nrows  # type: ignore[union-attr]
    figure.set_size_inches(_WIDTH, 0.5 + 1.7 * rows)
    figure.set_layout_engine("constrained")


def per_draw(values: Array, label: str) -> None:
    axes, step = _new_axes(), -(-values.shape[1] // _MOST_POINTS)
    starts = np.arange(0, values.shape[1], step)
    means = np.add.reduceat(values * 1.0, starts, 1) / np.diff([*starts, values.shape[1]])
    axes.plot(starts, means.T, linewidth=0.8)
    axes.set(xlabel="draw", ylabel=label, ylim=(0, 1.1 * np.nanmax(means) or 1))


def cycle(settings: Mapping[str, Any]) -> None:
    schedule = Cyclical(**{name: settings[name] for name in Cyclical.__annotations__})
    axes, length = _new_axes(), schedule.steps_per_cycle
    steps = np.linspace(0, length, 200)
    draws = schedule.steps(np, np.arange(schedule.draws_per_cycle), 0)[1] - 1
    axes.plot(steps, schedule.controls(np, steps).step_size)
    axes.plot(draws, schedule.controls(np, draws).step_size, "o", label="draws")
    axes.axvspan(0, schedule.exploration * length, color="0.9", label="exploration, with no noise")
    axes.set(xlabel="step of a cycle", ylabel="step size")
    axes.legend()


def calibration(stated: Array, observed: Array, of_classes: bool) -> None:
    axes = plt.figure(figsize=(4.5, 4), layout="constrained").subplots()
    axes.plot([0, 1], [0, 1], color="0.7", linestyle="--", label="perfect")
    axes.plot(stated, observed, "o-", label="test data")
    axes.set_xlabel("probability of the predicted class" if of_classes else "mass of the interval")
    axes.set_ylabel("share that is right" if of_classes else "share of values inside")
    axes.legend()


def _new_axes() -> Any:
    return plt.figure(figsize=(_WIDTH, 2.4), layout="constrained").subplots()
