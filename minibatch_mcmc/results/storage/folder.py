"""A run's folder: whose it is, which version of the format it has, and how to open its draws."""

import json
import os
from pathlib import Path
from typing import Any

from minibatch_mcmc.results.storage.files import partial_of, write_durably
from minibatch_mcmc.results.storage.identity import Identity, differences

VERSION = 2
DRAWS, LOCK, _MANIFEST = "draws.zarr", "lock", "run.json"
_OPENING = b'{\n "version": '  # of every manifest


def check_usable(folder: Path) -> None:
    if (folder / _MANIFEST).exists():
        _manifest(folder)
    elif folder.exists() and not all(map(_is_leftover, folder.iterdir())):
        raise ValueError(f"{folder} holds other files and no run. Name a new or empty folder.")


class Manifest:
    """The record of the run that the present call asks for."""

    def __init__(
        self, folder: Path, identity: Identity, software: str, formulas: dict[str, str]
    ) -> None:
        self._folder = folder
        own = {"version": VERSION, "run": identity, "software": software, "formulas": formulas}
        self._own = json.loads(json.dumps(own))
        self._stored = self._own

    def claim(self) -> None:
        """Record the run in a folder where none has started, or refuse one that holds another."""
        own, folder = self._own, self._folder
        if all(path.name == _MANIFEST or _is_leftover(path) for path in folder.iterdir()):
            self._write(own)
        self._stored = stored = _manifest(folder)
        self.refuse(differences(stored["run"], own["run"]))
        if stored.get("software") == own["software"]:
            names = {name for name, _ in stored["formulas"].items() ^ own["formulas"].items()}
            self.refuse([f"the model's site '{name}'" for name in sorted(names)])

    def refuse(self, changed: list[str]) -> None:
        if changed:
            raise ValueError(
                f"{self._folder} holds another run, which differs in {' and '.join(changed)}. "
                "Repeat the first call to resume it, or name a new folder."
            )

    def update(self) -> None:
        """Before this release adds to a run that another began."""
        if self._stored.get("software") != self._own["software"]:
            self._stored = self._own | {"run": self._stored["run"]}
            self._write(self._stored)

    def _write(self, manifest: Any) -> None:
        write_durably(self._folder / _MANIFEST, json.dumps(manifest, indent=1).encode())


def open_run(folder: str | os.PathLike[str]) -> Any:
    """The draws in a `run_resumable` folder, as a `DataTree` that reads them lazily.

    The run may be unfinished. Then only the chains and draws that are complete are given. Every
    later release opens what an earlier one stored. `run_resumable` has an example.

    Args:
        folder: The one that was given to `run_resumable`.
    """
    import xarray

    folder = Path(folder)
    _manifest(folder)
    tree = xarray.DataTree()
    if (folder / DRAWS / "zarr.json").exists():
        options: dict[str, Any] = {"consolidated": False, "chunks": None, "cache": False}
        tree = xarray.open_datatree(folder / DRAWS, engine="zarr", **options)
    if not (done := tree.attrs.get("draws_done")):
        raise ValueError(f"The run in {folder} has no draws yet.")
    length = tree["posterior"].sizes["draw"]
    kept = {"chain": range(max(done // length, 1)), "draw": range(min(done, length))}
    groups = {
        name: group.to_dataset()
        .rename_vars({axis: f"{axis}_" for axis in kept if axis in group.variables})
        .reset_coords()
        .isel({k: slice(len(x)) for k, x in kept.items()})
        .assign_coords(kept)
        for name, group in tree.children.items()
    }
    return xarray.DataTree.from_dict(groups)


def _is_leftover(path: Path) -> bool:
    """Of a call that was killed before it had written a manifest."""
    longest = {LOCK: b"", partial_of(Path(_MANIFEST)).name: _OPENING}.get(path.name)
    if longest is None or not path.is_file():
        return False
    with path.open("rb") as file:
        return longest.startswith(file.read(len(_OPENING)))


def _manifest(folder: Path) -> Any:
    try:
        manifest = json.loads((folder / _MANIFEST).read_bytes())
    except (OSError, ValueError) as error:
        raise ValueError(f"{folder} holds no readable run: {error}") from None
    match manifest:
        case {"version": int(version)} if version > VERSION:
            raise ValueError(
                f"The run in {folder} has format {version}, and this release reads up to "
                f"{VERSION}. Upgrade minibatch-mcmc, or name a new folder if it is not such a run."
            )
        case {"version": int(), "run": {"the setting `kernel`": str()}}:
            return manifest
    raise ValueError(
        f"{folder} holds no run: its {_MANIFEST} is another program's. Name a new or empty folder."
    )
