"""The container of a .pnx file: its header and its checksummed chunks. This needs no NumPy."""

import functools
import json
import os
import struct
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from pynvmlx._base import progress
from pynvmlx._base.errors import FormatError

SUFFIX = ".pnx"
#: The name prefix of the files that `pynvmlx record` writes about the command that it runs.
LAUNCHER_PREFIX = "launcher-"
VERSION = 1
MAX_ROWS = 2**16
MAX_BYTES = 2**26
FOREVER = 2**63 - 1

_MAGIC = b"\x89PNX\r\n\x1a\n"
_MARKER = b"\xf5pnc"
_FIELDS = struct.Struct("<4s16sQqqIIIII")
HEADER_BYTES = _FIELDS.size + 4
#: The checksum of any bytes that end with their own checksum.
CRC_RESIDUE = 0x2144DF1C
_STORED, _ZLIB = 0, 1
_SEARCH_BYTES = 2**20


def _with_crc(data: bytes) -> bytes:
    return data + zlib.crc32(data).to_bytes(4, "little")


FILE_HEADER = _with_crc(_MAGIC + VERSION.to_bytes(4, "little"))


class Chunk(NamedTuple):
    """A chunk's header, with its offset in the file."""

    offset: int
    kind: str
    source: int
    first_ns: int
    last_ns: int
    rows: int
    codec: int
    raw_bytes: int
    stored_bytes: int
    checksum: int

    @property
    def end(self) -> int:
        return self.offset + HEADER_BYTES + self.stored_bytes


def new_source() -> int:
    """Return a random id for a writer. Each of its chunks carries this id."""
    return int.from_bytes(os.urandom(8), "little")


def pack(
    kind: str, source: int, body: bytes, rows: int = 0, span: tuple[int, int] = (0, 0)
) -> bytes:
    if len(body) > MAX_BYTES:
        raise ValueError(f"{len(body):,} bytes of {kind} are more than a chunk of a .pnx holds")
    compressed = zlib.compress(body, 1)
    codec, stored = (_ZLIB, compressed) if len(compressed) < len(body) else (_STORED, body)
    sizes = len(body), len(stored), zlib.crc32(stored)
    header = _FIELDS.pack(_MARKER, kind.encode(), source, *span, rows, codec, *sizes)
    return _with_crc(header) + stored


def to_json(value: Any) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def pack_object(kind: str, source: int, value: Mapping[str, Any]) -> bytes:
    return pack(kind, source, to_json(value))


def pack_end(source: int) -> bytes:
    return pack("end", source, b"")


def split(sizes: Iterable[int], limit: int) -> Iterator[slice]:
    """Split a list among chunks. A chunk ends with the item that takes its size past `limit`."""
    first = end = total = 0
    for end, size in enumerate(sizes, 1):
        total += size
        if total > limit:
            yield slice(first, end)
            first, total = end, 0
    if first < end:
        yield slice(first, end)


def from_json(text: bytes) -> dict[str, Any]:
    try:
        value = json.loads(text.decode("utf-8", "replace"))
    except (ValueError, RecursionError) as error:
        raise FormatError(f"a chunk does not hold JSON ({error})") from None
    if not isinstance(value, dict):
        raise FormatError("a chunk's JSON is not an object")
    return value


@functools.lru_cache(maxsize=64)
def _kind(padded: bytes) -> str:
    return padded.rstrip(b"\0").decode("ascii", "replace")


def header_at(file: BinaryIO, offset: int) -> Chunk | None:
    """Return None if the header at `offset` is cut off or damaged."""
    file.seek(offset)
    data = file.read(HEADER_BYTES)
    if len(data) < HEADER_BYTES or zlib.crc32(data) != CRC_RESIDUE:
        return None
    marker, kind, source, first, last, rows, codec, raw_bytes, stored_bytes, crc = (
        _FIELDS.unpack_from(data)
    )
    if marker != _MARKER:
        return None
    if raw_bytes > MAX_BYTES or stored_bytes > MAX_BYTES or rows > MAX_ROWS or rows > raw_bytes:
        size = max(raw_bytes, stored_bytes)
        raise FormatError(
            f"the chunk at byte {offset:,} claims {rows:,} rows in {size:,} bytes, which "
            "the format does not allow"
        )
    return Chunk(
        offset, _kind(kind), source, first, last, rows, codec, raw_bytes, stored_bytes, crc
    )


