"""What a host hands to a kernel, and what the kernel makes of it before the first draw."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from minibatch_mcmc.approximation.jumps import Jumps
from minibatch_mcmc.approximation.starts import Starts
from minibatch_mcmc.approximation.whitening import Whitening
from minibatch_mcmc.arrays import HostArray
from minibatch_mcmc.kernels.chain import Chain
from minibatch_mcmc.model.arguments import Call
from minibatch_mcmc.model.bound import BoundModel
from minibatch_mcmc.model.traced import TracedModel
from minibatch_mcmc.runtime.protocols import Runtime


class Problem(NamedTuple):
    model: TracedModel
    call: Call  # with a short batch in place of a loader
    arguments: Mapping[str, HostArray]  # the arrays in it, by the names that the user knows
    runtime: Runtime
    starts: Callable[[], Starts]
    bind: Callable[[Call], BoundModel]  # traces the same model on other data
    given: frozenset[str] = frozenset()  # the sites that another block of a `Gibbs` moves


class NutsTuning(NamedTuple):
    is_dense: bool = False
    target_acceptance: float = 0.8
    depths: tuple[int, int] = (10, 10)  # the most, in warm-up and after it


class Nuts(NamedTuple):
    """Stands for the host's own NUTS on all rows, with what the set-up has learnt."""

    steps_per_draw: int
    whitening: Whitening | None = None
    jumps: Jumps | None = None  # if there are several modes or a heavy tail
    tuning: NutsTuning = NutsTuning()

    @property
    def has_charts(self) -> bool:
        """Whether its draws jump. Jumps that are seldom accepted only give it its starts."""
        return bool(self.jumps and (self.jumps.anywhere or self.jumps.carried))


class Plan(NamedTuple):
    """The same model, data and options always give the same plan."""

    chain: Chain[Any] | Nuts
    settings: dict[str, Any]  # for the attributes of an ArviZ posterior
    model: TracedModel  # as the chain reads it
    fingerprint: bytes = b""  # of all that it was made from; empty if it may not be reused
