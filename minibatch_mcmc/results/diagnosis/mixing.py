"""Checks that need only the draws and their statistics."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from minibatch_mcmc.arrays import Array
from minibatch_mcmc.results.diagnosis.check import Check
from minibatch_mcmc.results.run import Run

FEWEST_EFFECTIVE = 100
_LONGER = "Take more warm-up and more draws, or raise `steps_per_draw`."
_WORST_R_HAT = 1.05  # the usual limit is 1.01, which short chains often exceed by chance
_TEMPERATURE_SLACK, _ERRORS = 0.15, 4  # the bias that a default step may have, and standard errors
_BETWEEN_CYCLES = 0.8  # the share of the variance, above which cycles end in different modes


def effective_size(values: Array, method: str = "mean") -> float:
    """Of (chain, draw) values."""
    import arviz

    return float(arviz.ess(values, method=method))


def checks(run: Run, watched: dict[str, Array]) -> tuple[dict[str, Check], list[str]]:
    """Also the names of `watched`, the slowest first."""
    import arviz

    halves = {
        k: x if len(x) > 1 else x[0, : x.size // 2 * 2].reshape(2, -1) for k, x in watched.items()
    }
    sizes = {name: effective_size(x, "bulk") for name, x in watched.items()}
    r_hats = {name: float(np.nan_to_num(arviz.rhat(x), nan=np.inf)) for name, x in halves.items()}
    (worst, r_hat), (slowest, size) = _extreme(r_hats, max, np.inf), _extreme(sizes, min, 0.0)
    divergent = int(np.sum(run.statistics.get("diverging", 0)))
    result = {
        "R-hat": Check(r_hat < _WORST_R_HAT, r_hat, f"at most {r_hat:.3f} ({worst})", _LONGER),
        "effective sample size": Check(
            size >= FEWEST_EFFECTIVE, size, f"at least {size:,.0f} ({slowest})", _LONGER
        ),
        "divergences": Check(
            divergent == 0,
            divergent,
            f"{divergent:,}",
            "Lower `step_size`, or reparameterise the part of the model where they occur.",
        ),
    }
    if "kinetic_temperature" in run.statistics and run.settings["temperature"] > 0:
        values = run.statistics["kinetic_temperature"] / run.settings["temperature"]
        result["kinetic temperature"] = temperature_check({"the momentum": values})
    if (
        run.settings.get("draws_per_cycle", 1) > 1
        and run.shape[1] >= 2 * run.settings["draws_per_cycle"]
    ):
        result["agreement of cycles"] = _cycles_check(watched, run.settings["draws_per_cycle"])
    return result, sorted(sizes, key=sizes.__getitem__)


def temperature_check(readings: dict[str, Array]) -> Check:
    """Each entry holds (chain, draw) values whose mean should be 1."""

    errors = {name: x.std() / np.sqrt(effective_size(x)) for name, x in readings.items()}

    def excess(name: str) -> float:
        gap = abs(readings[name].mean() - 1) - _TEMPERATURE_SLACK
        return float(np.nan_to_num(gap / (_ERRORS * errors[name] + 1e-12), nan=np.inf))

    name, score = _extreme({name: excess(name) for name in readings}, max, 0.0)
    value = float(readings[name].mean())
    hot = "The draws spread too far. Lower `step_size`, or raise `batch_size`."
    cold = "The draws spread too little. Take more warm-up, or raise `steps_per_draw`."
    finding = f"{value:.2f} ± {errors[name]:.2f} times the target ({name})"
    return Check(score < 1, value, finding, cold if value < 1 else hot)


def _cycles_check(watched: dict[str, Array], per_cycle: int) -> Check:
    shares = {}
    for name, values in watched.items():
        cycles = values[:, : values.shape[1] // per_cycle * per_cycle].reshape(-1, per_cycle)
        shares[name] = 1 - cycles.var(1, ddof=1).mean() / cycles.var()
    name, share = _extreme(shares, max, 1.0)
    return Check(
        share < _BETWEEN_CYCLES,
        share,
        f"{max(share, 0):.0%} of the variance lies between cycles ({name})",
        "Cycles end in different modes, and visit them in the wrong proportions. Use `reweight`, "
        "or treat the draws as an ensemble. With a single mode, lengthen the cycles.",
    )


def _extreme(values: Mapping[str, float], pick: Any, default: float) -> tuple[str, float]:
    name, value = pick(values.items(), key=lambda item: item[1], default=("nothing moved", default))
    return name, float(value)
