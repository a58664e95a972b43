"""What the public functions need of a host."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from minibatch_mcmc.kernels.plan import Plan
from minibatch_mcmc.model.arguments import Call
from minibatch_mcmc.model.bound import BoundModel
from minibatch_mcmc.results.fit import Fit
from minibatch_mcmc.results.run import Run


class Host(NamedTuple):
    read_run: Callable[[Any], Run]  # of a finished `MCMC` with one of our kernels
    read_fit: Callable[[Any], Fit]  # of a finished `MCMC` with any kernel, or of a `Fit`
    bind: Callable[[Any, Call], BoundModel]  # a model, and its arguments
    plan_tunamh: Callable[[Any, Call], Plan]  # likewise
    passages: Mapping[str, str]  # for the docstrings
