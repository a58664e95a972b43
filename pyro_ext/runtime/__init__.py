"""The core's `Runtime`, in torch."""

import array_api_compat.torch

from minibatch_mcmc.runtime.protocols import Runtime
from pyro_ext.runtime.arrays import TorchArrays, TorchBatches
from pyro_ext.runtime.control import TorchControl
from pyro_ext.runtime.random import TorchRandom
from pyro_ext.tracing.engine import TorchEngine


def runtime_of(engine: TorchEngine) -> Runtime:
    """On its device, and in its precision."""
    arrays, random = TorchArrays(engine), TorchRandom(engine.dtype, engine.device)
    return Runtime(
        array_api_compat.torch, arrays, TorchBatches(arrays), TorchControl(random), random, random
    )
