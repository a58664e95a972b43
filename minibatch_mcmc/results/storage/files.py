"""Writes that survive a power cut: a file has either its old content or its new one."""

import os
from pathlib import Path


def write_durably(path: Path, content: bytes, keep_old_as: Path | None = None) -> None:
    """On return the content, and the name that leads to it, are on the device."""
    make_folder(path.parent)
    partial = partial_of(path)
    with partial.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    if keep_old_as and path.exists():
        path.replace(keep_old_as)
    partial.replace(path)
    _flush_names(path.parent)


def partial_of(path: Path) -> Path:
    """What a write that was cut short leaves behind."""
    return path.with_suffix(".partial")


def make_folder(folder: Path) -> None:
    if not folder.exists():
        make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        _flush_names(folder.parent)


def _flush_names(folder: Path) -> None:
    if os.name == "posix":  # Windows cannot open a folder
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
