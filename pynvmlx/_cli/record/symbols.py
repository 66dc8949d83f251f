"""Symbolize a job's native frames when it ends, while its binaries and sources still exist."""

import contextlib
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pynvmlx._base import launchers
from pynvmlx._base.errors import FormatError
from pynvmlx._cli.record.settings import plain_host_name
from pynvmlx._formats.pnx import chunks, frames
from pynvmlx._formats.pnx.fields import each, mapping
from pynvmlx._model.frames import CodeAddress
from pynvmlx._symbols import Symbols


def _objects(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    with path.open("rb") as file:
        for chunk in filter(None, chunks.scan(file)):
            if chunk.kind in ("facts", "frames") and (body := chunks.body(file, chunk)):
                yield chunk.kind, chunks.from_json(body)


def _addresses(path: Path, rank: Mapping[str, str]) -> Iterator[CodeAddress]:
    for kind, content in _objects(path):
        if kind == "frames":
            native = (frame for frame in each(content, "frames", dict) if "address" in frame)
            yield from (f.code_address for f in map(frames.checked, native) if f.needs_symbols)
        elif (
            "environment" in content
            and not rank.items() <= mapping(content, "environment", str).items()
        ):
            return


class Symbolizer:
    """Create it before the command starts. Each rank handles only its own processes."""

    def __init__(self, folder: Path, environment: Mapping[str, str], *, keeps_source: bool) -> None:
        self._folder = folder
        # Match on our own launcher's rank variable: a launcher inside the command sets other ranks.
        variables = (launchers.launch_identity(environment) or [])[:1]
        self._rank = {name: environment[name] for name in variables}
        self._symbols = Symbols(keeps_source=keeps_source, unchanged_since_ns=time.time_ns())
        # An earlier command of the same run may have had another build at the same path.
        self._earlier = self._files()

    def _files(self) -> set[Path]:
        host = f"*{plain_host_name()}-" if self._rank else ""
        paths = self._folder.glob(f"{host}*{chunks.SUFFIX}")
        return {path for path in paths if not path.name.startswith(chunks.LAUNCHER_PREFIX)}

    def chunks(self, source: int) -> bytes:
        """Return the symbol chunks for the launcher file, after the command has ended."""
        addresses: set[CodeAddress] = set()
        for path in filter(Path.is_file, self._files() - self._earlier):
            with contextlib.suppress(OSError, FormatError):  # The reader reports this damage later.
                addresses.update(_addresses(path, self._rank))
        self._symbols.look_up(sorted(addresses))
        return b"".join(frames.symbol_chunks(source, self._symbols))
