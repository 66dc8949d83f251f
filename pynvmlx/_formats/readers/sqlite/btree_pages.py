"""Decode integer columns directly from the B-tree pages of an SQLite table.

The sqlite3 module makes a Python object of every value, which makes loading several times slower.
This decodes thousands of rows at once. It handles only rows that fit in their page and have no long
text before a wanted column. Any other table, or a damaged one, is left to SQLite. The layout is
that of https://www.sqlite.org/fileformat2.html.
"""

import struct
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from pynvmlx._base import progress
from pynvmlx._model.arrays import run_starts
from pynvmlx._model.tables import Table

_INTERIOR, _LEAF = 5, 13
_BATCH_BYTES = 2**19
# A row longer than the page size minus this continues in overflow pages.
_PAGE_OVERHEAD = 35

# The size of a value, by its serial type. Types from 12 up are blobs and text.
_SIZES = np.array([0, 1, 2, 3, 4, 6, 8, 8, 0, 0, 0, 0, *(n // 2 for n in range(244))], np.uint8)
_NULL, _FLOAT, _ZERO, _ONE = 0, 7, 8, 9
_WITHOUT_BYTES = {_NULL: -1, _ZERO: 0, _ONE: 1}


class UnsupportedLayoutError(Exception):
    """The table has to be read through SQLite."""


def _expect(condition: Any) -> None:
    if not condition:
        raise UnsupportedLayoutError


def _at_every_offset(data: NDArray[np.uint8], kind: str) -> NDArray[Any]:
    """Return a view with one value of type `kind` starting at every byte offset."""
    return np.ndarray(len(data) - np.dtype(kind).itemsize + 1, kind, data, strides=(1,))


class _Pages:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        size, reserved = struct.unpack(">16xH2xB", file.read(21))
        self.size: int = 2**16 if size == 1 else size
        self.longest_row: int = self.size - reserved - _PAGE_OVERHEAD
        self._count = file.seek(0, 2) // self.size

    def batches(self, numbers: NDArray[np.int64]) -> Iterator[NDArray[np.uint8]]:
        """Yield batches of pages. A blank page ends each, so that no read passes the end."""
        _expect(0 < len(numbers) <= self._count and numbers.min() > 1)
        for at in range(0, len(numbers), step := _BATCH_BYTES // self.size):
            batch = numbers[at : at + step]
            pages = np.zeros((len(batch) + 1, self.size), np.uint8)
            firsts = run_starts(batch - np.arange(len(batch))).tolist()
            for first, end in zip(firsts, [*firsts[1:], len(batch)], strict=True):
                self._file.seek((int(batch[first]) - 1) * self.size)
                run = pages[first:end]
                _expect(self._file.readinto(run) == run.nbytes)  # type: ignore[attr-defined]
            yield pages

    def leaves(self, root: int) -> NDArray[np.int64]:
        """Return the leaf pages in row order. All leaves of a B-tree have the same depth."""
        level, seen = np.array([root], np.int64), 0
        while next(self.batches(level[:1]))[0, 0] == _INTERIOR:
            children = []
            for pages in self.batches(level):
                seen += len(pages) - 1
                _expect(seen <= self._count and (pages[:-1, 0] == _INTERIOR).all())
                for page in pages[:-1]:
                    count = int(page[3:5].view(">u2")[0])
                    _expect(count < self.size // 6)
                    cells = page[12 : 12 + 2 * count].view(">u2")
                    children.append(_at_every_offset(page, ">u4")[np.append(cells, np.intp(8))])
            level = np.concatenate(children).astype(np.int64)
        return level


def _cells(pages: NDArray[np.uint8]) -> NDArray[np.intp]:
    """Return the offset of each row."""
    _expect((pages[:-1, 0] == _LEAF).all())
    shorts, size = pages[:-1].view(">u2"), pages.shape[1]
    counts = pages[:-1, 3].astype(np.intp) << 8 | pages[:-1, 4]
    _expect(counts.max() < size // 4)
    indices = shorts[:, 4 : 4 + counts.max()] + size * np.arange(len(counts))[:, None]
    cells: NDArray[np.intp] = indices[np.arange(indices.shape[1]) < counts[:, None]]
    return cells


def _records(data: NDArray[np.uint8], at: NDArray[np.intp], longest: int) -> tuple[Any, Any]:
    """Return each row's offset and length. Two varints precede a row: its length and rowid."""
    first, second = data[at].astype(np.intp), data[at + 1]
    is_long = first >= 128
    lengths = np.where(is_long, (first & 127) << 7 | second, first)
    _expect(lengths.max() <= longest and not (is_long & (second >= 128)).any())
    at = at + 1 + is_long
    for _ in range(8):
        if not (goes_on := data[at] >= 128).any():
            break
        at += goes_on
    return at + 1, lengths


def _values(words: NDArray[Any], at: NDArray[np.intp], types: NDArray[np.uint8]) -> Any:
    least, most = int(types.min()), int(types.max())
    if least == most and most in _WITHOUT_BYTES:
        return _WITHOUT_BYTES[most]
    _expect(most < _FLOAT or (most <= _ONE and not (types == _FLOAT).any()))
    values = words[at].view(">i8").astype(np.int64)
    values >>= 64 - 8 * (int(_SIZES[most]) if least == most else _SIZES.take(types))
    for kind, value in _WITHOUT_BYTES.items():
        if least <= kind <= most:
            values[types == kind] = value
    return values


def _decode(pages: NDArray[np.uint8], longest: int, wanted: Mapping[str, int], rows: Table) -> int:
    """Fill the start of `rows` from the pages, and return the number of rows."""
    data, width = pages.ravel(), max(wanted.values()) + 1
    _expect(0 < len(cells := _cells(pages)) <= len(rows))
    starts, lengths = _records(data, cells, longest)
    headers = (
        _at_every_offset(data, f"V{width + 1}")[starts].view(np.uint8).reshape(len(starts), -1)
    )
    # Below 128 a varint is one byte.
    _expect(headers.max() < 128 and headers[:, 0].min() > width)
    header_sizes, *all_types = np.ascontiguousarray(headers.T)
    at, words = starts + header_sizes, _at_every_offset(data, "V8")
    for index, types in enumerate(all_types):
        for name in (name for name, own in wanted.items() if own == index):
            rows[name][: len(at)] = _values(words, at, types)
        if types.min() != types.max():
            at += _SIZES.take(types)
        elif size := int(_SIZES[types[0]]):
            at += size
    _expect((at <= starts + lengths).all())
    return len(at)


def read(
    file: BinaryIO, root: int, wanted: Mapping[str, int], rows: Table, task: str = "Reading"
) -> None:
    """Fill `rows`. `wanted` maps each of its columns to a column index in the table. NULL is -1."""
    source, done = _Pages(file), 0
    try:
        for pages in source.batches(source.leaves(root)):
            progress.report(task, done, len(rows))
            done += _decode(pages, source.longest_row, wanted, rows[done:])
    except IndexError:
        raise UnsupportedLayoutError from None
    _expect(done == len(rows))
