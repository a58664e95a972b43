"""The processes that share the rows. Each must make the same calls in the same order."""

import numpy as np

from minibatch_mcmc.arrays import Array, HostArray


class ProcessGroup:
    """Of one process. A host's subclass has those of its distributed engine."""

    rank, size = 0, 1

    def gathered(self, values: Array) -> Array:
        """Every process's `values`, along a new first axis."""
        return values[None]

    def summed(self, values: HostArray) -> HostArray:
        """Over the processes, inside a step."""
        return values

    def mean(self, values: Array) -> Array:
        return values if self.size == 1 else self.gathered(values).mean(0)

    def averaged(self, values: HostArray) -> HostArray:
        return values if self.size == 1 else self.summed(values) / self.size

    def from_first(self, values: HostArray) -> HostArray:
        return values if self.size == 1 else self.summed(values * int(self.rank == 0))

    def distinct(self, token: bytes) -> int:
        """How many different tokens the processes hold. All must be of one length."""
        return len(np.unique(self.gathered(np.frombuffer(token, np.uint8)), axis=0))

    def share(self, rows: int) -> range:
        """This process's part of a pass."""
        length = -(-rows // self.size)
        return range(min(self.rank * length, rows), min((self.rank + 1) * length, rows))

    def joined(self, mine: Array, rows: int) -> Array:
        """One value for each row, from those of each process's `share`."""
        if self.size == 1:
            return mine
        padded = np.pad(mine, (0, -(-rows // self.size) - len(mine)))
        return self.gathered(padded).ravel()[:rows]


ALONE = ProcessGroup()
