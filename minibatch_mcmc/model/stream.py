"""Rows that come only as batches, in an order that is not ours to choose."""

from typing import Protocol

from minibatch_mcmc.arrays import HostArray


class Stream(Protocol):
    """The model is traced on a short batch, whose arrays are the graph's `Streamed` nodes."""

    rows: int
    batch_size: int
    example: list[HostArray]  # that batch, which stands first among the model's arguments

    def next(self) -> list[HostArray]:
        """One batch, with as many arrays as `example`."""
