"""The user's model on all its rows."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro import handlers
from numpyro.distributions import ImproperUniform, biject_to, constraints
from numpyro.primitives import Message, Messenger

from minibatch_mcmc.arrays import Array, HostArray
from minibatch_mcmc.data.mapped import MappedArguments
from minibatch_mcmc.model.lines import present_line
from minibatch_mcmc.model.validation import check_latent
from numpyro_ext.driver.caches import forget_edited_arrays
from numpyro_ext.host_internals import outside_transformations

Model = Callable[..., Any]


class _AllRows(Messenger):
    def process_message(self, msg: Message) -> None:
        if msg["type"] == "sample":
            msg["line"] = present_line()
        if msg["type"] == "plate" and msg["value"] is None:
            size, _ = msg["args"]
            rows = np.arange(size, dtype=jnp.result_type(int))
            msg["args"], msg["value"] = (size, None), jax.device_put(rows)


def _canonical_dtype(array: Array) -> Any:
    return jax.dtypes.canonicalize_dtype(array.dtype.newbyteorder("="))


def _shared(array: Array) -> HostArray:
    with outside_transformations():
        return jax.device_put(array, jax.local_devices(backend="cpu")[0], may_alias=True)


class FullModel:
    """Ignores every plate's `subsample_size`. ArviZ reads the observed data through this."""

    def __init__(self, model: Model) -> None:
        self.__wrapped__, self.mapped = model, MappedArguments(_canonical_dtype, _shared)

    def __eq__(self, other: object) -> bool:
        """`Gibbs` requires its blocks' models to be equal."""
        return bool(
            self.__wrapped__ == getattr(other, "__wrapped__", other) or self.__wrapped__ == other
        )

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        args, kwargs = self.mapped((args, kwargs))
        with _AllRows():
            return self.__wrapped__(*args, **kwargs)


class PotentialModel:
    """A bare energy function as a model. The starting values give the latents' shapes."""

    def __init__(self, potential_fn: Any) -> None:
        self._potential_fn = potential_fn
        self.shapes: dict[str, tuple[int, ...]] = {}

    def __call__(self) -> None:
        flat = {
            name: ImproperUniform(constraints.real, (), shape)
            for name, shape in self.shapes.items()
        }
        latents = {name: numpyro.sample(name, prior) for name, prior in flat.items()}
        numpyro.factor("potential", -self._potential_fn(latents))


def is_latent(site: Message) -> bool:
    return bool(site["type"] == "sample" and not site["is_observed"])


def is_observed(site: Message) -> bool:
    return bool(site["type"] == "sample" and site["is_observed"])


def free_shape(site: Message, raw: bool) -> tuple[int, ...]:
    shape = site["kwargs"]["sample_shape"] + site["fn"].shape()
    return tuple(shape if raw else biject_to(site["fn"].support).inverse_shape(shape))


def prototype_trace(model: Model, args: Any, kwargs: Any, raw: bool) -> dict[str, Message]:
    """One run with each latent at the origin of its unconstrained space, so flat priors work.

    Every reading of a model begins with it.
    """
    forget_edited_arrays()

    def origin(site: Message) -> Any:
        if not is_latent(site):
            return None
        if raw:
            return jnp.zeros(
                free_shape(site, raw), int if site["fn"].support.is_discrete else float
            )
        check_latent(site["name"], site["fn"].support.is_discrete)
        return biject_to(site["fn"].support)(jnp.zeros(free_shape(site, raw)))

    started = handlers.substitute(handlers.seed(model, 0), substitute_fn=origin)
    return dict(handlers.trace(started).get_trace(*args, **kwargs))
