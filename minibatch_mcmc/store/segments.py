"""Run chains one after another, and save their draws and state as they go."""

import os
import time
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import filelock
import numpy as np
from tqdm.auto import tqdm

from minibatch_mcmc.arrays import Array
from minibatch_mcmc.fit import BoundModel
from minibatch_mcmc.options import check_number
from minibatch_mcmc.store import checkpoint
from minibatch_mcmc.store.checkpoint import Checkpoint
from minibatch_mcmc.store.draws import DrawStore, Groups
from minibatch_mcmc.store.folder import DRAWS, LOCK, check_usable, claim
from minibatch_mcmc.store.identity import identify

_MOST_BYTES = 2**26  # of draws in memory
_LONGEST_CALL = 0.2  # seconds between looks at the clock, where a draw is shorter than that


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

    def start(self, chain: int, state: Mapping[str, Array] | None) -> Mapping[str, Any]:
        """Begin or resume a chain, and give the kernel's chosen settings."""

    def advance(self, most: int, is_warmup: bool) -> tuple[int, Groups]:
        """Make between one and `most` draws, and give their number."""

    def state(self) -> dict[str, Array]: ...


def run_in_segments(
    chains: Chains, folder: str | os.PathLike[str], seconds: float, has_bar: bool
) -> Groups:
    """All the draws, as (chain, draw, ...)."""
    check_number("save_every", seconds, allow_zero=True)
    kernel, folder = chains.kernel, Path(folder)
    if getattr(kernel.options, "distributed", False):
        raise ValueError("A run with `distributed=True` cannot be checkpointed.")
    check_usable(folder)
    given = {"kernel": type(kernel).__name__, "init_strategy": kernel.init_strategy, **chains.given}
    identity = identify(chains.model, kernel.options, given)
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(folder / LOCK).acquire(blocking=False)
    except filelock.Timeout:
        raise ValueError(f"Another process is running in {folder}.") from None
    with lock:
        check_usable(folder)
        claim(folder, identity)
        return _Segments(chains, folder, seconds).run(checkpoint.load(folder), has_bar)


class _Segments:
    def __init__(self, chains: Chains, folder: Path, seconds: float) -> None:
        self._chains, self._folder, self._seconds = chains, folder, seconds
        self._counts, self._stride = chains.counts, 1

    @cached_property
    def _store(self) -> DrawStore:
        """Made once a chain has started, so that a model that cannot run leaves the folder free."""
        shape = self._counts.chains, self._counts.draws
        return DrawStore(self._folder / DRAWS, shape, self._chains.model.plates)

    def run(self, last: Checkpoint | None, has_bar: bool) -> Groups:
        first, steps, checksums, state = last or (0, 0, {}, None)
        length = self._counts.warmup + self._counts.draws
        total, done = self._counts.chains * length, first * length + steps
        with tqdm(total=total, initial=done, unit="draw", disable=not has_bar) as bar:
            for chain in range(first, self._counts.chains):
                settings = self._chains.start(chain, state)
                self._store.describe(settings)
                while steps < length:
                    steps = self._segment(chain, steps, checksums, bar)
                    checkpoint.save(
                        self._folder, Checkpoint(chain, steps, checksums, self._chains.state())
                    )
                steps, state = 0, None
        return self._store.read(checksums)

    def _segment(self, chain: int, steps: int, checksums: dict[str, int], bar: Any) -> int:
        """Until the time is up, the draws fill their memory, or the phase ends."""
        warmup = self._counts.warmup
        is_warmup, first = steps < warmup, steps - warmup
        end = warmup if is_warmup else warmup + self._counts.draws
        parts: list[Groups] = []
        began, size = time.monotonic(), 0
        while True:
            before = time.monotonic()
            count, groups = self._chains.advance(min(self._stride, end - steps), is_warmup)
            is_quick = time.monotonic() - before < min(_LONGEST_CALL, self._seconds) / 2
            self._stride = 2 * count if is_quick else max(count // 2, 1)
            steps += count
            bar.set_description("warm-up" if is_warmup else "sample", refresh=False)
            bar.update(count)
            if not is_warmup:
                parts.append(groups)
                size += sum(x.nbytes for group in groups.values() for x in group.values())
            if steps == end or size >= _MOST_BYTES or time.monotonic() - began >= self._seconds:
                break
        if parts:
            joined = {
                group: {
                    name: np.concatenate([part[group][name] for part in parts]) for name in names
                }
                for group, names in parts[0].items()
            }
            self._store.write(chain, first, joined, checksums)
        return steps
