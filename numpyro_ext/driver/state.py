"""What the driver's states have in common."""

import dataclasses
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp

from minibatch_mcmc.arrays import HostArray
from minibatch_mcmc.kernels.chain import STATISTIC_TYPES

Latents = dict[str, HostArray]
STATIC = {"static": True}  # the metadata of a field that is no array


def field_name(statistic: str) -> str:
    """NumPyro's, for ArviZ's."""
    return {"acceptance_rate": "accept_prob", "n_steps": "num_steps"}.get(statistic, statistic)


class _Adaptation(NamedTuple):
    step_size: HostArray


@dataclasses.dataclass(frozen=True)
class KernelState:
    """Subclasses also give `z`, `i` and the kernel's statistics, as fields or properties."""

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


@dataclasses.dataclass(frozen=True)
class ChainState(KernelState):
    """Of one of the core's chains. With a progress bar, each array costs time at every draw."""

    statistics: HostArray
    names: tuple[str, ...] = dataclasses.field(metadata=STATIC)  # of the statistics' fields

    def __getattr__(self, name: str) -> Any:
        names = vars(self).get("names", ())
        if name == "potential_energy" and "lp" in names:
            return -self.lp
        if name not in names:
            raise AttributeError(
                f"This run's steps have no `{name}`, since they are not those of NUTS. Their fields "
                f'are z, i, {", ".join(names)}. `TunaMH(model, route="nuts")` has all of NUTS\'s.'
            )
        kinds = {field_name(statistic): kind for statistic, kind in STATISTIC_TYPES.items()}
        return self.statistics[..., names.index(name)].astype(kinds.get(name, float))

    def __getitem__(self, name: str) -> Any:
        """The driver tries this for a field that is no attribute, and would hide why it is none."""
        return getattr(self, name)

    __iter__ = None

    def progress(self) -> str:
        values = dict(zip(self.names, self.statistics.tolist(), strict=True))
        values |= {k.removeprefix("mean_"): x for k, x in values.items() if k.startswith("mean_")}
        return ". ".join(text.format(values[k]) for k, text in _PROGRESS.items() if k in values)


_PROGRESS = {
    "rows_read": "{:,.1f} rows read per draw",
    "step_size": "step size={:.2e}",
    "accept_prob": "acc. prob={:.2f}",
}


def is_batch_of_keys(rng_key: HostArray) -> bool:
    return bool(jax.eval_shape(jax.random.key_data, rng_key).ndim > 1)
