"""Merge the bodies of small chunks of rows into one, with a few array operations for them all.

`record` writes each table twice a second, and decoding a chunk costs as much as a thousand rows.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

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


class Body(NamedTuple):
    data: bytes
    rows: int


class _Column(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    name: str
    type: str
    least: int
    width: int
    steps_from: int | msgspec.UnsetType = msgspec.UNSET
    after: str | msgspec.UnsetType = msgspec.UNSET


_DECODER = msgspec.json.Decoder(list[_Column])
#: How both writers spell the JSON around and between the columns' descriptions.
_OPENING, _BETWEEN, _CLOSING = b'{"columns":[{', b"},{", b"}]}"


def runs(rows: Integers, raw_bytes: Integers) -> Iterator[slice]:
    """Split chunks, given by their sizes, into runs to merge. A large chunk is a run of its own."""
    is_alone = (rows == 0) | (rows >= _SMALL_ROWS) | (raw_bytes >= _SMALL_BYTES)
    shares = np.cumsum(np.maximum(rows, _MERGED_ROWS // _MERGED_CHUNKS)) // _MERGED_ROWS
    is_cut = is_alone[1:] | is_alone[:-1] | (shares[1:] != shares[:-1])
    edges = [0, *(np.flatnonzero(is_cut) + 1).tolist(), len(rows)] if len(rows) else []
    return itertools.starmap(slice, itertools.pairwise(edges))


def _described(texts: Sequence[bytes]) -> list[_Column]:
    """Parse one column's description in every chunk. If they are all equal, return only one."""
    if texts.count(texts[0]) == len(texts):
        texts = texts[:1]
    own = _DECODER.decode(b"[{%b}]" % _BETWEEN.join(texts))
    first, count = own[0], len(texts)
    if not (
        len(own) == count
        and [each.name for each in own].count(first.name) == count
        and [each.type for each in own].count(first.type) == count
        and [each.after for each in own].count(first.after) == count
        and len({each.steps_from is msgspec.UNSET for each in own}) == 1
    ):
        raise ValueError("the chunks store a column in different ways")
    return own


def _numbers(values: list[Any], count: int) -> Integers:
    return np.broadcast_to(np.array(values, np.int64), count)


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
    inner = [text.removeprefix(_OPENING).removesuffix(_CLOSING).split(_BETWEEN) for text in texts]
    if len(inner[0]) > _MAX_COLUMNS:
        raise ValueError("the chunks have too many columns")
    by_column = list(map(_described, zip(*inner, strict=True)))
    counts, sizes = np.array([body.rows for body in bodies]), np.array(list(map(len, data)))
    widths = np.array([_numbers([each.width for each in own], len(bodies)) for own in by_column])
    if widths.min() < 0 or widths.max() > 8 or (widths.sum(axis=0) * counts != sizes).any():
        raise ValueError("the columns do not add up to a chunk's size")
    planes = _Planes(b"".join(data), np.cumsum(sizes) - sizes, counts)
    merged: list[tuple[dict[str, Any], Integers]] = []
    for own, own_widths in zip(by_column, widths, strict=True):
        values = planes.take(own_widths, _numbers([each.least for each in own], len(bodies)))
        if own[0].steps_from is not msgspec.UNSET:
            planes.join_steps(values, _numbers([each.steps_from for each in own], len(bodies)))
        merged.append((msgspec.to_builtins(own[0]), values))
    return Body(columns.pack(merged), int(counts.sum()))


def merge(bodies: list[Body]) -> list[Body]:
    """Return one body with all the rows, or the same ones if they differ in their columns.

    What breaks the format is not merged either, so that decoding it says what is wrong.
    """
    try:
        return [_merge(bodies)] if len(bodies) > 1 else bodies
    except (ValueError, OverflowError, msgspec.DecodeError):
        return bodies
