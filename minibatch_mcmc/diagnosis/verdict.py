"""Run every check that applies, and say what they found."""

import os
from pathlib import Path
from typing import Any

from minibatch_mcmc.diagnosis import gradients, mixing
from minibatch_mcmc.diagnosis.findings import Findings
from minibatch_mcmc.diagnosis.watched import watched
from minibatch_mcmc.numerics import numerics
from minibatch_mcmc.prediction.predictive import predict
from minibatch_mcmc.run import Run

_FEWEST_DRAWS, _TRACES = 8, 6


class Diagnosis(Findings):
    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the report, as one HTML page that needs no other file."""
        from minibatch_mcmc.diagnosis.report import page  # matplotlib is slow to import

        Path(path).write_text(page(self), encoding="utf-8")


def diagnose(run: Run, /, *test: Any, site: str | None = None, **test_options: Any) -> Diagnosis:
    """A printable verdict, with `.ok`, each of its `.checks` by name, and `.save(path)`.

    :param test: the model's arguments for held-out data, observations included.
    :param site: which observed site to score, if the model has several.
    """
    if run.shape[1] < _FEWEST_DRAWS:
        raise ValueError(f"A diagnosis needs at least {_FEWEST_DRAWS} draws per chain.")
    call, scores, calibration = (test, test_options) if test or test_options else None, {}, None
    if call:
        prediction = predict(run.fit, *test, site=site, **test_options)
        if prediction.y is None:
            raise ValueError("The test data must include the observed values, as in `mcmc.run`.")
        scores, calibration = prediction.scores(prediction.y), prediction.calibration(prediction.y)
    values = watched(run, call, site)
    with numerics():
        checks, slowest = mixing.checks(run, values)
        if run.settings["temperature"] > 0 and not run.model.is_raw and run.has_all_rows:
            checks |= gradients.checks(run, checks["effective sample size"].value)
    traces = {name: values[name] for name in slowest[:_TRACES]}
    return Diagnosis(
        run.settings["kernel"], checks, traces, run.statistics, run.settings, scores, calibration
    )
