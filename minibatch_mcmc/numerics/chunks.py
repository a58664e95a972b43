"""Passes over arrays that may be larger than memory."""

import hashlib
import math
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike
from tqdm.auto import tqdm

from minibatch_mcmc.arrays import Array, Shape

_CHUNK = 2**22  # numbers
_LARGEST_IN_MEMORY = 2**26  # bytes
_QUICK = 32  # chunks; fewer are done before a bar would appear, and making one costs time


def with_progress[Item](items: Iterable[Item], count: int, task: str) -> Iterable[Item]:
    """A bar appears once a pass has taken two seconds."""
    return tqdm(items, task, count, leave=False, delay=2) if count > _QUICK else items


def chunks(shape: Shape, task: str) -> Iterable[slice]:
    """Of the first axis."""
    size = max(_CHUNK // max(math.prod(shape[1:]), 1), 1)
    starts = range(0, shape[0], size)
    return with_progress((slice(start, start + size) for start in starts), len(starts), task)


def parts(array: Array, task: str) -> Iterator[Array]:
    array = np.atleast_1d(array)
    return (array[rows] for rows in chunks(array.shape, task))


def digest(array: Array) -> str:
    total = hashlib.sha256(f"{array.dtype.str}{array.shape}".encode())
    for part in parts(array, "Fingerprinting the data"):
        total.update(np.ravel(part).view(np.uint8).data)
    return total.hexdigest()


def allocate(shape: Shape, dtype: DTypeLike, on_disk: bool, folder: Path | None = None) -> Array:
    """`on_disk` puts a large array in a nameless temporary file, which goes when the array does."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if not on_disk or size <= _LARGEST_IN_MEMORY:
        return np.empty(shape, dtype)
    with tempfile.TemporaryFile(dir=folder) as file:
        # Written and not just sized, so that a full disk is an error here and not a crash later.
        for _ in range(0, size, _CHUNK):
            file.write(bytes(_CHUNK))
        file.flush()
        return np.asarray(np.memmap(file, dtype, "r+", shape=shape))
