"""NUTS among several modes. Each draw first jumps, then runs in the coordinates of the mode it is in.

A trajectory that ends at another mode's point is refused, since the way back would have other
coordinates. NUTS is reversible, so that leaves the posterior unchanged.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from minibatch_mcmc.approximation.jumps import Jumps
from minibatch_mcmc.arrays import HostArray
from minibatch_mcmc.runtime.protocols import Key, Runtime


class Chart(NamedTuple):
    """`theta = mean + root @ position`. Jumps alone move along tails, where NUTS would crawl. In
    their place NUTS moves standard normals that touch nothing, so that its shape stays the same.
    """

    mean: HostArray
    root: HostArray
    is_idle: HostArray

    def idle_energy(self, xp: Any, position: HostArray) -> HostArray:
        return xp.sum(self.is_idle * position * position, axis=-1) / 2


def entered(runtime: Runtime, jumps: Jumps, theta: HostArray, key: Key) -> tuple[Chart, HostArray]:
    """The chart around `theta`, and its position there."""
    xp = runtime.xp
    mean, root, position = jumps.mixture.chart(xp, theta)
    is_idle = xp.all(root == 0, axis=0)
    return Chart(mean, root, is_idle), position + is_idle * runtime.random.normal(
        key, theta.shape[0]
    )


def jumped(
    runtime: Runtime,
    jumps: Jumps,
    theta: HostArray,
    key: Key,
    log_density: Callable[[HostArray], HostArray],
) -> HostArray:
    return jumps.taken(runtime, theta, key, lambda a, b: log_density(b) - log_density(a))


def stays(xp: Any, jumps: Jumps, before: HostArray, after: HostArray) -> HostArray:
    owners = jumps.mixture.owners(xp, xp.stack([before, after]))
    return owners[0] == owners[1]
