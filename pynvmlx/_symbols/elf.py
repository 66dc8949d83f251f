"""Read what a symbolizer does not report about an ELF file: its build id and function bounds."""

import bisect
import os
import re
import struct
from collections.abc import Iterator, Sequence
from typing import BinaryIO

_MAGIC = b"\x7fELF\x02\x01"  # 64-bit and little-endian.
_HEADER = struct.Struct("<32xQQ8xH2xH2x")
_SEGMENT = struct.Struct("<I4xQ16xQ8xQ")
_SECTION = struct.Struct("<4xI16xQQI20x")
_SYMBOL = struct.Struct("<IBxHQQ")
_NOTE = struct.Struct("<III")
_NOTE_SEGMENT, _BUILD_ID_NOTE = 4, 3
_SYMBOL_SECTIONS = 2, 11
_FUNCTION_TYPES = 2, 10


class Elf:
    """Any malformed part of the file raises ValueError."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._size = file.seek(0, os.SEEK_END)
        header = self._read(0, _HEADER.size)
        if not header.startswith(_MAGIC):
            raise ValueError("not an ELF file")
        segments_at, sections_at, segments, sections = _HEADER.unpack(header)
        self._segments = list(self._table(_SEGMENT, segments_at, segments))
        self._sections = list(self._table(_SECTION, sections_at, sections))

    def _read(self, offset: int, size: int) -> bytes:
        if offset + size <= self._size:
            self._file.seek(offset)
            if len(data := self._file.read(size)) == size:
                return data
        raise ValueError("the file is truncated")

    def _table(self, entry: struct.Struct, offset: int, count: int) -> Iterator[tuple[int, ...]]:
        return entry.iter_unpack(self._read(offset, count * entry.size))

    def build_id(self) -> str:
        """Return the GNU build id, or "" if the file has none."""
        for kind, offset, size, alignment in self._segments:
            notes = self._read(offset, size) if kind == _NOTE_SEGMENT else b""
            at, step = 0, 8 if alignment == 8 else 4
            while at + _NOTE.size <= len(notes):
                name_size, value_size, note = _NOTE.unpack_from(notes, at)
                name_at = at + _NOTE.size
                at = name_at + name_size + -(name_at + name_size) % step
                if note == _BUILD_ID_NOTE and notes[name_at : name_at + name_size] == b"GNU\0":
                    return notes[at : at + value_size].hex()
                at += value_size + -value_size % step
        return ""

    def _symbol_tables(self) -> Iterator[tuple[Iterator[tuple[int, ...]], bytes]]:
        for kind, offset, size, link in self._sections:
            if kind in _SYMBOL_SECTIONS and link < len(self._sections):
                names = self._read(*self._sections[link][1:3])
                yield self._table(_SYMBOL, offset, size // _SYMBOL.size), names

    def symbols_at(self, addresses: Sequence[int]) -> dict[int, str]:
        """Map each of these sorted addresses to the function that contains it, if there is one."""
        found = {}
        for symbols, names in self._symbol_tables():
            for name_at, info, section, start, size in symbols:
                if section and info & 0xF in _FUNCTION_TYPES:
                    at = bisect.bisect_left(addresses, start)
                    while at < len(addresses) and addresses[at] < start + size:
                        name = names[name_at : names.find(b"\0", name_at)]
                        found[addresses[at]] = name.decode(errors="replace")
                        at += 1
        return found

    def symbols_with(self, text: str) -> set[str]:
        """Return the names of the symbols that contain `text`."""
        pattern = re.compile(re.escape(text.encode()) + b"[^\0]*")
        return {
            names[names.rfind(b"\0", 0, match.start()) + 1 : match.end()].decode(errors="replace")
            for _, names in self._symbol_tables()
            for match in pattern.finditer(names)
        }
