"""Bound what JAX keeps of finished runs.

Its caches hold each compiled step, with its data, long after the `MCMC` is gone. A loop over a few
dozen fits would run out of memory.
"""

import jax

_MOST_BYTES, _MOST_STEPS = 2**28, 10
_kept: list[int] = []  # the bytes of data in each step since the caches were last cleared


def make_room(data: object, must_clear: bool = False) -> None:
    """For a step that holds `data`."""
    if must_clear or sum(_kept) > _MOST_BYTES or len(_kept) >= _MOST_STEPS:
        jax.clear_caches()
        _kept.clear()
    _kept.append(sum(array.nbytes for array in jax.tree.leaves(data)))
