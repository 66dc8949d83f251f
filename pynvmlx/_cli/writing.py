"""Checks and messages for the commands that write a file."""

import contextlib
import signal
import sys
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path

from pynvmlx._base.errors import Error
from pynvmlx._base.formatting import counted


def refuse_own_input(path: Path, originals: Iterable[Path]) -> None:
    for original in originals if path.exists() else ():
        if path.samefile(original):
            raise Error(f"{path} is a part of the recording that is read. Choose another name.")
        if path.is_dir() and any(map(path.samefile, original.resolve().parents)):
            raise Error(f"{path} holds the recording that is read. Choose another name.")


def announce(path: Path) -> None:
    size = f"{path.stat().st_size:,} bytes"
    if path.is_dir():
        sizes = [file.stat().st_size for file in path.rglob("[!.]*") if file.is_file()]
        size = f"a folder of {counted(len(sizes), 'file')}, {sum(sizes):,} bytes"
    print(f"Wrote {path} ({size}).", file=sys.stderr)


@contextlib.contextmanager
def unwinding_when_terminated() -> Iterator[None]:
    """Turn SIGTERM into an exception, so that a cancelled job removes its temporary file."""
    is_main = threading.current_thread() is threading.main_thread()
    with contextlib.ExitStack() as stack:
        if is_main and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
            stack.callback(signal.signal, signal.SIGTERM, signal.SIG_DFL)
        yield
