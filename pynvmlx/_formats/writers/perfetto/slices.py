"""Write table rows as the slices of tracks."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pynvmlx._formats.writers.perfetto.fields import Annotation, Event, Interned
from pynvmlx._formats.writers.perfetto.flows import Flows
from pynvmlx._formats.writers.perfetto.packets import PacketWriter, Words, batches
from pynvmlx._formats.writers.shared import wire
from pynvmlx._formats.writers.shared.wire import Byte, Fields
from pynvmlx._model import lanes
from pynvmlx._model.arrays import NEVER, Integers, columns, run_starts
from pynvmlx._model.tables import LABELS, Table

#: The columns that become a slice's arguments, where its table has them.
_ARGUMENTS = (
    "grid_x grid_y grid_z block_x block_y block_z registers static_shared dynamic_shared "
    "address bytes src_kind dst_kind memory_kind src_device dst_device "
    "status correlation graph range_id id shown_from"
)
_LABELS = LABELS | {"shown_from": ["start", "launch", "end of recording"]}


@dataclass
class Slices:
    """A table with `start_ns` and `end_ns`. Each row's name is `names[name_ids[row]]`."""

    category: str
    rows: Table
    names: Words
    name_ids: Integers
    #: Extra arguments by name: a column of indices, and the texts that they index.
    texts: Mapping[str, tuple[str, Words]] = field(default_factory=dict)
    flows: Flows | None = None


def _argument(
    writer: PacketWriter,
    name: str,
    values: Integers,
    is_known: NDArray[np.bool_],
    words: Words | None,
) -> Fields:
    if not is_known.any():
        return []
    if not is_known.all():
        values = np.where(is_known, values, values[is_known.argmax()])
    kind = Annotation.POINTER if name == "address" else Annotation.INTEGER
    if words is not None:
        kind = Annotation.STRING_ID
        values = writer.intern_each(Interned.ANNOTATION_STRINGS, words, values)
    key = wire.integer(Annotation.NAME_ID, writer.intern(Interned.ANNOTATION_NAMES, name))
    fields = [Byte(key), *wire.integers(kind, values)]
    return wire.only_in(is_known, wire.messages(Event.ANNOTATION, fields))


def _arguments(writer: PacketWriter, slices: Slices, rows: Table) -> Fields:
    fields: Fields = []
    for column in _ARGUMENTS.split():
        if column not in (rows.dtype.names or ()):
            continue
        values, words = np.ascontiguousarray(rows[column]), _LABELS.get(column)
        is_known = (values > 0) & (values <= len(words)) if words else values != -1
        fields += _argument(writer, column, values - 1 if words else values, is_known, words)
    for name, (column, texts) in slices.texts.items():
        fields += _argument(writer, name, rows[column], rows[column] >= 0, texts)
    return fields


def _write_begins(writer: PacketWriter, slices: Slices, picked: Integers, tracks: Integers) -> None:
    for batch, own_tracks in zip(batches(picked), batches(tracks), strict=True):
        rows = slices.rows.take(batch)
        starts, ends = columns([rows], "start_ns end_ns")
        types = np.where(_ends(starts, ends) == starts, Event.INSTANT, Event.BEGIN)
        category = writer.intern(Interned.CATEGORIES, slices.category)
        names = writer.intern_each(Interned.EVENT_NAMES, slices.names, slices.name_ids[batch])
        fields = [
            *wire.integers(Event.TYPE, types),
            *wire.integers(Event.TRACK_UUID, own_tracks),
            Byte(wire.integer(Event.CATEGORY_ID, category)),
            *wire.integers(Event.NAME_ID, names),
            *_arguments(writer, slices, rows),
        ]
        if slices.flows:
            counts = slices.flows.counts[batch]
            ids = wire.runs(slices.flows.first_ids[batch], counts)
            fields.append(wire.fixed(Event.FLOW_IDS, ids, counts))
        writer.events(starts, fields)


def _ends(starts: Integers, ends: Integers) -> Integers:
    """An unfinished slice occupies its lane for ever, and no slice ends before it starts."""
    return np.where(ends < 0, NEVER, np.maximum(starts, ends))


class Tracks:
    """Tracks that share tables. Their slices are encoded together, as there may be thousands.

    `key` gives the track of each row of a table. Call `add` for each of `keys`, and then `write`.
    If rows start together, that of the earlier table is the outer one.
    """

    def __init__(
        self,
        writer: PacketWriter,
        tables: Sequence[Slices],
        key: Callable[[Table], NDArray[Any]],
        *,
        nests: bool = False,
    ) -> None:
        self._writer, self._tables, self._nests = writer, tables, nests
        starts, ends = columns([slices.rows for slices in tables], "start_ns end_ns")
        keys = np.concatenate([key(slices.rows) for slices in tables])
        ends = _ends(starts, ends)
        numbers = np.arange(len(tables), dtype=np.int8).repeat([len(s.rows) for s in tables])
        self._order = order = np.lexsort((-ends, numbers, starts, keys))
        self._starts, self._ends, self._numbers = starts[order], ends[order], numbers[order]
        self._uuids = np.zeros(len(order), np.int64)
        firsts = run_starts(keys[order])
        edges = itertools.pairwise([*firsts.tolist(), len(order)])
        #: In ascending order.
        self.keys: dict[int, tuple[int, int]] = dict(
            zip(keys[order[firsts]].tolist(), edges, strict=True)
        )

    def add(self, key: int, parent: int, name: str) -> None:
        own = slice(*self.keys[key])
        lane = lanes.assign(self._starts[own], self._ends[own], nests=self._nests)
        self._uuids[own] = lane + self._writer.lanes(parent, name, int(lane.max()) + 1)

    def write(self) -> None:
        writer, end = self._writer, Byte(wire.integer(Event.TYPE, Event.END))
        # All ends go first, so that a slice has ended when another begins in the same nanosecond.
        for batch in batches(np.flatnonzero((self._starts < self._ends) & (self._ends != NEVER))):
            tracks = wire.integers(Event.TRACK_UUID, self._uuids[batch])
            writer.events(self._ends[batch], [end, *tracks])
        first = 0
        for number, slices in enumerate(self._tables):
            is_own = self._numbers == number
            _write_begins(writer, slices, self._order[is_own] - first, self._uuids[is_own])
            first += len(slices.rows)
        writer.count += first


def write_track(writer: PacketWriter, parent: int, name: str, slices: Slices) -> None:
    """Write a table, which must not be empty, as one track."""
    tracks = Tracks(writer, [slices], lambda rows: np.zeros(len(rows), np.int8))
    tracks.add(0, parent, name)
    tracks.write()
