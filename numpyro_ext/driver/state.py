"""What the states of all our kernels have in common."""

import dataclasses
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp

from minibatch_mcmc.arrays import HostArray

DEFAULT_FIELDS = ("z", "diverging", "rows_read", "accept_prob", "step_size")


class _Adaptation(NamedTuple):
    step_size: HostArray


@dataclasses.dataclass(frozen=True)
class KernelState:
    """Subclasses also give `z` and the other `DEFAULT_FIELDS`, as fields or properties."""

    rng_key: HostArray
    is_resumed: HostArray  # the driver has just started a run from this state

    def _replace(self, **changes: Any) -> Self:
        """The driver calls this to renew the key, the only sign that the data may have changed."""
        if "rng_key" in changes:
            changes["is_resumed"] = jnp.ones_like(self.is_resumed)
        return dataclasses.replace(self, **changes)

    @property
    def adapt_state(self) -> _Adaptation:
        """For `extra_fields=("adapt_state.step_size",)`, as with NUTS."""
        return _Adaptation(self.step_size)  # type: ignore[attr-defined]


def is_batch_of_keys(rng_key: HostArray) -> bool:
    return bool(jax.eval_shape(jax.random.key_data, rng_key).ndim > 1)


def when(condition: HostArray, update: Any, value: Any) -> Any:
    """`update(value)` if `condition`. Under `vmap`, `cond` would run the update at every step."""
    loop = jax.lax.while_loop
    return loop(lambda s: s[0], lambda s: (False, update(s[1])), (condition, value))[1]
