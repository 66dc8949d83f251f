"""Copy a recording into one file, chunk by chunk, with its small chunks merged.

No row is renumbered, so each process keeps its own losses, and unknown chunks and columns stay.
"""

import collections
import itertools
from typing import Any, BinaryIO

import numpy as np

from pynvmlx._base import progress
from pynvmlx._formats.pnx import chunks, frames, merging
from pynvmlx._formats.pnx.chunks import Chunk
from pynvmlx._formats.pnx.sources import SNAPSHOTS, Index, opened
from pynvmlx._model import schema
from pynvmlx._symbols import Symbols

_TABLES = frozenset((*schema.RECORDED, "samples"))
_HELD_CHUNKS, _HELD_BYTES = 2**12, 2**24


class _Compactor:
    """Writes one source's chunks. Those of one kind keep their order."""

    def __init__(self, source: int, file: BinaryIO) -> None:
        self._source, self._file = source, file
        self._rows: dict[str, list[tuple[Chunk, bytes]]] = collections.defaultdict(list)
        self._held_chunks = self._held_bytes = 0
        self._snapshots: dict[str, bytes] = {}
        self._facts: dict[str, Any] = {}
        self._has_begun = False

    def add(self, chunk: Chunk, data: bytes) -> None:
        """`data` is the whole chunk."""
        if chunk.kind in _TABLES:
            self._rows[chunk.kind].append((chunk, data))
            self._held_chunks += 1
            self._held_bytes += len(data)
            if self._held_chunks >= _HELD_CHUNKS or self._held_bytes >= _HELD_BYTES:
                self.flush()
        elif chunk.kind in SNAPSHOTS:
            self._snapshots[chunk.kind] = data
        elif chunk.kind == "facts" and self._has_begun:
            values = chunks.from_json(_body(chunk, data).data)
            if "part_start_ns" in self._facts:  # A reader wants the first of these.
                self.flush()
            self._facts |= values
        else:
            if chunk.kind == "end":
                self.flush()
            self._file.write(data)
        self._has_begun = True

    def flush(self) -> None:
        for kind, held in self._rows.items():
            # A chunk with a row that never ended does not say where its other rows end.
            sizes = [(c.rows * (c.last_ns != chunks.FOREVER), c.raw_bytes) for c, _ in held]
            for run in merging.runs(*np.array(sizes).T):
                self._write_run(kind, held[run])
        self._file.writelines(self._snapshots.values())
        if self._facts:
            self._file.write(chunks.pack_object("facts", self._source, self._facts))
        for each in self._rows, self._snapshots, self._facts:
            each.clear()
        self._held_chunks = self._held_bytes = 0

    def _write_run(self, kind: str, run: list[tuple[Chunk, bytes]]) -> None:
        bodies = merging.merge(list(itertools.starmap(_body, run))) if len(run) > 1 else []
        if len(bodies) == 1:
            span = min(chunk.first_ns for chunk, _ in run), max(chunk.last_ns for chunk, _ in run)
            self._file.write(chunks.pack(kind, self._source, bodies[0].data, bodies[0].rows, span))
        else:
            self._file.writelines(data for _, data in run)


def _body(chunk: Chunk, data: bytes) -> merging.Body:
    stored = data[chunks.HEADER_BYTES :]
    body = chunks.unpacked(stored, chunk.codec, chunk.raw_bytes, chunk.offset)
    return merging.Body(body, chunk.rows)


def copy(index: Index, symbols: Symbols, file: BinaryIO) -> None:
    owner = chunks.new_source()
    file.write(chunks.FILE_HEADER + chunks.pack_object("facts", owner, {"role": "file"}))
    paths = dict.fromkeys(index.files)  # A file may be named twice.
    for done, path in enumerate(paths):
        with opened(path) as original, progress.part(done, len(paths)):
            found = filter(None, chunks.scan(original, "Copying the recording"))
            for number, own in itertools.groupby(found, lambda chunk: chunk.source):
                source = index.sources.get(number)
                if source and path not in source.parts.values():
                    continue
                compactor = _Compactor(number, file)
                for chunk in own:
                    if data := chunks.whole(original, chunk):
                        compactor.add(chunk, data)
                    else:
                        index.damage[path].add(chunk.offset)
                compactor.flush()
    file.writelines(frames.symbol_chunks(owner, symbols))
    closing = {"losses": {"damaged": index.damaged}, "notes": index.notes}
    file.write(chunks.pack_object("facts", owner, closing) + chunks.pack_end(owner))
