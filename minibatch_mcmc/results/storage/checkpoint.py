"""A chain's state on disk. A write replaces the file at once, and keeps the one before."""

import hashlib
import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy

from minibatch_mcmc.arrays import Array
from minibatch_mcmc.numerics.chunks import digest
from minibatch_mcmc.results.storage.files import write_durably

_NEWEST, _PREVIOUS = "checkpoint.safetensors", "checkpoint.previous.safetensors"
_POSITION = "position/"  # begins the names of those arrays in the file


class Checkpoint(NamedTuple):
    """Format 1 has no `position`, and none of the fields with a default."""

    state: dict[str, Array]  # the kernel's, in the coordinates that its set-up chose
    position: dict[str, Array]  # by latent site, in the model's own coordinates
    chain: int
    steps: int  # that this chain has taken, warm-up included
    checksums: dict[str, int]  # of all the draws so far, by variable
    retuning: int = 0  # steps of a second warm-up, which are due before the next draw
    density: dict[str, Any] | None = None  # of each site at `position`, once warm-up has ended


def save(folder: Path, checkpoint: Checkpoint) -> None:
    progress = json.dumps(checkpoint[2:])
    named = checkpoint.state | {_POSITION + name: x for name, x in checkpoint.position.items()}
    arrays = {name: np.require(x, requirements="C") for name, x in named.items()}
    metadata = {"progress": progress, "sha256": _digest(progress, arrays)}
    write_durably(folder / _NEWEST, safetensors.numpy.save(arrays, metadata), folder / _PREVIOUS)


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
    names = [name for name in state if name.startswith(_POSITION)]
    position = {name.removeprefix(_POSITION): state.pop(name) for name in names}
    return Checkpoint(state, position, *json.loads(metadata["progress"]))


def _digest(progress: str, state: dict[str, Array]) -> str:
    parts = [progress, *(name + digest(state[name]) for name in sorted(state))]
    return hashlib.sha256("".join(parts).encode()).hexdigest()
