"""Run chains one after another, and save their draws and state as they go."""

import os
import time
from functools import cached_property
from pathlib import Path
from typing import Any

import filelock
import numpy as np
from tqdm.auto import tqdm

from minibatch_mcmc.kernels.options import check_number
from minibatch_mcmc.results.storage import checkpoint
from minibatch_mcmc.results.storage.chains import Chains
from minibatch_mcmc.results.storage.checkpoint import Checkpoint
from minibatch_mcmc.results.storage.draws import DrawStore, Groups
from minibatch_mcmc.results.storage.files import make_folder
from minibatch_mcmc.results.storage.folder import DRAWS, LOCK, Manifest, check_usable
from minibatch_mcmc.results.storage.formulas import formulas
from minibatch_mcmc.results.storage.identity import Density, identify
from minibatch_mcmc.results.storage.resume import changes_at_position, resume, with_position

_MOST_BYTES = 2**26  # of draws in memory
_LONGEST_CALL = 0.2  # seconds between looks at the clock, where a draw is shorter than that


def run_in_segments(
    chains: Chains, folder: str | os.PathLike[str], seconds: float, has_bar: bool
) -> Groups:
    """All the draws, as (chain, draw, ...)."""
    check_number("save_every", seconds, allow_zero=True)
    folder = Path(folder)
    if getattr(chains.kernel.options, "distributed", False):
        raise ValueError("A run with `distributed=True` cannot be checkpointed.")
    check_usable(folder)
    segments = _Segments(chains, folder, seconds)
    make_folder(folder)
    try:
        lock = filelock.FileLock(folder / LOCK).acquire(blocking=False)
    except filelock.Timeout:
        raise ValueError(f"Another process is running in {folder}.") from None
    with lock:
        check_usable(folder)
        return segments.run(has_bar)


class _Segments:
    def __init__(self, chains: Chains, folder: Path, seconds: float) -> None:
        self._chains, self._folder, self._seconds = chains, folder, seconds
        self._counts, self._stride, kernel = chains.counts, 1, chains.kernel
        self._density = Density(chains.model)
        given = {"kernel": type(kernel).__name__, "init_strategy": kernel.init_strategy}
        identity = identify(self._density, kernel.options, {**given, **chains.given})
        model, self._recorded = chains.graphs()
        by_site = formulas(model, self._recorded)
        self._manifest = Manifest(folder, identity, chains.software, by_site)

    @cached_property
    def _store(self) -> DrawStore:
        """Made once a chain has started, so that a model that cannot run leaves the folder free."""
        shape = self._counts.chains, self._counts.draws
        return DrawStore(self._folder / DRAWS, shape, self._chains.model.plates)

    def run(self, has_bar: bool) -> Groups:
        last, length = self._begin(), self._counts.warmup + self._counts.draws
        total, done = self._counts.chains * length, last.chain * length + last.steps
        with tqdm(total=total, initial=done, unit="draw", disable=not has_bar) as bar:
            for chain in range(last.chain, self._counts.chains):
                if chain > last.chain:
                    self._chains.start(chain)
                    last = Checkpoint({}, {}, chain, 0, last.checksums)
                if last.steps < length:
                    self._manifest.update()
                    self._store.describe(self._chains.settings())
                while last.steps < length:
                    last = self._saved(self._segment(last, bar))
        return self._store.read(last.checksums)

    def _begin(self) -> Checkpoint:
        chains = self._chains
        self._manifest.claim()
        if (last := checkpoint.load(self._folder)) is None:
            chains.start(0)
            return Checkpoint({}, {}, 0, 0, {})
        last = with_position(chains, last, self._store)
        self._manifest.refuse(
            changes_at_position(chains, last, self._store, self._density, self._recorded)
        )
        return resume(chains, last)

    def _saved(self, last: Checkpoint) -> Checkpoint:
        """With the present state."""
        chains, position = self._chains, self._chains.position()
        is_warm = last.steps > self._counts.warmup
        density = self._density.at(chains.theta(position)) if is_warm else None
        checkpoint.save(
            self._folder, last._replace(state=chains.state(), position=position, density=density)
        )
        return last._replace(state={}, position={})  # a large model's are worth freeing

    def _segment(self, last: Checkpoint, bar: Any) -> Checkpoint:
        """Until the time is up, the draws fill their memory, or the phase ends."""
        first = last.steps - self._counts.warmup
        is_warmup = first < 0 or last.retuning > 0
        due = last.retuning or (-first if is_warmup else self._counts.draws - first)
        parts: list[Groups] = []
        began, size, made = time.monotonic(), 0, 0
        while True:
            before = time.monotonic()
            count, groups = self._chains.advance(min(self._stride, due - made), is_warmup)
            is_quick = time.monotonic() - before < min(_LONGEST_CALL, self._seconds) / 2
            self._stride = 2 * count if is_quick else max(count // 2, 1)
            made += count
            bar.set_description("warm-up" if is_warmup else "sample", refresh=False)
            bar.update(0 if last.retuning else count)
            if not is_warmup:
                parts.append(groups)
                size += sum(x.nbytes for group in groups.values() for x in group.values())
            if made == due or size >= _MOST_BYTES or time.monotonic() - began >= self._seconds:
                break
        if parts:
            joined = {
                group: {
                    name: np.concatenate([part[group][name] for part in parts]) for name in names
                }
                for group, names in parts[0].items()
            }
            self._store.write(last.chain, first, joined, last.checksums)
        if last.retuning:
            return last._replace(retuning=last.retuning - made)
        return last._replace(steps=last.steps + made)
