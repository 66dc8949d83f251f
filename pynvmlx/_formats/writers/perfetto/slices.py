"""Write table rows as the slices of one track."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from pynvmlx._formats.writers.perfetto.fields import Annotation, Event, Interned
from pynvmlx._formats.writers.perfetto.flows import Flows
from pynvmlx._formats.writers.perfetto.packets import PacketWriter, Words, batches
from pynvmlx._formats.writers.shared import wire
from pynvmlx._formats.writers.shared.wire import Column
from pynvmlx._model import lanes
from pynvmlx._model.arrays import NEVER, Integers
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
) -> list[Column]:
    if not len(values := values[is_known]):
        return []
    kind = Annotation.POINTER if name == "address" else Annotation.INTEGER
    if words is not None:
        kind = Annotation.STRING_ID
        values = writer.intern_each(Interned.ANNOTATION_STRINGS, words, values)
    key = wire.integer(Annotation.NAME_ID, writer.intern(Interned.ANNOTATION_NAMES, name))
    fields = wire.constant(key, len(values)), wire.integers(kind, values)
    return wire.only_in(is_known, wire.messages(Event.ANNOTATION, *fields))


def _arguments(writer: PacketWriter, slices: Slices, rows: Table) -> Iterator[Column]:
    for column in _ARGUMENTS.split():
        if column not in (rows.dtype.names or ()):
            continue
        values, words = rows[column], _LABELS.get(column)
        is_known = (values > 0) & (values <= len(words)) if words else values != -1
        yield from _argument(writer, column, values - 1 if words else values, is_known, words)
    for name, (column, texts) in slices.texts.items():
        yield from _argument(writer, name, rows[column], rows[column] >= 0, texts)


def _flow_ids(flows: Flows | None, picked: Integers) -> Iterator[Column]:
    if flows:
        counts = flows.counts[picked]
        yield wire.fixed(Event.FLOW_IDS, wire.runs(flows.first_ids[picked], counts), counts)


def _write_ends(writer: PacketWriter, slices: Slices, picked: Integers, tracks: Integers) -> None:
    ends = slices.rows["end_ns"][picked]
    for batch in batches(np.flatnonzero(ends > slices.rows["start_ns"][picked])):
        writer.events(
            ends[batch],
            wire.constant(wire.integer(Event.TYPE, Event.END), len(batch)),
            wire.integers(Event.TRACK_UUID, tracks[batch]),
        )


def _write_begins(writer: PacketWriter, slices: Slices, picked: Integers, tracks: Integers) -> None:
    category = wire.integer(Event.CATEGORY_ID, writer.intern(Interned.CATEGORIES, slices.category))
    for batch, own_tracks in zip(batches(picked), batches(tracks), strict=True):
        rows = slices.rows[batch]
        is_instant = _ends(rows["start_ns"], rows["end_ns"]) == rows["start_ns"]
        names = writer.intern_each(Interned.EVENT_NAMES, slices.names, slices.name_ids[batch])
        writer.events(
            rows["start_ns"],
            wire.integers(Event.TYPE, np.where(is_instant, Event.INSTANT, Event.BEGIN)),
            wire.integers(Event.TRACK_UUID, own_tracks),
            wire.constant(category, len(batch)),
            wire.integers(Event.NAME_ID, names),
            *_arguments(writer, slices, rows),
            *_flow_ids(slices.flows, batch),
        )


def _ends(starts: Integers, ends: Integers) -> Integers:
    """An unfinished slice occupies its lane for ever, and no slice ends before it starts."""
    return np.where(ends < 0, NEVER, np.maximum(starts, ends))


def write_track(
    writer: PacketWriter,
    parent: int,
    name: str,
    contents: Sequence[tuple[Slices, Integers]],
    *,
    nests: bool = False,
) -> None:
    """Write the picked rows. If rows start together, that of the earlier table is the outer one."""
    starts = np.concatenate([slices.rows["start_ns"][picked] for slices, picked in contents])
    ends = np.concatenate([slices.rows["end_ns"][picked] for slices, picked in contents])
    ends = _ends(starts, ends)
    picks = np.concatenate([picked for _, picked in contents])
    tables = np.repeat(np.arange(len(contents)), [len(picked) for _, picked in contents])
    order = np.lexsort((-ends, tables, starts))
    lane = lanes.assign(starts[order], ends[order], nests=nests)
    tracks = writer.lanes(parent, name, lane.max() + 1)[lane]
    picks, tables = picks[order], tables[order]
    # All ends go first, so that a slice has ended when another begins in the same nanosecond.
    for write in _write_ends, _write_begins:
        for table, (slices, _) in enumerate(contents):
            write(writer, slices, picks[tables == table], tracks[tables == table])
    writer.count += len(starts)