def whole(file: BinaryIO, chunk: Chunk) -> bytes | None:
    """Return the header and the still compressed body, or None if the checksum is wrong."""
    file.seek(chunk.offset)
    data = file.read(chunk.end - chunk.offset)
    return data if zlib.crc32(memoryview(data)[HEADER_BYTES:]) == chunk.checksum else None


def unpacked(data: bytes, codec: int, raw_bytes: int, offset: int) -> bytes:
    """Decompress the stored body of the chunk at `offset`."""
    if codec == _ZLIB:
        try:
            data = zlib.decompressobj().decompress(data, raw_bytes + 1)
        except zlib.error as error:
            raise FormatError(f"the chunk at byte {offset:,} is no zlib data") from error
    elif codec != _STORED:
        raise FormatError(f"the chunk at byte {offset:,} has an unknown compression")
    if len(data) != raw_bytes:
        raise FormatError(f"the chunk at byte {offset:,} is not of the size that it claims")
    return data


def body(file: BinaryIO, chunk: Chunk) -> bytes | None:
    """Return the decompressed body, or None if the checksum is wrong."""
    file.seek(chunk.offset + HEADER_BYTES)
    if zlib.crc32(data := file.read(chunk.stored_bytes)) != chunk.checksum:
        return None
    return unpacked(data, chunk.codec, chunk.raw_bytes, chunk.offset)


def search(file: BinaryIO, start: int, stop: int) -> Chunk | None:
    for base in range(start, stop, _SEARCH_BYTES):
        file.seek(base)
        block, at = file.read(_SEARCH_BYTES + len(_MARKER) - 1), -1
        while (at := block.find(_MARKER, at + 1)) >= 0:
            if chunk := header_at(file, base + at):
                return chunk
    return None


def is_recording(path: Path, file: BinaryIO) -> bool:
    """Return True for a .pnx, even if its start is damaged. Raise if it is of a later version."""
    file.seek(0)
    header = file.read(len(FILE_HEADER))
    if not header.startswith(_MAGIC):
        return path.suffix == SUFFIX and search(file, 0, _SEARCH_BYTES) is not None
    if header != FILE_HEADER and zlib.crc32(header) == CRC_RESIDUE:
        raise FormatError(
            f"it has format version {int.from_bytes(header[8:12], 'little')}, and this pynvmlx "
            f"reads version {VERSION}. Install a newer pynvmlx"
        )
    return True


def scan(file: BinaryIO, task: str = "Opening the recording") -> Iterator[Chunk | None]:
    """Yield each complete chunk, and None for each damaged part. Bodies are not checked."""
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    offset = len(FILE_HEADER) if file.read(len(FILE_HEADER)) == FILE_HEADER else 0
    resume = reported = 0
    while offset < size or resume == 0:  # A whole file has at least one chunk.
        if offset >= reported:
            progress.report(task, offset, size)
            reported = offset + size // 100
        chunk = header_at(file, offset)
        if chunk is None or (offset := chunk.end) > size:
            yield None
            # If bytes are missing from the last chunk, the next one begins before that one's end.
            chunk = search(file, resume, size)
            while chunk and chunk.end > size:
                chunk = search(file, chunk.offset + 1, size)
            if chunk is None:
                return
            offset = chunk.end
        yield chunk
        resume = chunk.offset + 1


def is_closed(file: BinaryIO) -> bool:
    """Return True if the file's last chunk marks a clean end."""
    chunk = header_at(file, max(file.seek(0, os.SEEK_END) - HEADER_BYTES, 0))
    return chunk is not None and chunk.kind == "end"
