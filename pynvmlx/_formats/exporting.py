"""Choose a format by a file's suffix, and write the file whole or not at all."""

import contextlib
import importlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

from pynvmlx._pieces import Pieces

Writer = Callable[[Pieces, BinaryIO], None]

_MODULES = {".pnx": "pnx.writer", ".pftrace": "perfetto", ".perfetto-trace": "perfetto"}


def writer_for(path: Path) -> Writer:
    module = _MODULES.get(path.suffix.lower())
    if module is None:
        raise ValueError(
            f"The name {str(path)!r} does not tell a format. End it with .pftrace for Perfetto, or "
            "with .pnx for a recording in one file."
        )
    write: Writer = importlib.import_module(f"{__package__}.{module}").write
    return write


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is complete."""
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise OSError(f"{path} is not a regular file, so it is not replaced. Choose another name.")
    temporary = target.with_name(f".pynvmlx-{os.urandom(6).hex()}")
    try:
        with temporary.open("xb") as file:
            if target.exists():
                os.chmod(temporary, target.stat().st_mode & 0o777)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    except OSError as error:
        if error.errno and error.filename in (None, str(temporary)):
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()
