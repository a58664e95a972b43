"""Read a finished NumPyro run."""

from typing import Any

import jax
import numpy as np
from numpyro.infer import MCMC

from minibatch_mcmc.interface.functions import for_host
from minibatch_mcmc.kernels.plan import Plan
from minibatch_mcmc.model.arguments import Call
from minibatch_mcmc.results import explanation, export, reweighting
from minibatch_mcmc.results.diagnosis import verdict
from minibatch_mcmc.results.fit import Fit
from minibatch_mcmc.results.host import Host
from minibatch_mcmc.results.prediction import predictive
from minibatch_mcmc.results.run import Run, check_has_run, check_is_ours
from numpyro_ext.driver.kernel import Kernel
from numpyro_ext.host_internals import run_arguments
from numpyro_ext.kernels import TunaMH
from numpyro_ext.passages import PASSAGES
from numpyro_ext.tracing.bound_model import BoundModel
from numpyro_ext.tracing.starts import starts_of

ARVIZ_NAMES = {
    "accept_prob": "acceptance_rate",
    "adapt_state.step_size": "step_size",
    "num_steps": "n_steps",
}


def read_run(mcmc: MCMC) -> Run:
    kernel = mcmc.sampler
    check_is_ours(kernel, Kernel)
    check_has_run(mcmc.last_state is not None)
    posterior = jax.device_get(mcmc.get_samples(group_by_chain=True))
    fields = jax.device_get(mcmc.get_extra_fields(group_by_chain=True))
    statistics = {ARVIZ_NAMES.get(k, k): v for k, v in fields.items() if isinstance(v, np.ndarray)}
    if "potential_energy" in statistics:
        statistics["lp"] = -statistics.pop("potential_energy")
    bound = BoundModel(kernel.model, run_arguments(mcmc), kernel.is_raw)
    starts = starts_of(kernel.model, kernel.outline, bound.call)
    return Run(posterior, statistics, kernel.settings, bound, starts)


def read_fit(mcmc: MCMC | Fit) -> Fit:
    """The host's own kernels will do here."""
    if isinstance(mcmc, Fit):
        return mcmc
    check_has_run(mcmc.last_state is not None)
    raw = getattr(mcmc.sampler, "is_raw", False)
    bound = BoundModel(mcmc.sampler.model, run_arguments(mcmc), raw)
    return Fit(bound, jax.device_get(mcmc.get_samples()))


def plan_tunamh(model: Any, call: Call) -> Plan:
    kernel = TunaMH(model)
    kernel.read(call)
    return kernel.current_plan()


HOST = Host(read_run, read_fit, BoundModel, plan_tunamh, PASSAGES)
explain = for_host(HOST, explanation.explain)
to_arviz = for_host(HOST, export.to_arviz)
diagnose = for_host(HOST, verdict.diagnose)
reweight = for_host(HOST, reweighting.reweight)
predict = for_host(HOST, predictive.predict)
