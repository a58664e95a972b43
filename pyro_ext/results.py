"""Read a finished Pyro run."""

import numpy as np
from pyro.infer import MCMC

from minibatch_mcmc import export, reweighting
from minibatch_mcmc.diagnosis import verdict
from minibatch_mcmc.entry_points import of_mcmc
from minibatch_mcmc.run import Run, check_finished
from pyro_ext.full_model import PotentialModel
from pyro_ext.host_internals import chain_reports, run_arguments
from pyro_ext.kernel import Kernel
from pyro_ext.runtime import TorchRuntime
from pyro_ext.tracing import trace_model


def read_run(mcmc: MCMC) -> Run:
    kernel, reports = mcmc.kernel, chain_reports(mcmc)
    check_finished(kernel, Kernel, has_run=reports[0] is not None)
    if not isinstance(mcmc, MCMC):
        raise TypeError("StreamingMCMC keeps no draws to read.")
    samples = mcmc.get_samples(group_by_chain=True)
    if isinstance(kernel.model.__wrapped__, PotentialModel):  # chains may have run elsewhere
        kernel.model.__wrapped__.start = {name: values[0, 0] for name, values in samples.items()}
    model, engine, plates = trace_model(kernel.model, run_arguments(mcmc), raw=kernel.is_raw)
    posterior = {name: values.numpy(force=True) for name, values in samples.items()}
    for site in model.sites:
        if (
            site.is_discrete and site.name in posterior
        ):  # the driver joins sites in one float tensor
            posterior[site.name] = posterior[site.name].astype(np.int32)
    names = reports[0]["statistics"]
    statistics = {
        name: np.stack([report["statistics"][name] for report in reports]) for name in names
    }
    return Run(posterior, statistics, reports[0]["settings"], plates, model, TorchRuntime(engine))


to_arviz = of_mcmc(read_run, export.to_arviz)
diagnose = of_mcmc(read_run, verdict.diagnose)
reweight = of_mcmc(read_run, reweighting.reweight)
