"""The record of consecutive steps of a chain."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from minibatch_mcmc.arrays import Array


class Steps(NamedTuple):
    """One entry per step, or per draw, along the first axis."""

    position: Array
    acceptance_rate: Array
    rows_read: Array
    step_size: Array
    diverging: Array
    lp: Array  # the surrogate's log density

    @staticmethod
    def join(parts: Sequence[Steps]) -> Steps:
        return Steps(*map(np.concatenate, zip(*parts, strict=True)))

    def grouped(self, size: int) -> Steps:
        """One draw from every `size` steps."""
        return Steps(
            self.position[size - 1 :: size],
            self.acceptance_rate.reshape(-1, size).mean(1),
            self.rows_read.reshape(-1, size).sum(1),
            self.step_size[size - 1 :: size],
            np.asarray(self.diverging.reshape(-1, size).any(1)),
            self.lp[size - 1 :: size],
        )
