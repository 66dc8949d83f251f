"""The container of a .pnx file: its header and its checksummed chunks. This needs no NumPy."""

import json
import os
import struct
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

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
_HEADER_BYTES = _FIELDS.size + 4
_STORED, _ZLIB = 0, 1
_SEARCH_BYTES = 2**20


def _with_crc(data: bytes) -> bytes:
    return data + zlib.crc32(data).to_bytes(4, "little")


def _has_valid_crc(data: bytes) -> bool:
    return _with_crc(data[:-4]) == data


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
        return self.offset + _HEADER_BYTES + self.stored_bytes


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


def header_at(file: BinaryIO, offset: int) -> Chunk | None:
    """Return None if the header at `offset` is cut off or damaged."""
    file.seek(offset)
    data = file.read(_HEADER_BYTES)
    if len(data) < _HEADER_BYTES or not data.startswith(_MARKER) or not _has_valid_crc(data):
        return None
    _, kind, *numbers = _FIELDS.unpack_from(data)
    chunk = Chunk(offset, kind.rstrip(b"\0").decode("ascii", "replace"), *numbers)
    size = max(chunk.raw_bytes, chunk.stored_bytes)
    if size > MAX_BYTES or chunk.rows > min(MAX_ROWS, chunk.raw_bytes):
        raise FormatError(
            f"the chunk at byte {offset:,} claims {chunk.rows:,} rows in {size:,} bytes, which "
            "the format does not allow"
        )
    return chunk


def whole(file: BinaryIO, chunk: Chunk) -> bytes | None:
    """Return the header and the still compressed body, or None if the checksum is wrong."""
    file.seek(chunk.offset)
    data = file.read(chunk.end - chunk.offset)
    return data if zlib.crc32(memoryview(data)[_HEADER_BYTES:]) == chunk.checksum else None


def body(file: BinaryIO, chunk: Chunk) -> bytes | None:
    """Return the decompressed body, or None if the checksum is wrong."""
    if (data := whole(file, chunk)) is None:
        return None
    data = data[_HEADER_BYTES:]
    if chunk.codec == _ZLIB:
        try:
            data = zlib.decompressobj().decompress(data, chunk.raw_bytes + 1)
        except zlib.error as error:
            raise FormatError(f"the chunk at byte {chunk.offset:,} is no zlib data") from error
    elif chunk.codec != _STORED:
        raise FormatError(f"the chunk at byte {chunk.offset:,} has an unknown compression")
    if len(data) != chunk.raw_bytes:
        raise FormatError(f"the chunk at byte {chunk.offset:,} is not of the size that it claims")
    return data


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
    if header != FILE_HEADER and _has_valid_crc(header):
        raise FormatError(
            f"it has format version {int.from_bytes(header[8:12], 'little')}, and this pynvmlx "
            f"reads version {VERSION}. Install a newer pynvmlx"
        )
    return True


def scan(file: BinaryIO) -> Iterator[Chunk | None]:
    """Yield each complete chunk, and None for each damaged part. Bodies are not checked."""
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    offset = len(FILE_HEADER) if file.read(len(FILE_HEADER)) == FILE_HEADER else 0
    resume = 0
    while offset < size or resume == 0:  # A whole file has at least one chunk.
        chunk = header_at(file, offset)
        if chunk is None or chunk.end > size:
            yield None
            # If bytes are missing from the last chunk, the next one begins before that one's end.
            chunk = search(file, resume, size)
            while chunk and chunk.end > size:
                chunk = search(file, chunk.offset + 1, size)
            if chunk is None:
                return
        yield chunk
        offset, resume = chunk.end, chunk.offset + 1


def is_closed(file: BinaryIO) -> bool:
    """Return True if the file's last chunk marks a clean end."""
    chunk = header_at(file, max(file.seek(0, os.SEEK_END) - _HEADER_BYTES, 0))
    return chunk is not None and chunk.kind == "end"
