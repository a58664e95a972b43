"""Say how TunaMH would sample a model, without sampling it."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from minibatch_mcmc.errors import FullDataWarning
from minibatch_mcmc.graph.rows import reads_data
from minibatch_mcmc.kernels.tunamh.chain import TunaChain
from minibatch_mcmc.numerics.threads import numerics
from minibatch_mcmc.results.host import Host

_REHEARSED = 64  # draws, from which the rows are counted
_GRADIENTS = 15  # in a typical draw of NUTS


@dataclass(frozen=True)
class Explanation:
    """Print it for a summary.

    Attributes:
        route: "minibatch", "whole-pass" or "nuts".
        reason: Why it takes no faster route.
        line: The line of the model that rules a faster one out, if one line does.
        rows: How many observations the model has.
        rows_per_draw: How many a draw is expected to read. For NUTS it is only a guess.
    """

    route: str
    reason: str
    line: str
    rows: int
    rows_per_draw: float

    def __str__(self) -> str:
        lines = [
            f"TunaMH takes the {self.route} route: {self.reason}.",
            f"A draw reads about {self.rows_per_draw:,.0f} rows. The data have {self.rows:,}.",
            *([f"The cause is in {self.line}"] if self.line else []),
        ]
        return "\n".join(lines)


def explain(host: Host, model: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Explanation:
    """Say which route `TunaMH(model)` takes on these data, and why. It sets up, but does not sample.

    Args:
        model: The model that you would give to the kernel.
        args: Its positional arguments.
        kwargs: Its keyword arguments.

    Example:
        $regression
        >>> $package.explain(model, *data).route
        'minibatch'
    """
    with warnings.catch_warnings(action="ignore", category=FullDataWarning):
        chain, settings, traced, _ = host.plan_tunamh(model, (args, kwargs))
    rows = sum(
        site.observations for site in traced.sites if site.observed and reads_data(site.log_prob, 2)
    )
    rows_per_draw = float(_GRADIENTS * rows)
    if isinstance(chain, TunaChain):
        with numerics():
            rng = np.random.default_rng(0)
            steps = chain.block(rng, chain.init(rng, None, 0), _REHEARSED)[1]
        rows_per_draw = float(steps.rows_read.mean())
    reason = settings.get(
        "reason", "each row's log likelihood has a bound, so a few rows can stand for all"
    )
    return Explanation(settings["route"], reason, settings.get("line", ""), rows, rows_per_draw)
