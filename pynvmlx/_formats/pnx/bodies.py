"""Read the headers and bodies of many chunks of rows at once, and merge the small ones."""

import itertools
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np

from pynvmlx._formats.pnx import chunks, merging
from pynvmlx._formats.pnx.merging import Body
from pynvmlx._formats.pnx.sources import PART_SHIFT, Index, Source, naming
from pynvmlx._model.arrays import Integers, run_starts
from pynvmlx._model.tables import Table

_NUMBERS = "rows", "codec", "raw_bytes", "stored_bytes", "checksum"
_FIELDS = [("first_ns", "<i8"), ("last_ns", "<i8"), *((n, "<u4") for n in _NUMBERS)]
_HEADER = np.dtype([("identity", "V28"), *_FIELDS, ("header_checksum", "<u4")])
#: A chunk's place, and what its header says of its rows and its body.
_EXTENT = np.dtype([("place", "i8"), *_FIELDS[:2], ("rows", "i8"), *_FIELDS[3:]])
#: A report reads a job several times, so this many bytes of merged bodies are kept.
_KEPT_BYTES = 2**27
_READ_BYTES = 2**16


def _by_part(source: Source, places: Integers) -> Iterator[tuple[Path, BinaryIO, slice]]:
    parts = places >> PART_SHIFT
    for first, end in itertools.pairwise([*run_starts(parts).tolist(), len(parts)]):
        for path, file in source.open_part(int(parts[first])):
            yield path, file, slice(first, end)


def _offsets(places: Integers) -> Integers:
    return places & ((1 << PART_SHIFT) - 1)


def _read_each(file: BinaryIO, offsets: Integers, sizes: Integers | int) -> list[bytes]:
    """`offsets` ascend. Those that lie close together take one read."""
    firsts = run_starts(offsets // _READ_BYTES)
    counts = np.diff(firsts, append=len(offsets))
    starts = offsets - offsets[firsts].repeat(counts)
    ends = starts + sizes
    spans, found = zip(starts.tolist(), ends.tolist(), strict=True), []
    lengths = np.maximum.reduceat(ends, firsts)
    for offset, length, count in np.transpose([offsets[firsts], lengths, counts]).tolist():
        file.seek(offset)
        block = file.read(length)
        found += [block[start:end] for start, end in itertools.islice(spans, count)]
    return found


def extents(source: Source, listed: Sequence[int]) -> Table:
    """Return the extents of the chunks at these places, without those that have been deleted."""
    if not listed:
        return np.empty(0, _EXTENT)
    places, found = np.array(listed, np.int64), [np.empty(0, _EXTENT)]
    for _, file, part in _by_part(source, places):
        own = places[part]
        data = _read_each(file, _offsets(own), chunks.HEADER_BYTES)
        is_valid = np.fromiter(map(zlib.crc32, data), np.int64) == chunks.CRC_RESIDUE
        headers = np.frombuffer(b"".join(itertools.compress(data, is_valid.tolist())), _HEADER)
        found.append(rows := np.empty(len(headers), _EXTENT))
        rows["place"] = own[is_valid]
        for name, _ in _FIELDS:
            rows[name] = headers[name]
    return np.concatenate(found)


class BodyReader:
    def __init__(self, index: Index) -> None:
        self._index = index
        self._kept: dict[tuple[Source, bytes], list[Body]] = {}
        self._room_bytes = _KEPT_BYTES

    def read(self, source: Source, plan: Table) -> Iterator[tuple[Path, Body, Table]]:
        """Yield the bodies of the chunks in `plan`, each with the extents of its run of chunks."""
        for path, file, part in _by_part(source, plan["place"]):
            own = plan[part]
            for members in merging.runs(own["rows"], own["raw_bytes"]):
                run = own[members]
                key = source, run["place"].tobytes()
                if (bodies := self._kept.get(key)) is None:
                    with naming(path):
                        bodies = merging.merge(self._stored(path, file, run))
                    size = sum(len(body.data) for body in bodies) + len(key[1])
                    if len(run) > 1 and size <= self._room_bytes:
                        self._kept[key] = bodies
                        self._room_bytes -= size
                for body in bodies:
                    yield path, body, run

    def _stored(self, path: Path, file: BinaryIO, run: Table) -> list[Body]:
        """Leave out, and count as damaged, the chunks whose checksums are wrong."""
        offsets, bodies = _offsets(run["place"]), []
        stored = _read_each(file, offsets + chunks.HEADER_BYTES, run["stored_bytes"])
        fields = (run[name].tolist() for name in ("rows", "codec", "raw_bytes", "checksum"))
        for offset, data, rows, codec, raw_bytes, checksum in zip(
            offsets.tolist(), stored, *fields, strict=True
        ):
            if zlib.crc32(data) == checksum:
                bodies.append(Body(chunks.unpacked(data, codec, raw_bytes, offset), rows))
            else:
                self._index.damage[path].add(offset)
        return bodies
