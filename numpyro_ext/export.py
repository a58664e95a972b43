"""A finished NumPyro run as ArviZ data."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from numpyro import handlers
from numpyro.infer import MCMC

from minibatch_mcmc.export import build_inference_data, check_finished, pointwise_log_likelihood
from numpyro_ext.full_model import is_observed, prototype_trace
from numpyro_ext.host_internals import run_arguments
from numpyro_ext.kernel import Kernel

_ARVIZ_NAMES = {
    "accept_prob": "acceptance_rate",
    "adapt_state.step_size": "step_size",
    "num_steps": "n_steps",
}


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
    kernel = mcmc.sampler
    check_finished(kernel, Kernel, has_run=mcmc.last_state is not None)
    args, kwargs = run_arguments(mcmc)
    posterior = jax.device_get(mcmc.get_samples(group_by_chain=True))
    fields = jax.device_get(mcmc.get_extra_fields(group_by_chain=True))
    statistics = {_ARVIZ_NAMES.get(k, k): v for k, v in fields.items() if isinstance(v, np.ndarray)}
    if "potential_energy" in statistics:
        statistics["lp"] = -statistics.pop("potential_energy")

    def observed(sites: Mapping[str, Any]) -> dict[str, Any]:
        return {k: s for k, s in sites.items() if is_observed(s) and np.size(s["value"])}

    @jax.jit
    def terms(latents: dict[str, Any]) -> dict[str, Any]:
        model = handlers.substitute(kernel.frozen_model(), data=latents)
        sites = observed(handlers.trace(model).get_trace(*args, **kwargs))
        return {name: site["fn"].log_prob(site["value"]) for name, site in sites.items()}

    sites = observed(prototype_trace(kernel.frozen_model(), args, kwargs))
    groups = {
        "posterior": posterior,
        "sample_stats": statistics,
        "observed_data": {name: np.asarray(site["value"]) for name, site in sites.items()},
    }
    if log_likelihood:
        latents = {name: posterior[name] for name in kernel.outline.layout.shapes}
        groups["log_likelihood"] = pointwise_log_likelihood(latents, terms)
    return build_inference_data(groups, kernel.settings, kernel.outline.plates, coords, dims)
