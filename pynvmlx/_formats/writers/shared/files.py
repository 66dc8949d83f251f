"""Write a file atomically: completely or not at all."""

import contextlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from pynvmlx._formats import full_disk


def beside(target: Path) -> Path:
    """Return a new hidden name in the same folder, and so on the same file system."""
    return target.with_name(f".pynvmlx-{os.urandom(6).hex()}")


@contextlib.contextmanager
def errors_naming(path: Path, temporary: Path) -> Iterator[None]:
    """Make errors name the user's path, or the full folder, instead of the temporary path."""
    try:
        with full_disk.naming(temporary.parent, "folder", f"write {path.name} to another"):
            yield
    except OSError as error:
        if error.errno and str(error.filename or temporary).startswith(str(temporary)):
            reason = error.strerror if error.filename else os.strerror(error.errno)
            raise OSError(error.errno, reason, str(path)) from None
        raise


def sync(path: Path) -> None:
    with path.open("r+b") as file:  # Windows syncs only a file that is open for writing.
        os.fsync(file.fileno())


@contextlib.contextmanager
def replacing_by_name(path: Path) -> Iterator[Path]:
    """Yield an empty file that then replaces `path`. Windows needs it closed within the block."""
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise OSError(f"{path} is not a regular file, so it is not replaced. Choose another name.")
    temporary, writable = beside(target), stat.S_IRUSR | stat.S_IWUSR
    try:
        with errors_naming(path, temporary):
            temporary.touch(exist_ok=False)
            mode = (target if target.exists() else temporary).stat().st_mode & 0o777
            set_mode(temporary, mode | writable)
            yield temporary
            sync(temporary)
            set_mode(temporary, mode)
            temporary.replace(target)
    finally:
        with contextlib.suppress(OSError):
            set_mode(temporary, writable)  # Windows deletes no read-only file.
            temporary.unlink()


def set_mode(path: Path, mode: int) -> None:
    if stat.S_IMODE(path.stat().st_mode) != mode:
        with contextlib.suppress(PermissionError):  # FAT and some network shares have no modes.
            path.chmod(mode)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Yield an open file that replaces `path` once it is complete."""
    with replacing_by_name(path) as temporary, temporary.open("wb") as file:
        yield file
