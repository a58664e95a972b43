"""A finished Pyro run as ArviZ data."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyro
import torch
from pyro.infer import MCMC

from minibatch_mcmc.arrays import Array
from minibatch_mcmc.export import build_inference_data, check_finished, pointwise_log_likelihood
from pyro_ext.full_model import Sites, density_sites
from pyro_ext.host_internals import chain_reports, run_arguments
from pyro_ext.kernel import Kernel


def to_arviz(
    mcmc: MCMC,
    *,
    coords: Mapping[str, Any] | None = None,
    dims: Mapping[str, Sequence[str]] | None = None,
    log_likelihood: bool = False,
) -> Any:
    """The draws, their statistics and the observed data of a run of one of our kernels.

    :param coords: labels of each named axis, as in ArviZ.
    :param dims: names of each site's axes. By default, its plates name them.
    :param log_likelihood: add each row's log likelihood at each draw, for `arviz.loo`.
    """
    reports = chain_reports(mcmc)
    check_finished(mcmc.kernel, Kernel, has_run=reports[0] is not None)
    if not isinstance(mcmc, MCMC):
        raise TypeError("StreamingMCMC keeps no draws to export.")
    samples = mcmc.get_samples(group_by_chain=True)
    posterior = {name: values.numpy(force=True) for name, values in samples.items()}

    def observed(draw: Mapping[str, Any]) -> Sites:
        latents = {k: torch.as_tensor(v, device=samples[k].device) for k, v in draw.items()}
        with pyro.validation_enabled(False), torch.random.fork_rng([]):
            sites = density_sites(pyro.condition(mcmc.kernel.model, latents), run_arguments(mcmc))
        if log_likelihood and (lost := [k for k, s in sites.items() if not s["is_observed"]]):
            raise ValueError(f"The log likelihood needs {lost}, which `save_params` left out.")
        return {
            name: site
            for name, site in sites.items()
            if site["is_observed"] and name not in draw and site["value"].numel()
        }

    def terms(draw: Mapping[str, Array]) -> dict[str, Array]:
        sites = observed(draw).items()
        return {name: site["fn"].log_prob(site["value"]).numpy(force=True) for name, site in sites}

    with torch.no_grad():
        sites = observed({name: values[0, 0] for name, values in samples.items()})
        groups = {
            "posterior": posterior,
            "sample_stats": {
                name: np.stack([report["statistics"][name] for report in reports])
                for name in reports[0]["statistics"]
            },
            "observed_data": {
                name: site["value"].numpy(force=True) for name, site in sites.items()
            },
            "log_likelihood": pointwise_log_likelihood(posterior, terms) if log_likelihood else {},
        }
    return build_inference_data(groups, reports[0]["settings"], reports[0]["plates"], coords, dims)
