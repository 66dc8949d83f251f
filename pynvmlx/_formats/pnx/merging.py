"""Merge the bodies of small chunks of rows into one, with a few array operations for them all.

`record` writes each table twice a second, and decoding a chunk costs as much as a thousand rows.
"""

import functools
import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import msgspec
import numpy as np
from numpy.typing import NDArray

from pynvmlx._formats.pnx import columns
from pynvmlx._model.arrays import Integers

#: Only a chunk with fewer rows and bytes than these is worth merging.
_SMALL_ROWS, _SMALL_BYTES = 2**10, 2**17
_MERGED_ROWS, _MERGED_CHUNKS = 2**14, 2**9
#: With this many, a merged body is still within the format's limit.
_MAX_COLUMNS = 2**8


class Body(msgspec.Struct, frozen=True, gc=False):
    data: bytes
    rows: int


class _Column(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    name: str
    type: str
    least: int
    width: int
    steps_from: int | msgspec.UnsetType = msgspec.UNSET
    after: str | msgspec.UnsetType = msgspec.UNSET


_ANY_COLUMN = msgspec.json.Decoder(_Column)
#: How both writers spell the JSON before the columns' descriptions.
_OPENING = b'{"columns":['


def runs(rows: Integers, raw_bytes: Integers) -> Iterator[slice]:
    """Split chunks, given by their sizes, into runs to merge. A large chunk is a run of its own."""
    is_alone = (rows == 0) | (rows >= _SMALL_ROWS) | (raw_bytes >= _SMALL_BYTES)
    shares = np.cumsum(np.maximum(rows, _MERGED_ROWS // _MERGED_CHUNKS)) // _MERGED_ROWS
    is_cut = is_alone[1:] | is_alone[:-1] | (shares[1:] != shares[:-1])
    edges = [0, *(np.flatnonzero(is_cut) + 1).tolist(), len(rows)] if len(rows) else []
    return itertools.starmap(slice, itertools.pairwise(edges))


@functools.lru_cache(maxsize=_MAX_COLUMNS)
def _decoder(name: str, type: str, after: object, has_steps: bool) -> msgspec.json.Decoder[Any]:
    """It refuses a column that is stored in any other way."""
    exact = {"name": name, "type": type} | ({} if after is msgspec.UNSET else {"after": after})
    numbers = "least", "width", *["steps_from"] * has_steps
    fields = [(key, Literal[value]) for key, value in exact.items()] + [(n, int) for n in numbers]
    column = msgspec.defstruct("Column", fields, forbid_unknown_fields=True, gc=False)
    return msgspec.json.Decoder(list[column])  # type: ignore[valid-type]


def _described(texts: Sequence[bytes]) -> tuple[_Column, list[Any]]:
    """Parse one column's description in the first chunk, and in all unless they are equal.

    Each text begins with a comma, and lacks its closing brace.
    """
    first = _ANY_COLUMN.decode(texts[0][1:] + b"}")
    if texts.count(texts[0]) == len(texts):
        return first, [first]
    decoder = _decoder(first.name, first.type, first.after, first.steps_from is not msgspec.UNSET)
    if len(own := decoder.decode(b"[%b}]" % b"}".join(texts)[1:])) != len(texts):
        raise ValueError("the chunks store a column in different ways")
    return first, own


def _numbers(described: list[Any], key: str, count: int) -> Integers:
    values = np.fromiter(map(operator.attrgetter(key), described), np.int64, len(described))
    return values.repeat(count // len(values))


class _Planes:
    """The columns' bytes of all chunks, which are taken one column after another."""

    def __init__(self, data: bytes, starts: Integers, counts: Integers) -> None:
        self._data: NDArray[np.uint8] = np.frombuffer(data, np.uint8)
        self._starts, self._counts = starts, counts
        self._firsts = np.cumsum(counts) - counts
        self._strides = counts.repeat(counts)
        self._row_numbers = np.arange(len(self._strides))

    def take(self, widths: Integers, leasts: Integers) -> Integers:
        counts, widest = self._counts, int(widths.max())
        if widest == 0:
            return leasts.repeat(counts)
        places = (self._starts - self._firsts).repeat(counts) + self._row_numbers
        self._starts = self._starts + widths * counts
        cells = np.zeros((len(places), 8), np.uint8)
        for byte in range(widest):
            cells[:, byte] = self._data.take(places, mode="clip")
            places += self._strides
        values: Integers = cells.view("<i8").ravel()
        if widths.min() < widest:  # In a narrower chunk, the upper bytes were another column's.
            masks = np.array([(1 << 8 * width) - 1 for width in range(8)] + [-1])
            values &= masks[widths].repeat(counts)
        values += leasts.repeat(counts)
        return values

    def join_steps(self, steps: Integers, origins: Integers) -> None:
        """Make each chunk's first step count from the last value of the chunk before it."""
        lasts = origins + np.add.reduceat(steps, self._firsts)
        steps[self._firsts[1:]] += origins[1:] - lasts[:-1]


def _merge(bodies: Sequence[Body]) -> Body:
    texts, _, data = zip(*[body.data.partition(b"\n") for body in bodies], strict=True)
    heads, *others, closings, rests = zip(*[text.split(b"}") for text in texts], strict=True)
    if len(others) >= _MAX_COLUMNS or set(closings) != {b"]"} or any(rests):
        raise ValueError("the chunks have too many columns, or more than columns")
    by_column = list(map(_described, [[h.replace(_OPENING, b",", 1) for h in heads], *others]))
    counts, sizes = np.array([body.rows for body in bodies]), np.array(list(map(len, data)))
    widths = np.array([_numbers(own, "width", len(bodies)) for _, own in by_column])
    if widths.min() < 0 or widths.max() > 8 or (widths.sum(axis=0) * counts != sizes).any():
        raise ValueError("the columns do not add up to a chunk's size")
    planes = _Planes(b"".join(data), np.cumsum(sizes) - sizes, counts)
    merged: list[tuple[dict[str, Any], Integers]] = []
    for (first, own), own_widths in zip(by_column, widths, strict=True):
        values = planes.take(own_widths, _numbers(own, "least", len(bodies)))
        if first.steps_from is not msgspec.UNSET:
            planes.join_steps(values, _numbers(own, "steps_from", len(bodies)))
        merged.append((msgspec.to_builtins(first), values))
    return Body(columns.pack(merged), int(counts.sum()))


def merge(bodies: list[Body]) -> list[Body]:
    """Return one body with all the rows, or the same ones if they differ in their columns.

    What breaks the format is not merged either, so that decoding it says what is wrong.
    """
    try:
        return [_merge(bodies)] if len(bodies) > 1 else bodies
    except (ValueError, OverflowError, msgspec.DecodeError):
        return bodies
