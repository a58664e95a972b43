"""Take up a chain from its checkpoint, although the kernel's set-up may have changed since.

A state holds its position in coordinates that the set-up chose, and another release or machine may
choose others. So a state counts only if it still gives the position that was stored beside it.
"""

from collections.abc import Mapping

import numpy as np

from minibatch_mcmc.graph.nodes import Node
from minibatch_mcmc.numerics.arrays import is_near
from minibatch_mcmc.results.storage.chains import Chains, Position
from minibatch_mcmc.results.storage.checkpoint import Checkpoint
from minibatch_mcmc.results.storage.draws import DrawStore
from minibatch_mcmc.results.storage.identity import LOOSE, Density, differences

_ROUNDING = 16  # units in the last place of a site's largest value


def with_position(chains: Chains, last: Checkpoint, store: DrawStore) -> Checkpoint:
    if last.position:
        return last
    position = chains.position_in_format_1(last.state, _last_draw(chains, last, store))
    return last._replace(position=position or {})


def changes_at_position(
    chains: Chains,
    last: Checkpoint,
    store: DrawStore,
    density: Density,
    recorded: Mapping[str, Node],
) -> list[str]:
    """What in the model no longer gives the values that were stored where the chain stands."""
    if last.density:
        present = density.at(chains.theta(last.position))
        if changed := differences(last.density, present, LOOSE):
            return changed
    if not (recorded and last.checksums):
        return []
    names = set(store.sites(last.checksums)) ^ set(recorded)
    if not names and not last.retuning and (draw := _last_draw(chains, last, store)):
        theta = chains.theta(last.position)
        values = chains.model.traced.engine.run(list(recorded.values()), theta)
        noise = _ROUNDING * np.finfo(theta.dtype).eps * np.abs(theta).max(initial=1)
        pairs = zip(recorded, values, strict=True)
        names = {name for name, x in pairs if not is_near(draw[name], x, LOOSE, noise)}
    return [f"the model's site '{name}'" for name in sorted(names)]


def resume(chains: Chains, last: Checkpoint) -> Checkpoint:
    """Put `chains` in its state, or else at its position with a warm-up due. Gives what is due."""
    for chain in sorted({0, last.chain}):  # later chains reuse the first one's set-up
        chains.start(chain)
    if chains.restore(last.state) and last.position and _agree(last.position, chains.position()):
        return last
    chains.start(last.chain, last.position, last.steps)
    if last.steps <= chains.counts.warmup:
        return last._replace(steps=0)
    return last._replace(retuning=chains.counts.warmup)


def _last_draw(chains: Chains, last: Checkpoint, store: DrawStore) -> Position:
    made = last.steps - chains.counts.warmup
    return store.draw(last.chain, made - 1, last.checksums) if made > 0 else {}


def _agree(stored: Position, present: Position) -> bool:
    return all(
        is_near(x, present[name], _ROUNDING * np.finfo(x.dtype).eps if x.dtype.kind == "f" else 0)
        for name, x in stored.items()
    )
