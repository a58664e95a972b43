"""Let a kernel be one block of `numpyro.infer.Gibbs`."""

import copy
from collections.abc import Callable
from typing import Any, Self

import jax
from numpyro.infer.gibbs import GIBBS_SITES_KWARG
from numpyro.util import identity

from minibatch_mcmc.arrays import HostArray
from minibatch_mcmc.model.arguments import Call
from numpyro_ext.driver.kernel import Kernel
from numpyro_ext.driver.state import Latents
from numpyro_ext.tracing.full_model import Model


class GibbsBlock(Kernel):
    """The other blocks' sites are inputs of the traced model, so it needs no conditioning."""

    def init(
        self,
        rng_key: HostArray,
        num_warmup: int,
        init_params: Latents | None = None,
        model_args: tuple[Any, ...] = (),
        model_kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = dict(model_kwargs or {})
        siblings = kwargs.pop(GIBBS_SITES_KWARG, {})
        self._given = frozenset(siblings)
        start = init_params and {**init_params, **siblings}
        return super().init(rng_key, num_warmup, start, model_args, kwargs)

    def step(self, state: Any, call: Call) -> Any:
        data = call[0], {k: x for k, x in call[1].items() if k != GIBBS_SITES_KWARG}
        if self._given and not any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(data)):
            self.read(data)  # `Gibbs` skips `init` for a warm state, and the data may be new
        return super().step(state, call)

    def postprocess_fn(self, model_args: Any, model_kwargs: Any) -> Callable[[Latents], Latents]:
        return identity if self._given else super().postprocess_fn(model_args, model_kwargs)

    def refresh(self, state: Any, model_args: Any, model_kwargs: Any) -> Any:
        """Nothing in the state depends on the other blocks."""
        return state

    def wrap_model(self, wrapper: Callable[[Model], Model]) -> Self:
        return copy.copy(self)
