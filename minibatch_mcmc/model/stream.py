"""Rows that come only as batches, in an order that is not ours to choose."""

from typing import Protocol

from minibatch_mcmc.arrays import HostArray


class Stream(Protocol):
    """The model is traced on a short batch, whose arrays are the graph's `batch` nodes."""

    rows: int
    batch_size: int

    def next(self) -> list[HostArray]:
        """A `batch` node's `params` is its place in this list."""
