"""Format a line of text for each row of a table, without running Python code per row.

Every line is laid out at the same width and padded with NULs, which are then deleted. Strings have
any length, so they are substituted last, for a `%b`.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pynvmlx._formats.writers.shared.flat import split_rows
from pynvmlx._model.tables import Names, Table

Cells = NDArray[np.uint8]

_BATCH_BYTES, _MAX_ROWS = 2**25, 2**13
_FULL_GROUPS = np.array([b"%04d" % number for number in range(10_000)]).view(np.uint32)
_FIRST_GROUPS = np.array([(b"%d" % n).rjust(4, b"\0") for n in range(10_000)]).view(np.uint32)
_NO_GROUP = 20_000
_GROUPS = np.concatenate([_FULL_GROUPS, _FIRST_GROUPS, np.zeros(1, np.uint32)])


class Strings(NamedTuple):
    """Each row gets `words[code]`, unescaped."""

    codes: NDArray[Any]
    words: Sequence[bytes] | Names


#: `bytes` are the same in every row. `Cells` have their own bytes for each row.
Part = bytes | Cells | Strings


def in_batches(rows: Table, longest_word: int) -> Iterator[Table]:
    return split_rows(rows, min(_MAX_ROWS, 1 + _BATCH_BYTES // (longest_word + 1)))


def _cells(text: bytes, rows: int) -> Cells:
    return np.broadcast_to(np.frombuffer(text, np.uint8), (rows, len(text)))


def _digits(values: NDArray[np.uint64]) -> Cells:
    width = len(str(values.max()))
    groups = np.empty((len(values), -(-width // 4)), np.uint32)
    for index in range(1, groups.shape[1] + 1):
        above = values // np.uint64(10_000)
        codes = (values - above * np.uint64(10_000)).astype(np.intp) + (above == 0) * 10_000
        groups[:, -index] = _GROUPS[codes if index == 1 else np.where(values, codes, _NO_GROUP)]
        values = above
    return groups.view(np.uint8)[:, -width:]


def number(values: NDArray[Any], decimals: int = 0) -> list[Part]:
    """Format integers. The last `decimals` digits go after a decimal point."""
    if not decimals and (values == values[0]).all():
        return [b"%d" % values[0]]
    sizes = np.abs(values.astype(np.int64)).view(np.uint64)
    sign = only_in(values < 0, [b"-"])
    if not decimals:
        return [*sign, _digits(sizes)]
    unit = np.uint64(10**decimals)
    return [*sign, _digits(sizes // unit), b".", _digits(sizes % unit + unit)[:, 1:]]


def _side_by_side(parts: Sequence[Part], rows: int) -> Cells:
    own = [b"%b" if isinstance(part, Strings) else part for part in parts]
    first = b"".join(part if isinstance(part, bytes) else bytes(part.shape[1]) for part in own)
    cells, index = _cells(first, rows).copy(), 0
    for part in own:
        if isinstance(part, bytes):
            index += len(part)
        else:
            cells[:, index : index + part.shape[1]] = part
            index += part.shape[1]
    return cells


def only_in(is_present: NDArray[np.bool_], parts: list[Part]) -> list[Part]:
    """Blank the parts in rows where `is_present` is False. No part may be `Strings`."""
    if is_present.all():
        return parts
    if not is_present.any():
        return []
    cells = _side_by_side(parts, len(is_present))
    cells[~is_present] = 0
    return [cells]


def join(parts: Sequence[Part], rows: int) -> bytes:
    """Return all the lines. Only `Strings` parts may contain a percent sign or a NUL."""
    strings = [part for part in parts if isinstance(part, Strings)]
    words = np.empty((rows, len(strings)), object)
    for index, part in enumerate(strings):
        words[:, index] = np.asarray(part.words, object)[part.codes]
    return _side_by_side(parts, rows).tobytes().translate(None, b"\0") % tuple(words.ravel())
