"""Flatten a table: replace name ids and enumerations by text, and add durations."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pynvmlx._model import arrays, tables
from pynvmlx._model.arrays import NEVER
from pynvmlx._model.batches import Batches
from pynvmlx._model.tables import Names, Table, Tables

#: The name of the column by which other tables refer to a row of each of these.
KEYS = {"processes": "process", "devices": "device", "stacks": "stack_id", "frames": "frame"}


class Words(NamedTuple):
    """A dictionary-encoded column of text. A code of -1 is a missing value."""

    codes: NDArray[Any]
    words: Sequence[Any] | Names

    def used(self) -> "Words":
        """Return the same column without the words that do not occur in it."""
        present, codes = np.unique(self.codes, return_inverse=True)
        words = [self.words[code] for code in present.tolist() if code >= 0]
        return Words(codes - (len(present) - len(words)), words)


Columns = dict[str, NDArray[Any] | Words]


def windows_of(batches: Batches, process: int) -> Iterator[Tables]:
    for window in itertools.pairwise([-NEVER, *batches.cuts([process]), NEVER]):
        yield batches.of_process(process, window)


def split_rows(rows: NDArray[Any], size: int) -> Iterator[NDArray[Any]]:
    return (rows[first : first + size] for first in range(0, len(rows), size))


def encodable(text: str) -> str:
    """Escape lone surrogates, which UTF-8 cannot encode."""
    return text.encode(errors="backslashreplace").decode()


def contiguous_columns(rows: Table) -> dict[str, NDArray[Any]]:
    """Return each column as a contiguous array."""
    names = rows.dtype.names or ()
    if any(name.split() != [name] for name in names):  # A metric from another tool's log.
        return {name: rows[name].copy() for name in names}
    return dict(zip(names, arrays.columns([rows], " ".join(names)), strict=True))


def label_codes(column: str, values: NDArray[Any]) -> NDArray[Any]:
    """Return indices into `LABELS[column]`, or -1."""
    return np.where((values > 0) & (values <= len(tables.LABELS[column])), values - 1, -1)


def with_words(rows: Table, names: Names) -> Columns:
    """Return the columns with enumerations as text, plus `name`, `reason` and `duration_ns`."""
    own = contiguous_columns(rows)
    columns: Columns = {"name": Words(own["name_id"], names)} if "name_id" in own else {}
    columns |= own
    if "reason_id" in own:
        columns["reason"] = Words(own["reason_id"], names)
    if "end_ns" in own:
        columns["duration_ns"] = np.where(own["end_ns"] < 0, -1, own["end_ns"] - own["start_ns"])
    for column in tables.LABELS.keys() & own.keys():
        columns[column] = Words(label_codes(column, own[column]), tables.LABELS[column])
    return columns


def _as_words(texts: NDArray[Any]) -> Words:
    is_known = np.array([text is not None for text in texts], bool)
    return Words(np.where(is_known, np.arange(len(texts)), -1), texts)


def standalone(table: str, rows: Table, names: Names) -> Columns:
    """Like `with_words`, but without name ids. A table in `KEYS` must be passed whole."""
    columns: Columns = {KEYS[table]: np.arange(len(rows), dtype=np.int32)} if table in KEYS else {}
    for column, values in with_words(rows, names).items():
        if isinstance(values, Words):
            columns[column] = values.used()
        elif values.dtype == object:
            columns[column] = _as_words(values).used()
        elif column not in ("name_id", "reason_id"):
            columns[column] = values
    return columns
