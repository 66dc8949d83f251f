"""Choose a format by a file's suffix, and write the file whole or not at all."""

import contextlib
import importlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

from pynvmlx._pieces import Pieces

Writer = Callable[[Pieces, BinaryIO], None]

# The first that fits is taken.
_WRITERS = {
    ".pnx": "pnx.writer.write",
    ".pftrace": "perfetto.write",
    ".perfetto-trace": "perfetto.write",
    ".pprof": "pprof.write",
    ".pb.gz": "pprof.write",
    ".wall.folded": "folded.write_wall_time",
    ".folded": "folded.write",
}


def writer_for(path: Path) -> Writer:
    for suffix, writer in _WRITERS.items():
        if path.name.lower().endswith(suffix):
            module, _, name = writer.rpartition(".")
            write: Writer = getattr(importlib.import_module(f"{__package__}.{module}"), name)
            return write
    raise ValueError(
        f"The name {str(path)!r} does not tell a format. End it with .pftrace for Perfetto, .pprof "
        "for pprof, .folded for a flame graph, or .pnx for a recording in one file."
    )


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
