"""A run's folder: whose it is, which version of the format it has, and how to open its draws."""

import json
import os
from pathlib import Path
from typing import Any

from minibatch_mcmc.store.identity import Identity, differences

VERSION = 1
DRAWS, LOCK, _MANIFEST, _PARTIAL = "draws.zarr", "lock", "run.json", "run.partial"


def check_usable(folder: Path) -> None:
    if (folder / _MANIFEST).exists():
        _manifest(folder)
    elif folder.exists() and {path.name for path in folder.iterdir()} - {LOCK, _PARTIAL}:
        raise ValueError(f"{folder} holds other files and no run. Name a new or empty folder.")


def claim(folder: Path, identity: Identity) -> None:
    """Record the run in a folder where none has started, or refuse one that holds another."""
    if {path.name for path in folder.iterdir()} <= {LOCK, _MANIFEST, _PARTIAL}:
        (folder / _PARTIAL).write_text(json.dumps({"version": VERSION, "run": identity}, indent=1))
        (folder / _PARTIAL).replace(folder / _MANIFEST)
    if changed := differences(_manifest(folder)["run"], json.loads(json.dumps(identity))):
        raise ValueError(
            f"{folder} holds another run, which differs in {' and '.join(changed)}. Repeat the "
            "first call to resume it, or name a new folder."
        )


def open_run(folder: str | os.PathLike[str]) -> Any:
    """The draws in a `run_resumable` folder, read lazily: an `InferenceData` or a `DataTree`.

    The run may be unfinished. Then only the chains and draws that are complete are given.
    """
    import arviz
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
        .isel({k: slice(len(x)) for k, x in kept.items()})
        .assign_coords(kept)
        for name, group in tree.children.items()
    }
    is_old = arviz.__version__.startswith("0.")
    return arviz.InferenceData(**groups) if is_old else xarray.DataTree.from_dict(groups)


def _manifest(folder: Path) -> Any:
    try:
        manifest = json.loads((folder / _MANIFEST).read_text())
    except (FileNotFoundError, json.JSONDecodeError) as error:
        raise ValueError(f"{folder} holds no readable run: {error}") from None
    if manifest["version"] > VERSION:
        raise ValueError(
            f"The run in {folder} has format {manifest['version']}, and this release reads up to "
            f"{VERSION}. Upgrade minibatch-mcmc."
        )
    return manifest
