"""Every private name of JAX and NumPyro that this package relies on."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import jax
from jaxlib import xla_client
from numpyro.infer import MCMC
from numpyro.infer.util import _unconstrain_params as unconstrained

__all__ = ["unconstrained"]


@functools.cache
def side_device() -> jax.sharding.Sharding:
    """A CPU device with its own synchronous runtime.

    Code compiled for it can be called from a host callback. On JAX's own devices that can deadlock,
    because the call queues behind the program that is waiting for the callback.
    """
    client: Any = xla_client.make_cpu_client(asynchronous=False, num_devices=1)
    device = client.devices()[0]
    return jax.NamedSharding(jax.sharding.Mesh([device], ("side",)), jax.P())


@contextlib.contextmanager
def outside_transformations() -> Iterator[None]:
    """Compute concrete values although the driver is tracing `init`, as under `pmap`."""
    with jax.core.eval_context(), jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), ())):
        yield


def mask_of(distribution: Any) -> Any:
    return distribution._mask


def run_arguments(mcmc: MCMC) -> tuple[tuple[Any, ...], dict[str, Any]]:
    return mcmc._args, mcmc._kwargs


class InitialisesEveryRun:
    """The driver skips `init` for a warm state unless this is None, and would miss new data."""

    _sample_fn = None


def adopt_results(mcmc: MCMC, call: Any, states: Any, last_state: Any) -> None:
    """Leave the driver as its own `run` would. It would copy the draws to flatten them."""
    (mcmc._args, mcmc._kwargs), mcmc._states, mcmc._last_state = call, states, last_state
    mcmc._states_flat = jax.tree.map(
        lambda x: x.reshape(x.shape[0] * x.shape[1], *x.shape[2:]), states
    )
