"""The user's model on all its rows, run by Pyro's own handlers."""

import contextlib
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pyro
import torch
from pyro import poutine
from pyro.distributions import Normal
from pyro.poutine.messenger import Messenger
from pyro.poutine.util import site_is_subsample

from minibatch_mcmc.arrays import Array, Shape
from minibatch_mcmc.data.mapped import MappedArguments
from minibatch_mcmc.model.arguments import Call, named_arrays
from minibatch_mcmc.model.lines import present_line
from minibatch_mcmc.model.validation import check_latent
from pyro_ext.host_internals import AllRows, is_deterministic, unobserved
from pyro_ext.tracing.supports import bijection

Model = Callable[..., Any]
Sites = dict[str, dict[str, Any]]
# (name, shape, a tensor of the prior's precision and device) -> the site's unconstrained value
Unconstrained = Callable[[str, Shape, torch.Tensor], torch.Tensor]
_INTEGER_VALUED = ("Categorical", "OrderedLogistic")  # torch's other discrete values are floats


def _usual_dtype(array: Array) -> Any:
    floats = np.dtype(f"f{torch.get_default_dtype().itemsize}")
    return floats if array.dtype.kind == "f" else array.dtype.newbyteorder("=")


def _shared(array: Array) -> torch.Tensor:
    with warnings.catch_warnings(), unobserved():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return torch.from_numpy(array)


def device_of(arrays: Iterable[Any]) -> torch.device | None:
    """The first that is not the CPU."""
    return next((x.device for x in arrays if torch.is_tensor(x) and not x.is_cpu), None)


class FullModel:
    """Ignores every plate's `subsample_size`. ArviZ reads the observed data through this."""

    def __init__(self, model: Model) -> None:
        self.__wrapped__, self.mapped = model, MappedArguments(_usual_dtype, _shared)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        args, kwargs = self.mapped((args, kwargs))
        device = device_of(named_arrays(self, args, kwargs).values())
        # So that a prior which is written with plain numbers follows the data.
        with AllRows(), device or contextlib.nullcontext():
            return self.__wrapped__(*args, **kwargs)


class PotentialModel:
    """A bare energy function as a model. The starting values give the latents' shapes."""

    def __init__(self, potential_fn: Any) -> None:
        self._potential_fn = potential_fn
        self.start: dict[str, torch.Tensor] = {}

    def __call__(self) -> None:
        latents = {
            name: pyro.sample(name, Normal(torch.zeros_like(x), 1.0).to_event().mask(False))
            for name, x in self.start.items()
        }
        pyro.factor("potential", -self._potential_fn(latents))


class _Placed(Messenger):
    """Supports may depend on earlier latents, so each is transformed when its site is reached."""

    def __init__(self, unconstrained: Unconstrained, raw: bool) -> None:
        super().__init__()
        self._unconstrained, self._raw = unconstrained, raw

    def _pyro_sample(self, site: dict[str, Any]) -> None:
        site["line"] = present_line()
        if site["is_observed"] or site_is_subsample(site):
            return
        support = site["fn"].support
        if self._raw:
            value = self._unconstrained(
                site["name"], tuple(site["fn"].shape()), _a_parameter(site["fn"])
            )
            value = (
                value.long() if _base(site["fn"]).__class__.__name__ in _INTEGER_VALUED else value
            )
            site.update(value=value, done=True, log_jacobian=0.0)
            return
        check_latent(site["name"], support.is_discrete)
        transform = bijection(support)
        shape = tuple(transform.inverse_shape(site["fn"].shape()))
        free = self._unconstrained(site["name"], shape, _a_parameter(site["fn"]))
        site["value"], site["done"] = transform(free), True
        site["log_jacobian"] = transform.log_abs_det_jacobian(free, site["value"]).sum()


def _base(distribution: Any) -> Any:
    return _base(distribution.base_dist) if hasattr(distribution, "base_dist") else distribution


def _a_parameter(distribution: Any) -> torch.Tensor:
    for value in vars(distribution).values():
        if isinstance(value, torch.distributions.Distribution):
            return _a_parameter(value)
        if isinstance(value, torch.Tensor) and value.is_floating_point():
            return value
    return torch.zeros(())


def density_sites(model: Model, call: Call) -> Sites:
    """Run the model. The result holds the sites that have a term in the log joint."""
    sites = poutine.trace(model).get_trace(*call[0], **call[1]).nodes
    return {
        name: site
        for name, site in sites.items()
        if site["type"] == "sample" and not site_is_subsample(site) and not is_deterministic(site)
    }


def placed_sites(model: Model, call: Call, unconstrained: Unconstrained, raw: bool) -> Sites:
    """The same, at the latents that `unconstrained` gives."""
    return density_sites(_Placed(unconstrained, raw)(model), call)


def log_prob(site: dict[str, Any]) -> torch.Tensor:
    """An observed site's terms; or a latent site's sum, with its Jacobian."""
    terms = site["fn"].log_prob(site["value"], *site["args"], **site["kwargs"])
    if isinstance(site["scale"], torch.Tensor) or site["scale"] != 1:
        terms = terms * site["scale"]
    if site["mask"] is not None:
        terms = torch.where(torch.as_tensor(site["mask"]), terms, 0.0)
    return terms if site["is_observed"] else terms.sum() + site["log_jacobian"]


def sites_at(model: Model, call: Call, parts: dict[str, torch.Tensor], raw: bool) -> Sites:
    return placed_sites(model, call, lambda name, _, like: parts[name].to(like.dtype), raw)
