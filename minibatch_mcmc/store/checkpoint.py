"""A chain's state on disk. A write replaces the file at once, and keeps the one before."""

import hashlib
import json
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors.numpy

from minibatch_mcmc.arrays import Array
from minibatch_mcmc.data.storage import digest

_NEWEST, _PREVIOUS, _PARTIAL = (f"checkpoint{x}.safetensors" for x in ("", ".previous", ".partial"))


class Checkpoint(NamedTuple):
    chain: int
    steps: int  # that this chain has taken, warm-up included
    checksums: dict[str, int]  # of all the draws so far, by variable
    state: dict[str, Array]


def save(folder: Path, checkpoint: Checkpoint) -> None:
    progress = json.dumps(checkpoint[:3])
    state = {name: np.require(x, requirements="C") for name, x in checkpoint.state.items()}
    metadata = {"progress": progress, "sha256": _digest(progress, state)}
    with (folder / _PARTIAL).open("wb") as file:
        file.write(safetensors.numpy.save(state, metadata))
        file.flush()
        os.fsync(file.fileno())
    if (folder / _NEWEST).exists():
        (folder / _NEWEST).replace(folder / _PREVIOUS)
    (folder / _PARTIAL).replace(folder / _NEWEST)


def load(folder: Path) -> Checkpoint | None:
    """The newest that is whole, or None if none was ever written."""
    paths = [path for path in (folder / _NEWEST, folder / _PREVIOUS) if path.exists()]
    for path in paths:
        if checkpoint := _read(path):
            if path != paths[0]:
                paths[0].unlink()  # or the next write would keep it in place of the good one
            return checkpoint
    if paths:
        raise ValueError(
            f"Every checkpoint in {folder} is damaged. `open_run` still reads the draws so far. "
            "Delete the checkpoint files to make the same draws again from the start."
        )
    return None


def _read(path: Path) -> Checkpoint | None:
    try:
        with safetensors.safe_open(path, "np") as file:
            metadata = file.metadata() or {}
        state = safetensors.numpy.load_file(path)
    except safetensors.SafetensorError:
        return None
    if _digest(metadata.get("progress", ""), state) != metadata.get("sha256"):
        return None
    chain, steps, checksums = json.loads(metadata["progress"])
    return Checkpoint(chain, steps, checksums, state)


def _digest(progress: str, state: dict[str, Array]) -> str:
    parts = [progress, *(name + digest(state[name]) for name in sorted(state))]
    return hashlib.sha256("".join(parts).encode()).hexdigest()
