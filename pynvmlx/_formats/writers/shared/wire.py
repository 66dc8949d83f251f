"""Protobuf's wire format: for one message, and for a message in each row of a table."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pynvmlx._model.arrays import Integers

_VARINT, _FIXED64, _SIZED = 0, 1, 2


def _varint(value: int) -> bytes:
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


def _key(field: int, kind: int) -> bytes:
    return _varint(field << 3 | kind)


def integer(field: int, value: int) -> bytes:
    """The value must not be negative."""
    return _key(field, _VARINT) + _varint(value)


def message(field: int, *fields: bytes) -> bytes:
    body = b"".join(fields)
    return _key(field, _SIZED) + _varint(len(body)) + body


def packed(field: int, values: Iterable[int]) -> bytes:
    return message(field, *(_varint(value % 2**64) for value in values))


def text(field: int, value: str) -> bytes:
    # UTF-8 has no lone surrogates, and Perfetto's SQL ends a string at a NUL.
    return message(field, value.replace("\0", r"\x00").encode(errors="backslashreplace"))


class Column(NamedTuple):
    """The encoded bytes of all rows, concatenated. A list of columns is one message per row."""

    data: NDArray[np.uint8]
    sizes: Integers


def runs(firsts: Integers, counts: Integers) -> Integers:
    """Concatenate `range(first, first + count)` for each pair."""
    numbers = np.repeat(firsts - (np.cumsum(counts) - counts), counts)
    numbers += np.arange(len(numbers))
    return numbers


def constant(fields: bytes, rows: int) -> Column:
    return Column(np.frombuffer(fields * rows, np.uint8), np.full(rows, len(fields), np.int64))


def _varints(key: bytes, values: NDArray[Any]) -> Column:
    rest = values.astype(np.uint64)
    width = len(key) + len(_varint(int(rest.max(initial=0))))
    cells = np.empty((len(rest), width), np.uint8)
    is_used = np.ones(cells.shape, bool)
    sizes = np.full(len(rest), len(key) + 1, np.int64)
    cells[:, : len(key)] = list(key)
    for index in range(len(key), width - 1):
        goes_on = rest > 0x7F
        cells[:, index] = rest.astype(np.uint8) | goes_on.view(np.uint8) << 7
        is_used[:, index + 1] = goes_on
        sizes += goes_on
        rest >>= np.uint64(7)
    cells[:, -1] = rest
    return Column(cells.ravel() if is_used.all() else cells[is_used], sizes)


def integers(field: int, values: NDArray[Any]) -> Column:
    return _varints(_key(field, _VARINT), values)


def fixed(field: int, values: NDArray[Any], counts: Integers | None = None) -> Column:
    """Encode doubles or 64-bit integers: one per row, or `counts[row]` of them."""
    key = _key(field, _FIXED64)
    cells = np.empty(len(values), [("key", f"S{len(key)}"), ("value", f"<{values.dtype.kind}8")])
    cells["key"], cells["value"] = key, values
    if counts is None:
        counts = np.ones(len(values), np.int64)
    return Column(cells.view(np.uint8), counts * cells.itemsize)


def _sizes(columns: Sequence[Column]) -> Integers:
    return sum((column.sizes for column in columns[1:]), columns[0].sizes)


def messages(field: int, *columns: Column) -> list[Column]:
    return [_varints(_key(field, _SIZED), _sizes(columns)), *columns]


def only_in(is_present: NDArray[np.bool_], columns: list[Column]) -> list[Column]:
    """Spread columns that were made for the present rows over all the rows."""
    if is_present.all():
        return columns
    data, own_sizes = join(columns)
    sizes = np.zeros(len(is_present), np.int64)
    sizes[is_present] = own_sizes
    return [Column(data, sizes)]


def join(columns: Sequence[Column]) -> Column:
    """Interleave the columns, so that each row's bytes are contiguous."""
    sizes = _sizes(columns)
    data = np.empty(sizes.sum(), np.uint8)
    offsets = np.cumsum(sizes) - sizes
    for column in columns:
        data[runs(offsets, column.sizes)] = column.data
        offsets += column.sizes
    return Column(data, sizes)
