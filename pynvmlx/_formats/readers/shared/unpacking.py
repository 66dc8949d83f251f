"""Read a file as bytes or text, whether or not it is gzipped."""

import contextlib
import functools
import gzip
import io
import os
import shutil
import tempfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

from pynvmlx._base import progress
from pynvmlx._base.errors import FormatError
from pynvmlx._formats import full_disk

#: Profiles compress by a factor of 5 to 50, and a gzip bomb by 1,000.
MAX_RATIO = 200
#: Up to this uncompressed size, any compression ratio is accepted.
ALWAYS_UNPACKED_BYTES = 2**24

_BLOCK_BYTES = 2**16
_BOMB_CHECK_BYTES = 4 * ALWAYS_UNPACKED_BYTES


class _Reporting(io.FileIO):
    """Reports how much of the file has been read."""

    def __init__(self, path: Path) -> None:
        super().__init__(str(path))
        self._task, self._size = f"Reading {path.name}", os.fstat(self.fileno()).st_size

    def readinto(self, buffer: Any) -> int:
        progress.report(self._task, self.tell(), self._size)
        return super().readinto(buffer)


class _Unpacked(io.RawIOBase):
    def __init__(self, packed: BinaryIO) -> None:
        self._packed, self._stream = packed, gzip.GzipFile(fileobj=packed)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            data = self._stream.read1(len(buffer))
        except EOFError:
            raise FormatError(
                "it is a gzip file that is cut off. Copy it again, or unpack what there is with "
                "`gzip -dc`"
            ) from None
        except (gzip.BadGzipFile, zlib.error) as error:
            raise FormatError(f"it is a damaged gzip file ({error}). Copy it again") from None
        if self._stream.tell() > ALWAYS_UNPACKED_BYTES + MAX_RATIO * self._packed.tell():
            raise FormatError(
                f"it unpacks to more than {MAX_RATIO} times its size, as a gzip bomb does. If "
                "you trust it, unpack it yourself"
            )
        buffer[: len(data)] = data
        return len(data)


def is_gzipped(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"\x1f\x8b"


@contextlib.contextmanager
def stream(path: Path, *, reports_progress: bool = False) -> Iterator[BinaryIO]:
    with io.BufferedReader(_Reporting(path)) if reports_progress else path.open("rb") as file:
        yield io.BufferedReader(_Unpacked(file), _BLOCK_BYTES) if is_gzipped(path) else file


def _decoded(file: BinaryIO, errors: str) -> io.TextIOWrapper:
    return io.TextIOWrapper(file, "utf-8-sig", errors, newline="")


def head(path: Path, length: int) -> bytes:
    """Return the bytes of the first characters. Binary data passes through unchanged."""
    with stream(path) as file, _decoded(file, "surrogateescape") as decoded:
        return decoded.read(length).encode(errors="surrogateescape")


@contextlib.contextmanager
def text(path: Path) -> Iterator[io.TextIOWrapper]:
    """Open the file as UTF-8 text, with its line endings unchanged."""
    if is_gzipped(path):  # Look for a gzip bomb first, as parsing is far slower.
        with stream(path) as file:
            for _ in range(_BOMB_CHECK_BYTES // _BLOCK_BYTES):
                file.read(_BLOCK_BYTES)
    with stream(path, reports_progress=True) as file, _decoded(file, "replace") as decoded:
        yield decoded


@contextlib.contextmanager
def temporary_file(fill: Callable[[BinaryIO], object]) -> Iterator[Path]:
    with contextlib.ExitStack() as stack:
        with full_disk.naming_the_temporary_folder():
            path = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="pynvmlx-")), "file")
            with path.open("xb") as file:
                fill(file)
        yield path


def unpack(path: Path, file: BinaryIO) -> None:
    with stream(path, reports_progress=True) as packed:
        shutil.copyfileobj(packed, file)


def plain_file(path: Path) -> contextlib.AbstractContextManager[Path]:
    """Give the file itself, or a decompressed copy in the system's temporary folder."""
    if is_gzipped(path):
        return temporary_file(functools.partial(unpack, path))
    return contextlib.nullcontext(path)
