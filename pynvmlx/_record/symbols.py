"""Name a job's native frames when it ends, while its executables and sources are at hand."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pynvmlx._errors import FormatError
from pynvmlx._formats.pnx import chunks, frames
from pynvmlx._formats.pnx.fields import each, field
from pynvmlx._frames import Place
from pynvmlx._record.folder import Run
from pynvmlx._record.settings import plain_host_name
from pynvmlx._symbols import Symbols


def _objects(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    with path.open("rb") as file:
        for chunk in filter(None, chunks.scan(file)):
            if chunk.kind in ("facts", "frames") and (body := chunks.body(file, chunk)):
                yield chunk.kind, chunks.from_json(body)


def _places(path: Path, rank: int, started_ns: int) -> Iterator[Place]:
    """None of another rank's process, or of an earlier command's, which ran other builds."""
    for kind, said in _objects(path):
        if kind == "frames":
            native = (frame for frame in each(said, "frames", dict) if "address" in frame)
            yield from (f.place for f in map(frames.checked, native) if f.needs_symbols)
        elif rank >= 0 and field(said, "rank", int, rank) not in (rank, -1):
            return
        elif 0 <= field(said, "end_ns", int, -1) < started_ns:
            raise FormatError("it is of an earlier command")


def name_frames(
    folder: Path, run: Run, source: int, *, started_ns: int, keeps_source: bool
) -> bytes:
    """The chunks for the launcher's file. `started_ns` is by the wall clock."""
    host = plain_host_name() + "-" if run.rank >= 0 else ""
    places: set[Place] = set()
    for path in folder.glob(f"{host}*{chunks.SUFFIX}"):
        if not path.name.startswith(chunks.LAUNCHER_PREFIX) and path.is_file():
            with contextlib.suppress(OSError, FormatError):  # Reading the recording tells of it.
                places |= set(_places(path, run.rank, started_ns))
    symbols = Symbols(keeps_source=keeps_source, unchanged_since_ns=started_ns)
    symbols.look_up(sorted(places))
    return b"".join(frames.symbol_chunks(source, symbols))
