"""Protobuf's wire format: for one message, and for a message in each row of a table."""

from collections.abc import Iterable
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from pynvmlx._model.arrays import Integers

_VARINT, _FIXED64, _SIZED = 0, 1, 2


def _varint(value: int) -> bytes:
    if value <= 0x7F:
        return bytes((value,))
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


class Byte(NamedTuple):
    """One byte of each row's message, or several that are equal in all rows."""

    values: NDArray[np.uint8] | bytes
    #: The rows that have it, or None for all.
    is_used: NDArray[np.bool_] | None = None


class Tail(NamedTuple):
    """Any number of bytes for each row, concatenated. Only a message's last field can be one."""

    data: NDArray[np.uint8]
    sizes: Integers


#: A field, or several, of a message in each row.
Fields = list[Byte | Tail]


def runs(firsts: Integers, counts: Integers) -> Integers:
    """Concatenate `range(first, first + count)` for each pair."""
    numbers = np.repeat(firsts - (np.cumsum(counts) - counts), counts)
    numbers += np.arange(len(numbers))
    return numbers


def _varints(key: bytes, values: NDArray[Any]) -> Fields:
    if (values == values[0]).all():
        return [Byte(key + _varint(int(values[0]) % 2**64))]
    rest = values.astype(np.uint64)
    least, most = _varint(int(rest.min())), _varint(int(rest.max()))
    found: Fields = [Byte(key)]
    is_used = None
    for count in range(1, len(most)):
        if count < len(least):
            found.append(Byte(rest.astype(np.uint8) | np.uint8(0x80)))
        else:
            goes_on = rest > 0x7F
            flags = goes_on.view(np.uint8) * np.uint8(0x80)
            found.append(Byte(rest.astype(np.uint8) | flags, is_used))
            is_used = goes_on
        rest >>= np.uint64(7)
    return [*found, Byte(rest.astype(np.uint8), is_used)]


def integers(field: int, values: NDArray[Any]) -> Fields:
    return _varints(_key(field, _VARINT), values)


def fixed(field: int, values: NDArray[Any], counts: Integers | None = None) -> Tail:
    """Encode doubles or 64-bit integers: one per row, or `counts[row]` of them."""
    key = _key(field, _FIXED64)
    cells = np.empty(len(values), [("key", f"S{len(key)}"), ("value", f"<{values.dtype.kind}8")])
    cells["key"], cells["value"] = key, values
    if counts is None:
        counts = np.ones(len(values), np.int64)
    return Tail(cells.view(np.uint8), counts * cells.itemsize)


def _width(byte: Byte) -> int:
    return len(byte.values) if isinstance(byte.values, bytes) else 1


def _sizes(fields: Fields) -> Integers:
    """Return each row's size, or only one size if it cannot differ."""
    shared, sizes = 0, np.zeros(1, np.int32)
    for each in fields:
        if isinstance(each, Tail):
            sizes = sizes + each.sizes
        elif each.is_used is None:
            shared += _width(each)
        else:
            sizes = sizes + each.is_used * np.int16(_width(each))
    return sizes.astype(np.int64) + shared


def messages(field: int, fields: Fields) -> Fields:
    return _varints(_key(field, _SIZED), _sizes(fields)) + fields


def only_in(is_present: NDArray[np.bool_], fields: Fields) -> Fields:
    """Leave the fields, which have no tail, out of the other rows."""
    if is_present.all():
        return fields
    return [
        Byte(values, is_present if is_used is None else is_present & is_used)
        for values, is_used in cast(list[Byte], fields)
    ]


def join(fields: Fields, rows: int) -> Tail:
    """Return the rows' messages. They are laid out as a matrix, less the bytes that are unused."""
    head = [each for each in fields if isinstance(each, Byte)]
    template = b"".join(values if isinstance(values, bytes) else b"\0" for values, _ in head)
    cells = np.tile(np.frombuffer(template, np.uint8), (rows, 1))
    is_kept, at = np.ones(cells.shape, bool), 0
    for byte in head:
        if not isinstance(byte.values, bytes):
            cells[:, at] = byte.values
        if byte.is_used is not None:
            is_kept[:, at : at + _width(byte)] = byte.is_used[:, None]
        at += _width(byte)
    data, sizes = cells.ravel()[is_kept.ravel()], np.broadcast_to(_sizes(fields), rows)
    if isinstance(tail := fields[-1], Tail):
        lengths = np.column_stack([sizes - tail.sizes, tail.sizes]).ravel()
        is_tail = np.tile([False, True], rows).repeat(lengths)
        whole = np.empty(len(is_tail), np.uint8)
        whole[~is_tail], whole[is_tail] = data, tail.data
        data = whole
    return Tail(data, sizes)
