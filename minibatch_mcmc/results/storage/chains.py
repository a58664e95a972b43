"""What a run in a folder needs of a host."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

from minibatch_mcmc.arrays import Array
from minibatch_mcmc.graph.nodes import Node
from minibatch_mcmc.model.bound import BoundModel
from minibatch_mcmc.model.traced import TracedModel
from minibatch_mcmc.results.storage.draws import Groups

Position = dict[str, Array]  # by latent site, in coordinates that no set-up can change


class Counts(NamedTuple):
    chains: int
    warmup: int
    draws: int  # kept in each chain


class Chains(Protocol):
    """A host's kernel and driver. How the steps are grouped into calls must not change a draw."""

    model: BoundModel
    counts: Counts
    kernel: Any
    given: Mapping[str, Any]  # the driver's settings, by the host's names
    software: str  # see `formulas.software`

    def graphs(self) -> tuple[TracedModel, Mapping[str, Node]]:
        """The model's; and, in a host that keeps more than the latents, those of a draw's sites."""

    def start(self, chain: int, position: Position | None = None, steps: int = 0) -> None:
        """Begin a chain's warm-up. It has taken `steps` before, if it begins at `position`."""

    def settings(self) -> Mapping[str, Any]:
        """Those that the kernel chose."""

    def advance(self, most: int, is_warmup: bool) -> tuple[int, Groups]:
        """Make between one and `most` draws, and give their number."""

    def state(self) -> dict[str, Array]: ...

    def restore(self, state: Mapping[str, Array]) -> bool:
        """Into the chain that was started, if it fits."""

    def position(self) -> Position:
        """Where the present state stands, as the present set-up reads it."""

    def theta(self, position: Position) -> Array:
        """The same as the model's flat vector of unconstrained latents."""

    def position_in_format_1(
        self, state: Mapping[str, Array], last_draw: Position
    ) -> Position | None:
        """As much as is known. `last_draw` is empty in warm-up."""
