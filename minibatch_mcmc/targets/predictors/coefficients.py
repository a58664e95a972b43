"""The values, computed from the latents without row data, in which predictors are affine."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from minibatch_mcmc.arrays import Array, HostArray, HostFunction
from minibatch_mcmc.graph.engine import Engine
from minibatch_mcmc.graph.nodes import Node

LINKS: dict[str, Callable[[Any, HostArray], HostArray]] = {
    "identity": lambda xp, x: x,
    "reciprocal": lambda xp, x: 1 / x,
    "log": lambda xp, x: xp.log(x),
    "logit": lambda xp, x: xp.log(x) - xp.log1p(-x),
}


@dataclass(frozen=True)
class Lookup:
    """The elements of a small node, after a link."""

    node: Node
    link: str

    @property
    def size(self) -> int:
        return self.node.size

    @property
    def nodes(self) -> tuple[Node, ...]:
        return (self.node,)

    def at(self, engine: Engine, values: Mapping[Node, HostArray], index: Array) -> HostArray:
        flat = engine.xp.reshape(values[self.node], (-1,))
        if not np.array_equal(index, np.arange(self.size)):
            flat = flat[engine.to_host(index)]
        return LINKS[self.link](engine.xp, flat)


@dataclass(frozen=True)
class Product:
    """Each element of one block times each element of another, as in `scale * z[group]`."""

    left: Block
    right: Block

    @property
    def size(self) -> int:
        return self.left.size * self.right.size

    @property
    def nodes(self) -> tuple[Node, ...]:
        return self.left.nodes + self.right.nodes

    def at(self, engine: Engine, values: Mapping[Node, HostArray], index: Array) -> HostArray:
        left, right = np.divmod(index, self.right.size)
        return self.left.at(engine, values, left) * self.right.at(engine, values, right)


Block = Lookup | Product


class Coefficients:
    """Numbers the block elements that some row uses, which makes them one vector."""

    def __init__(self, uses: Iterable[tuple[Block, Array]]) -> None:
        flags: dict[Block, Array] = {}
        for block, index in uses:
            flags.setdefault(block, np.zeros(block.size, bool))[index] = True
        self._used = {block: np.flatnonzero(flag) for block, flag in flags.items()}
        self._position: dict[Block, Array] = {}
        self.size = 0
        for block, flag in flags.items():
            self._position[block] = (self.size + np.cumsum(flag) - 1).astype(np.int32)
            self.size += len(self._used[block])

    def position(self, block: Block, index: Array) -> Array:
        """Where these elements of `block` stand in the vector."""
        return self._position[block][index]

    def function(self, engine: Engine, latent: Node) -> HostFunction:
        """The vector as a function of the latents, on host arrays."""
        nodes = [node for block in self._used for node in block.nodes]
        node_values = engine.function(latent, nodes)

        def vector(theta: HostArray) -> HostArray:
            values = dict(zip(nodes, node_values(theta), strict=True))
            parts = [block.at(engine, values, index) for block, index in self._used.items()]
            return engine.xp.concat(parts) if len(parts) > 1 else parts[0]

        return vector
