"""The file through which a capture is asked for. csrc/recording/capture_requests.cpp reads it."""

import contextlib
import os
import re
import time
from collections.abc import Collection, Iterator
from pathlib import Path

from pynvmlx._base.errors import Error
from pynvmlx._base.formatting import as_runs

NAME = "capture-request"
#: A request that cannot be read may be one that is being written.
_WRITING_S = 5


def _seconds_left(path: Path) -> float:
    expiry = re.search(rb"expires_ns:([0-9]{1,19})", path.read_bytes()[: 2**16])
    return (int(expiry[1]) / 1e9 if expiry else path.stat().st_mtime + _WRITING_S) - time.time()


def _create(path: Path, text: str) -> None:
    with open(path, "x", opener=lambda name, flags: os.open(name, flags, 0o644)) as file:
        file.write(text)


@contextlib.contextmanager
def asking(
    folder: Path, number: int, duration_ns: int, lasts_ns: int, ranks: Collection[int] | None
) -> Iterator[None]:
    """The request stands while the block runs. Withdrawing it ends a capture early."""
    path, chosen = folder / NAME, as_runs(ranks or ()).replace(", ", "+")
    expires_ns = time.time_ns() + lasts_ns
    text = f"capture:{number},duration_ns:{duration_ns},expires_ns:{expires_ns},ranks:{chosen}\n"
    with contextlib.suppress(FileNotFoundError):
        # A `capture` that was killed leaves its request behind.
        if path.lstat().st_uid != os.geteuid() or not path.is_file() or _seconds_left(path) < 0:
            path.unlink()
    try:
        _create(path, text)
    except FileExistsError:
        raise Error(
            f"Another capture of {folder} is under way. Try again when it has ended. If its "
            f"command was killed, delete {path}."
        ) from None
    try:
        yield
    finally:
        with contextlib.suppress(FileNotFoundError):
            if path.read_text(errors="replace") == text:
                path.unlink()
