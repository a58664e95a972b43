"""What the zoo's models need from a host."""

from collections.abc import Callable
from typing import Any, ClassVar, Protocol

from minibatch_mcmc.arrays import Array, HostArray, Shape

# (name, shape, fan-in or 0 for a bias) -> that weight, drawn from its prior
NewWeight = Callable[[str, Shape, int], HostArray]
# (inputs, the source of its weights, outputs wanted per row) -> (rows, outputs)
Network = Callable[[HostArray, NewWeight, int], HostArray]


class Primitives(Protocol):
    xp: Any
    dist: Any
    sample: Any
    deterministic: Any
    factor: Any
    plate: Any
    pairwise: Any
    relu: Any
    softplus: Any

    def array(self, values: Any, like: HostArray = None) -> HostArray:
        """As floats, in the precision and on the device of `like`."""

    def labels(self, values: Any) -> HostArray:
        """As integers. Values that are not whole numbers are refused."""

    def read(self, values: HostArray) -> Array:
        """The values, unseen by whatever is tracing the model."""

    def remembered(
        self, name: str, summary: Callable[[Array], Array], shape: Shape, data: HostArray
    ) -> HostArray:
        """`summary(data)` as a site with one possible value, which each draw therefore carries.

        A prediction from those draws gets the training data's summary, not the new data's.
        """

    def solve_lower(self, lower: HostArray, right: HostArray) -> HostArray: ...

    def dense(self, X: HostArray, weight: Callable[[Shape], HostArray], width: int) -> HostArray:
        """A layer without a bias, whose weight has the host's usual order of axes."""

    def convolve(
        self, X: HostArray, weight: Callable[[Shape], HostArray], width: int, size: int, stride: int
    ) -> HostArray:
        """The same for a padded square convolution."""

    def normalise(self, X: HostArray, groups: int, gain: HostArray, bias: HostArray) -> HostArray:
        """Group normalisation."""

    def pool(self, X: HostArray) -> HostArray:
        """Each channel's mean over the image."""

    def adopt(self, module: Any, last_layer: bool) -> Network:
        """A user's own network."""


class OnHost:
    """A host's subclass supplies its primitives."""

    host: ClassVar[Primitives]
