"""The draws on disk: a Zarr store with ArviZ's groups and axes."""

import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from minibatch_mcmc.arrays import Array
from minibatch_mcmc.numerics.chunks import allocate, chunks
from minibatch_mcmc.results.containers import escaped
from minibatch_mcmc.results.storage.files import make_folder

Groups = dict[str, dict[str, Array]]  # `posterior` and `sample_stats`, each by variable
_CHUNK_BYTES = 2**20


class DrawStore:
    """Writing the same draws again is harmless, so a resumed run just repeats its last segment."""

    def __init__(self, path: Path, shape: tuple[int, int], plates: Mapping[str, list[str]]) -> None:
        import zarr  # takes a third of a second

        from minibatch_mcmc.results.storage.durable_zarr import DurableStore

        make_folder(path)
        self._path, self._shape, self._plates = path, shape, plates
        self._root = zarr.open_group(DurableStore(path), mode="a", use_consolidated=False)
        self._arrays: dict[str, Any] = {}

    def describe(self, settings: Mapping[str, Any]) -> None:
        plain = {name: np.asarray(value).tolist() for name, value in settings.items()}
        self._root.require_group("posterior").attrs.put(plain)

    def write(self, chain: int, first: int, groups: Groups, checksums: dict[str, int]) -> None:
        """The first draws fix the variables, although a later release may give other statistics."""
        given = {
            f"{group}/{escaped(name)}": values
            for group, variables in groups.items()
            for name, values in variables.items()
        }
        count = len(next(iter(given.values())))
        for path in list(checksums or given):
            if path not in self._arrays:
                is_new = path not in checksums
                self._arrays[path] = self._array(path, given[path]) if is_new else self._old(path)
            array = self._arrays[path]
            values = np.empty((count, *array.shape[2:]), array.dtype)
            values[:] = given.get(path, array.fill_value)
            array[chain, first : first + count] = values
            checksums[path] = zlib.crc32(np.ravel(values).data, checksums.get(path, 0))
        self._root.attrs["draws_done"] = chain * self._shape[1] + first + count

    def sites(self, checksums: Mapping[str, int]) -> dict[str, str]:
        """The path of each site that has draws."""
        paths = (path for path in checksums if path.startswith("posterior/"))
        return {_name(path): path for path in paths}

    def draw(self, chain: int, at: int, checksums: Mapping[str, int]) -> dict[str, Array]:
        sites = self.sites(checksums)
        return {name: np.asarray(self._old(path)[chain, at]) for name, path in sites.items()}

    def read(self, checksums: Mapping[str, int]) -> Groups:
        """All draws. A large variable is mapped from a temporary file, not held in memory."""
        groups: Groups = {}
        for path, expected in checksums.items():
            try:
                values, checksum = self._copied(self._root[path])
            except KeyError, RuntimeError, ValueError:
                checksum = -1
            if checksum != expected:
                raise self._damaged(path)
            groups.setdefault(path.split("/")[0], {})[_name(path)] = values
        return groups

    def _old(self, path: str) -> Any:
        try:
            return self._root[path]
        except KeyError, ValueError:
            raise self._damaged(path) from None

    def _damaged(self, path: str) -> ValueError:
        return ValueError(
            f"The draws of `{path}` in {self._path} are damaged. Delete the checkpoint files and "
            "that store to make them again."
        )

    def _copied(self, array: Any) -> tuple[Array, int]:
        values, checksum = allocate(array.shape, array.dtype, True, self._path.parent), 0
        for chain in range(len(values)):
            for draws in chunks(values.shape[1:], "Reading the draws"):
                values[chain, draws] = part = array[chain, draws]
                checksum = zlib.crc32(np.ravel(part).data, checksum)
        return values, checksum

    def _array(self, path: str, values: Array) -> Any:
        name = _name(path)
        event, plates = values.shape[1:], self._plates.get(name, [])
        axes = [*plates, *(f"{name}_dim_{axis}" for axis in range(len(plates), len(event)))]
        length = int(np.clip(_CHUNK_BYTES // max(values[0].nbytes, 1), 1, self._shape[1]))
        return self._root.require_array(
            path,
            shape=self._shape + event,
            dtype=values.dtype,
            chunks=(1, length, *(max(n, 1) for n in event)),
            fill_value=np.nan if values.dtype.kind == "f" else 0,
            dimension_names=["chain", "draw", *map(escaped, axes[: len(event)])],
        )


def _name(path: str) -> str:
    return unquote(path.split("/")[1])
