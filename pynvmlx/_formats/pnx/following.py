"""Follow a recording that is being written, reading only what is new."""

import collections
import contextlib
import itertools
from array import array
from pathlib import Path
from typing import BinaryIO

from pynvmlx._base.errors import FormatError
from pynvmlx._formats.pnx import chunks
from pynvmlx._formats.pnx.chunks import Chunk
from pynvmlx._formats.pnx.sources import (
    PART_SHIFT,
    Facts,
    Index,
    Source,
    opened,
    part_number,
    recording_files,
)

#: Between windows this is about half a minute.
_TAIL_BYTES = 2**14
#: The kinds that tell of the present, and how many chunks of each are kept.
_LATEST, _LATEST_CHUNKS = ("samples", "stack_samples", "memory_totals", "memory_by_stack"), 4
_MAX_KERNEL_CHUNKS, _CHUNKS_BETWEEN_PRUNINGS = 256, 2**12


class Follower(Index):
    """An index of the latest rows. Of a recording in parts it never reads the earlier ones.

    With `max_kernels`, it forgets all but about so many of each process's, and what goes with them.
    """

    def __init__(self, folder: Path, max_kernels: int | None = None) -> None:
        super().__init__([])
        self._folder, self._max_kernels = folder, max_kernels
        self._read_to: dict[Path, int] = {}
        self._owners: dict[tuple[Path, int], Source | None] = {}
        #: With their places for offsets.
        self._chunks: dict[Source, dict[str, list[Chunk]]] = collections.defaultdict(
            lambda: collections.defaultdict(list)
        )
        self.update()

    def having(self, role: str) -> list[Source]:
        return [source for source in self.sources.values() if source.facts.role == role]

    def update(self) -> None:
        if not self._folder.is_dir():
            raise FormatError(
                f"{self._folder} is not a folder. Give the one that `pynvmlx record` writes."
            )
        paths = recording_files(self._folder)
        if not any(path.name.startswith(chunks.LAUNCHER_PREFIX) for path in paths):
            raise FormatError(
                f"{self._folder} holds no recording. Give the folder that `pynvmlx record` writes."
            )
        parts = collections.defaultdict(list)
        for path in paths:
            if part_number(path):
                parts[path.name.rpartition(".part")[0]].append(path)
            else:
                self._read_on(path)
        for source in list(self.sources.values()):
            own = parts[source.path.stem]
            if own and len(source.parts) == 1:
                self._skip_history(source, own)
            for path in own:
                self._read_on(path)
            source.facts = Facts(source.values)
            self._prune(source)
        # What was saved into the folder repeats the job's own rows.
        saved = {source.path for source in self.having("file")}
        self.sources = {n: source for n, source in self.sources.items() if source.path not in saved}
        self._read_to |= dict.fromkeys(saved, chunks.FOREVER)

    def _skip_history(self, source: Source, parts: list[Path]) -> None:
        """Read the latest interval, and go on from near the end of the last two parts."""
        last = next(reversed(source.intervals.values()), None)
        for path in parts:
            with contextlib.suppress(FileNotFoundError), opened(path) as file:
                size = path.stat().st_size
                # A part's first chunk says when it begins.
                if path == parts[0] and (head := chunks.header_at(file, len(chunks.FILE_HEADER))):
                    self._read(path, file, head.offset, min(head.end, size))
                tail = max(size - _TAIL_BYTES, 0) if path in parts[-2:] else size
                if last and last.part == part_number(path):
                    end = size if last.end_ns < 0 else last.offset + last.bytes
                    tail = (
                        max(tail, self._read(path, file, last.offset, end))
                        if last.offset < tail
                        else tail
                    )
                chunk = chunks.search(file, tail, size)
                self._read_to[path] = chunk.offset if chunk else size

    def _read_on(self, path: Path) -> None:
        start = self._read_to.get(path, len(chunks.FILE_HEADER))
        # A running job deletes its oldest parts.
        with contextlib.suppress(FileNotFoundError):
            if start < (size := path.stat().st_size):
                with opened(path) as file:
                    chunks.is_recording(path, file)  # This raises for a later version.
                    self._room_for_lost += size - start
                    self._read_to[path] = self._read(path, file, start, size)

    def _read(self, path: Path, file: BinaryIO, offset: int, end: int) -> int:
        """Return where the chunks that are complete end."""
        part = part_number(path)
        for count in itertools.count(1):
            chunk = chunks.header_at(file, offset) or chunks.search(file, offset, end)
            if chunk is None or chunk.end > end:
                break
            if (key := (path, chunk.source)) not in self._owners:
                self._owners[key] = self.claim(path, chunk.source)
            if source := self._owners[key]:
                self.take(source, part, file, chunk)
                if chunk.kind in source.offsets:
                    place = chunk.offset + (part << PART_SHIFT)
                    self._chunks[source][chunk.kind].append(chunk._replace(offset=place))
                if count % _CHUNKS_BETWEEN_PRUNINGS == 0:
                    self._prune(source)
            offset = chunk.end
        return offset

    def _prune(self, source: Source) -> None:
        if self._max_kernels is None:
            return
        own = self._chunks[source]
        kernels = own["kernels"][-_MAX_KERNEL_CHUNKS:]
        totals = itertools.accumulate(chunk.rows for chunk in reversed(kernels))
        kept = 1 + sum(total <= self._max_kernels for total in totals)
        own["kernels"] = kernels = kernels[-kept:]
        first = min((chunk.first_ns for chunk in kernels), default=0)
        last = max((chunk.last_ns for chunk in kernels), default=0)
        for kind, listed in own.items():
            latest = listed[-_LATEST_CHUNKS:] if kind in _LATEST else []
            with_kernels = (c for c in listed if c.last_ns >= first and c.first_ns <= last)
            own[kind] = sorted({*with_kernels, *latest})
            if own[kind]:
                source.offsets[kind] = array("q", (chunk.offset for chunk in own[kind]))
            else:
                source.offsets.pop(kind, None)
