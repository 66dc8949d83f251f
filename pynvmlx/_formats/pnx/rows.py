"""Decode a recording's chunks into tables that index the whole job's names, stacks and GPUs."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pynvmlx._base.errors import FormatError
from pynvmlx._formats.pnx import bodies, columns
from pynvmlx._formats.pnx.chunks import FOREVER
from pynvmlx._formats.pnx.sources import Index, Source, naming
from pynvmlx._model.tables import DEVICE_COLUMNS, Table

Numbering = NDArray[np.int32]

_NAME_COLUMNS = ("name_id", "reason_id")
_KEPT_EXTENT_BYTES = 2**24


class RowFilter(NamedTuple):
    """Selects rows by their start and end times."""

    ends_from: int = -FOREVER
    starts_before: int = FOREVER
    starts_from: int = -FOREVER

    def holds(self, rows: Table) -> NDArray[np.bool_]:
        starts, ends = columns.extents(rows)
        is_inside = (self.starts_from <= starts) & (starts < self.starts_before)
        return is_inside & (ends >= self.ends_from)

    def touches(self, extents: Table) -> NDArray[np.bool_]:
        earliest = max(self.ends_from, self.starts_from)
        return (extents["last_ns"] >= earliest) & (extents["first_ns"] < self.starts_before)

    def covers(self, extents: Table) -> bool:
        is_over = self.starts_before == FOREVER or extents["last_ns"].max() < self.starts_before
        return bool(is_over and extents["first_ns"].min() >= max(self.ends_from, self.starts_from))


def _renumber(column: NDArray[Any], numbers: Numbering) -> None:
    """Replace each value by `numbers[value]`, or by `numbers[-1]` if it is out of range."""
    column[:] = numbers.take(np.minimum(column.astype(np.uint64), len(numbers) - 1).view(np.int64))


def sort(rows: Table, *keys: str) -> Table:
    """Sort in place. Rows come nearly sorted, so only those that are out of order are moved."""
    key = np.ascontiguousarray(rows[keys[0]])
    if len(keys) > 1 or (key[1:] < key[:-1]).any():
        order = np.lexsort([*(rows[name] for name in keys[:0:-1]), key])
        moved = np.flatnonzero(order != np.arange(len(order)))
        plain = rows.view(f"V{rows.itemsize}")
        plain[moved] = plain[order[moved]]
    return rows


class RowReader:
    """`stack_ids` maps the index's stack ids to the job's. Its extra last entry is -1."""

    def __init__(
        self,
        index: Index,
        devices_of: Mapping[str, list[int]],
        lost_name: int,
        stack_ids: Numbering,
    ) -> None:
        self._stack_ids = stack_ids
        self._index, self._devices_of, self._lost_name = index, devices_of, lost_name
        self._by_id = {source.id: source for source in index.sources.values()}
        self._bodies = bodies.BodyReader(index)
        self._extents: dict[tuple[Source, str], Table] = {}
        self._extent_bytes = 0

    def extents(self, source: Source, kind: str) -> Table:
        """Return the place, time span and row count of each chunk. Cached until `forget`."""
        if (source, kind) not in self._extents:
            places: Sequence[int] = source.offsets.get(kind, ())
            if kind in source.snapshots and not source.has_ended:
                places = [source.snapshots[kind][0]]
            self._extents[source, kind] = found = bodies.extents(source, places)
            self._extent_bytes += sys.getsizeof(found)
        return self._extents[source, kind]

    def forget(self) -> None:
        """Empty the cache if it is large."""
        if self._extent_bytes > _KEPT_EXTENT_BYTES:
            self._extents.clear()
            self._extent_bytes = 0

    def read(
        self,
        sources: Sequence[tuple[int, Source]],
        kind: str,
        dtype: np.dtype[np.void],
        window: RowFilter,
        *,
        renumbers: bool = True,
    ) -> Table:
        """Read from (process number, source) pairs. Rows are decoded in place, to save memory."""
        extents = [self.extents(source, kind) for _, source in sources]
        plans = [each[window.touches(each)] if len(each) else each for each in extents]
        table = np.empty(sum(int(plan["rows"].sum()) for plan in plans), dtype)
        count = 0
        for (process, source), plan in zip(sources, plans, strict=True):
            if len(plan) == 0:
                continue
            numberings = self._numberings(source, dtype) if renumbers else {}
            for path, body, run in self._bodies.read(source, plan):
                rows = table[count : count + body.rows]
                with naming(path):
                    columns.decode(body.data, rows)
                    self._renumber_for_job(rows, process, numberings)
                if not window.covers(run):
                    rows = rows[window.holds(rows)]
                    table[count : count + len(rows)] = rows
                count += len(rows)
        return table[:count]

    def renumber(self, rows: Table, process: int, source: Source) -> None:
        """Give the job's ids to rows that were read without them."""
        self._renumber_for_job(rows, process, self._numberings(source, rows.dtype))

    def adopt(self, rows: Table, processes: Numbering, sources: Sequence[Source]) -> None:
        _renumber(rows["process"], processes)
        for source in sources:
            numberings = self._numberings(source, rows.dtype)
            numberings.pop("name_id", None)
            self._renumber_for_job(rows, -1, numberings)

    def _numberings(self, source: Source, dtype: np.dtype[np.void]) -> dict[str, Numbering]:
        owner = self._by_id.get(source.facts.borrows_from or "", source)
        gpus = self._devices_of.get(owner.id, [])
        numberings = dict.fromkeys(DEVICE_COLUMNS, np.array([*gpus, -1], np.int32))
        if not owner.facts.devices and gpus:  # Its GPU list is lost: treat all its GPUs as one.
            numberings["device"] = np.array(gpus, np.int32)
        names = np.append(np.asarray(owner.name_ids, np.int32), np.int32(-1))
        names = np.where(names < 0, np.int32(self._lost_name), names)
        numberings |= dict.fromkeys(_NAME_COLUMNS, names)
        if "stack_id" in (dtype.names or ()):
            numberings["stack_id"] = self._stack_ids[np.append(owner.stack_ids, np.int32(-1))]
        return {name: numberings[name] for name in dtype.names or () if name in numberings}

    def _renumber_for_job(
        self, rows: Table, process: int, numberings: dict[str, Numbering]
    ) -> None:
        if process >= 0:
            rows["process"] = process
        for column, numbers in numberings.items():
            if column == "stack_id":
                self._renumber_stacks(rows[column], numbers)
            else:
                _renumber(rows[column], numbers)
        if any(name in numberings and rows[name].min(initial=0) < 0 for name in _NAME_COLUMNS):
            raise FormatError("a row has a name that is not listed")

    def _renumber_stacks(self, column: NDArray[Any], numbers: Numbering) -> None:
        if with_stack := np.count_nonzero(column != -1):
            _renumber(column, numbers)
            if np.count_nonzero(column != -1) < with_stack:
                self._index.stacks.has_gaps = True
