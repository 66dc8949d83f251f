"""Write a folder atomically. An existing folder is replaced only if it is an earlier export."""

import contextlib
import json
import os
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path

from pynvmlx._formats.writers.shared import files

#: This file lists what an export wrote. Readers of Parquet and of traces ignore hidden files.
_MANIFEST = ".pynvmlx-export"
_FOLDER, _OTHER = -1, -2


def _entries(folder: Path, prefix: str = "") -> Iterator[tuple[str, int]]:
    """Yield each name with its size, a folder before its contents. Links are not followed."""
    for path in sorted(folder.iterdir()):
        name, status = prefix + path.name, path.lstat()
        if stat.S_ISDIR(status.st_mode):
            yield name, _FOLDER
            yield from _entries(path, f"{name}/")
        elif name != _MANIFEST:
            yield name, status.st_size if stat.S_ISREG(status.st_mode) else _OTHER


def _listed(folder: Path) -> dict[str, object]:
    with contextlib.suppress(OSError, ValueError, RecursionError):
        if (folder / _MANIFEST).is_file():
            listed = json.loads((folder / _MANIFEST).read_bytes())
            return listed if isinstance(listed, dict) else {}
    return {}


def _own_entries(path: Path, target: Path) -> list[tuple[str, int]]:
    """List the target's contents. Raise OSError unless they are as an export left them."""
    if not target.exists():
        return []
    if not target.is_dir():
        raise OSError(f"{path} is a file, and this export is a folder. Choose another name.")
    listed, own = _listed(target), []
    for name, size in _entries(target):
        if size == _OTHER or listed.get(name) != size:
            raise OSError(
                f"{path} is not replaced, since it holds {name!r}, which pynvmlx did not export "
                "or which has changed since. Move that away, or choose another name."
            )
        own.append((name, size))
    return own


def _remove(folder: Path, entries: list[tuple[str, int]]) -> None:
    """Remove only the listed entries, so that a file added at the last moment survives."""
    for name, size in [*reversed(entries), (_MANIFEST, 0), ("", _FOLDER)]:
        with contextlib.suppress(OSError):
            (os.rmdir if size == _FOLDER else os.unlink)(folder / name)


def _swap(path: Path, new: Path, target: Path) -> None:
    """A rename cannot replace a non-empty folder, so the old one is moved aside first."""
    older, aside = _own_entries(path, target), files.beside(target)
    try:
        if target.exists():
            target.rename(aside)
        new.rename(target)
    finally:
        if aside.exists() and new.exists():
            aside.rename(target)
        elif aside.exists():
            _remove(aside, older)


@contextlib.contextmanager
def replacing_folder(path: Path) -> Iterator[Path]:
    """Yield an empty folder that replaces `path` once it is complete."""
    target = Path(os.path.realpath(path))
    _own_entries(path, target)
    temporary = files.beside(target)
    try:
        with files.errors_naming(path, temporary):
            temporary.mkdir()
            if target.exists():
                files.set_mode(temporary, stat.S_IMODE(target.stat().st_mode) | stat.S_IRWXU)
            yield temporary
            entries = dict(_entries(temporary))
            (temporary / _MANIFEST).write_text(json.dumps(entries, indent=0), "ascii")
            for name in *(name for name, size in entries.items() if size != _FOLDER), _MANIFEST:
                files.sync(temporary / name)
            _swap(path, temporary, target)
    finally:
        shutil.rmtree(temporary, ignore_errors=True)
