"""Run every check that applies, and say what they found."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from minibatch_mcmc.numerics.arrays import evenly_spaced
from minibatch_mcmc.numerics.threads import numerics
from minibatch_mcmc.results.diagnosis import coverage, frozen, gradients, mixing
from minibatch_mcmc.results.diagnosis.check import Check
from minibatch_mcmc.results.diagnosis.findings import Findings
from minibatch_mcmc.results.diagnosis.watched import watched
from minibatch_mcmc.results.host import Host
from minibatch_mcmc.results.prediction.predictive import Prediction
from minibatch_mcmc.results.run import Run

_FEWEST_DRAWS, _TRACES = 8, 6
_MOST_DRAWS, _MOST_NUMBERS = 2000, 2**25  # that are taken back to unconstrained space
_MOST_ON_EDGE = 0.1  # the share of draws that rounding may put on the edge of a support


class Diagnosis(Findings):
    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the report, as one HTML page that needs no other file."""
        from minibatch_mcmc.results.diagnosis.report import page

        Path(path).write_text(page(self), encoding="utf-8")


def diagnose(
    host: Host, mcmc: Any, /, *test_args: Any, site: str | None = None, **test_kwargs: Any
) -> Diagnosis:
    """Check whether a run's draws can be trusted.

    It checks that the chains mix and agree. It also compares the draws with the model's own gradient,
    modes and tails, which shows a bias that all chains share. Print the result to read the verdict.
    It has `ok`, each of its `checks` by name, and `save(path)`, which writes an HTML report.

    Args:
        mcmc: The host's `MCMC`, after a run with one of this package's kernels.
        test_args: The model's arguments for held-out data, observations included. With them, the
            result has predictive `scores` too.
        site: Which observed site to score, if the model has several.
        test_kwargs: The model's keyword arguments for the held-out data.

    Example:
        $fitted
        >>> $package.diagnose(mcmc).verdict
        'TunaMH: no check found a problem.'
    """
    run = host.read_run(mcmc)
    if run.shape[1] < _FEWEST_DRAWS:
        raise ValueError(f"A diagnosis needs at least {_FEWEST_DRAWS} draws per chain.")
    if broken := [name for name in run.latents if not np.isfinite(run.posterior[name]).all()]:
        remedy = "Lower `step_size`, and check the model for invalid parameters."
        checks = {"finite draws": Check(False, len(broken), f"not those of {broken}", remedy)}
        return Diagnosis(run.settings["kernel"], checks, {}, run.statistics, run.settings)
    call, scores, calibration = (
        (test_args, test_kwargs) if test_args or test_kwargs else None,
        {},
        None,
    )
    if call:
        prediction = Prediction(run.fit, call, site)
        if prediction.y is None:
            raise ValueError("The test data must include the observed values, as in `mcmc.run`.")
        scores, calibration = prediction.scores(prediction.y), prediction.calibration(prediction.y)
    values = watched(run, call, site)
    with numerics():
        checks, slowest = mixing.checks(run, values)
        checks |= frozen.checks(run)
        has_density = not run.model.is_raw and run.has_all_rows and run.has_all_latents
        if has_density and run.settings["temperature"] > 0:
            checks |= _against_the_density(run, checks["effective sample size"].value)
    traces = {name: values[name] for name in slowest[:_TRACES]}
    return Diagnosis(
        run.settings["kernel"], checks, traces, run.statistics, run.settings, scores, calibration
    )


def _against_the_density(run: Run, effective_size: float) -> dict[str, Check]:
    (chains, draws), size = run.shape, run.model.layout.size
    count = min(draws, max(_FEWEST_DRAWS, min(_MOST_DRAWS, _MOST_NUMBERS // size) // chains))
    kept = evenly_spaced(draws, count)
    thetas = run.thetas((chain, draw) for chain in range(chains) for draw in kept)
    is_inside = np.isfinite(thetas).all(1)
    if (share := 1 - is_inside.mean()) > _MOST_ON_EDGE:
        remedy = "Use float64, or a prior that keeps the latents away from it."
        return {"support": Check(False, share, f"{share:.0%} of the draws lie on its edge", remedy)}
    inside = np.flatnonzero(is_inside)  # each of the others gives way to the next of these
    thetas = thetas[inside[np.searchsorted(inside, np.arange(len(thetas))) % len(inside)]]
    thetas = thetas.reshape(chains, count, size)
    return gradients.checks(run, thetas, effective_size) | coverage.checks(run, thetas)
