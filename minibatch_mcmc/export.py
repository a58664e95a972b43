"""Draws and their statistics as the installed ArviZ's own container."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from minibatch_mcmc.arrays import Array

MOST_LOG_LIKELIHOOD_BYTES = 4 * 2**30
Groups = dict[str, dict[str, Array]]


def check_finished(kernel: Any, base: type, has_run: bool) -> None:
    if not isinstance(kernel, base):
        raise TypeError(f"{type(kernel).__name__} is not one of our kernels.")
    if not has_run:
        raise ValueError("There are no draws yet: call `mcmc.run` first.")


def build_inference_data(
    groups: Groups,
    settings: Mapping[str, Any],
    plates: Mapping[str, Sequence[str]],
    coords: Mapping[str, Any] | None,
    dims: Mapping[str, Sequence[str]] | None,
) -> Any:
    """An `InferenceData` under ArviZ 0.23, a `DataTree` under 1.x. Plates name axes by default."""
    import arviz  # takes seconds, which a run that is not exported need not wait for

    groups = {name: arrays for name, arrays in groups.items() if arrays}
    naming = {"coords": coords, "dims": {k: list(v) for k, v in {**plates, **(dims or {})}.items()}}
    if arviz.__version__.startswith("0."):
        result = arviz.from_dict(**groups, **naming)
    else:
        result = arviz.from_dict(groups, **naming)
    result["posterior"].attrs.update(settings)
    return result


def pointwise_log_likelihood(
    posterior: Mapping[str, Array], terms: Callable[[dict[str, Array]], Mapping[str, Array]]
) -> dict[str, Array]:
    """Evaluate one draw at a time, so that only the result takes memory."""
    draws = next(iter(posterior.values())).shape[:2]
    result: dict[str, Array] = {}
    for at in np.ndindex(draws):
        values = terms({name: value[at] for name, value in posterior.items()})
        if not result:
            _check_size(math.prod(draws), sum(value.nbytes for value in values.values()))
            result = {name: np.empty(draws + v.shape, v.dtype) for name, v in values.items()}
        for name, value in values.items():
            result[name][at] = value
    return result


def _check_size(draws: int, bytes_per_draw: int) -> None:
    if draws * bytes_per_draw > MOST_LOG_LIKELIHOOD_BYTES:
        raise ValueError(
            f"The pointwise log likelihood would take {draws * bytes_per_draw / 2**30:.1f} GiB, and "
            f"the limit is {MOST_LOG_LIKELIHOOD_BYTES // 2**30} GiB. Keep at most "
            f"{MOST_LOG_LIKELIHOOD_BYTES // bytes_per_draw:,} draws in all, or score held-out rows."
        )
