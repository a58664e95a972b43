"""A kernel whose set-up looks for the posterior, also where the user said to start."""

from typing import Any, TypeVar

import jax

from minibatch_mcmc.approximation.starts import Starts
from minibatch_mcmc.arrays import HostArray
from minibatch_mcmc.model.arguments import Call
from numpyro_ext.driver.kernel import Kernel, Latents
from numpyro_ext.tracing.starts import starts_of

_Plan = TypeVar("_Plan")


class SearchingKernel(Kernel[_Plan]):
    _given: Latents | None = None

    def init(
        self,
        rng_key: HostArray,
        num_warmup: int,
        init_params: Latents | None = None,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        self._given = init_params
        try:
            return super().init(rng_key, num_warmup, init_params, *args, **kwargs)
        finally:
            self._given = None

    def starts(self, call: Call) -> Starts:
        given = self._given
        if given is None and self.init_strategy is not None:
            given = self._strategy_start(jax.random.key(0), call)
        return starts_of(self.model, self.outline, call, given)
