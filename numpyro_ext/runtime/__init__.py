"""The core's `Runtime`, in JAX."""

import jax.numpy as jnp

from minibatch_mcmc.runtime.protocols import Runtime
from numpyro_ext.runtime.arrays import JaxArrays
from numpyro_ext.runtime.batches import JaxBatches
from numpyro_ext.runtime.control import JaxControl
from numpyro_ext.runtime.random import CounterHash, Threefry

RUNTIME = Runtime(jnp, JaxArrays(), JaxBatches(), JaxControl(), Threefry(), CounterHash())
