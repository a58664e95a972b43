"""Read a finished Pyro run."""

from typing import Any

import numpy as np
import torch
from pyro.infer import MCMC

from minibatch_mcmc.interface.functions import for_host
from minibatch_mcmc.kernels.plan import Plan
from minibatch_mcmc.model.arguments import Call
from minibatch_mcmc.results import explanation, export, reweighting
from minibatch_mcmc.results.diagnosis import verdict
from minibatch_mcmc.results.fit import Fit
from minibatch_mcmc.results.host import Host
from minibatch_mcmc.results.prediction import predictive
from minibatch_mcmc.results.run import Run, check_has_run, check_is_ours
from pyro_ext.driver.kernel import Kernel
from pyro_ext.host_internals import chain_reports, run_arguments
from pyro_ext.kernels import TunaMH
from pyro_ext.passages import PASSAGES
from pyro_ext.tracing.bound_model import BoundModel
from pyro_ext.tracing.starts import starts_of


def read_run(mcmc: MCMC) -> Run:
    check_is_ours(mcmc.kernel, Kernel)
    fit, reports = read_fit(mcmc), chain_reports(mcmc)
    posterior = {
        k: x.reshape(len(reports), mcmc.num_samples, *x.shape[1:]) for k, x in fit.draws.items()
    }
    names = reports[0]["statistics"]
    statistics = {
        name: np.stack([report["statistics"][name] for report in reports]) for name in names
    }
    bound = fit.model
    starts = starts_of(mcmc.kernel.model, bound.call, bound.traced, bound.runtime)
    transforms = (mcmc.transforms or {}) if mcmc.kernel.has_potential else {}
    made = {
        k: transforms[k](torch.as_tensor(posterior[k])).numpy()
        for k in transforms.keys() & posterior
    }
    return Run(posterior, statistics, reports[0]["settings"], bound, starts, made)


def read_fit(mcmc: MCMC | Fit) -> Fit:
    """The host's own kernels will do here."""
    if isinstance(mcmc, Fit):
        return mcmc
    check_has_run(chain_reports(mcmc)[0] is not None)
    if not isinstance(mcmc, MCMC):
        raise TypeError("StreamingMCMC keeps no draws to read.")
    samples, model = mcmc.get_samples(), mcmc.kernel.model
    if isinstance(mcmc.kernel, Kernel):  # the chains may have run in other processes
        mcmc.kernel.take_shapes({name: values[0] for name, values in samples.items()})
    bound = BoundModel(model, run_arguments(mcmc), getattr(mcmc.kernel, "is_raw", False))
    draws = {name: values.numpy(force=True) for name, values in samples.items()}
    for site in bound.traced.sites:
        if site.is_discrete and site.name in draws:  # the driver joins sites in one float tensor
            draws[site.name] = draws[site.name].astype(np.int32)
    return Fit(bound, draws)


def plan_tunamh(model: Any, call: Call) -> Plan:
    kernel = TunaMH(model)
    with torch.random.fork_rng([]):
        kernel.setup(0, *call[0], **call[1])
    return kernel.current_plan()


HOST = Host(read_run, read_fit, BoundModel, plan_tunamh, PASSAGES)
explain = for_host(HOST, explanation.explain)
to_arviz = for_host(HOST, export.to_arviz)
diagnose = for_host(HOST, verdict.diagnose)
reweight = for_host(HOST, reweighting.reweight)
predict = for_host(HOST, predictive.predict)
