"""Write the file as one sequence of packets, with its interned strings and its tracks."""

import collections
import contextlib
import threading
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from pynvmlx._base import progress
from pynvmlx._formats.writers.perfetto.fields import (
    Clock,
    ClockSnapshot,
    Counter,
    Event,
    InternedString,
    Packet,
    Trace,
    Track,
)
from pynvmlx._formats.writers.shared import wire
from pynvmlx._formats.writers.shared.flat import split_rows
from pynvmlx._formats.writers.shared.wire import Byte, Fields
from pynvmlx._model.arrays import Integers
from pynvmlx._model.tables import Names

_SEQUENCE = wire.integer(Packet.SEQUENCE_ID, 1)
_OF_AN_EVENT = _SEQUENCE + wire.integer(Packet.SEQUENCE_FLAGS, Packet.NEEDS_STATE)
_MERGED_BY_NAME = wire.integer(Track.SIBLING_MERGE_BEHAVIOR, Track.MERGE_BY_NAME)

# Few enough that a batch's arrays stay in the processor's cache.
_BATCH_ROWS = 8192
# Perfetto asks that a packet of compressed packets be under 512 KB.
_BLOCK_BYTES = 400_000
# Starting a thread takes a third as long as compressing a block.
_BLOCKS_OF_A_THREAD, _WAITING_THREADS = 8, 2

Words = Sequence[str] | Names | Mapping[int, str]


def batches(rows: Integers) -> Iterator[Integers]:
    return split_rows(rows, _BATCH_ROWS)


class _Compression(threading.Thread):
    """Compressing takes as long as encoding, and needs no GIL."""

    def __init__(self, blocks: list[bytearray]) -> None:
        super().__init__()
        self._blocks = blocks
        self._compressed: list[bytes] = []
        with contextlib.suppress(RuntimeError):  # No thread can start in an `atexit` function.
            self.start()

    def run(self) -> None:
        self._compressed = [zlib.compress(block, 1) for block in self._blocks if block]

    def result(self) -> list[bytes]:
        if self.is_alive():
            self.join()
        if not self._compressed:
            self.run()
        return self._compressed


class PacketWriter:
    """Perfetto sorts events by time as it loads them. Events with equal times keep their order."""

    def __init__(self, file: BinaryIO, start_ns: int) -> None:
        self._file = file
        self._waiting: collections.deque[_Compression] = collections.deque()
        self._blocks = [bytearray()]
        self._interned: dict[int, dict[str, int]] = {}
        self._tracks = 0
        self._flow_ids = 0
        #: The number of slices and counter values written so far.
        self.count = 0
        self._events = self._expected_events = 0
        # Times are on Perfetto's default clock. Equating it with the wall clock gives them dates.
        now = wire.integer(Clock.TIMESTAMP, max(start_ns, 0))
        clocks = (
            wire.message(ClockSnapshot.CLOCKS, wire.integer(Clock.ID, clock), now)
            for clock in (Clock.BOOTTIME, Clock.REALTIME)
        )
        self._packet(wire.message(Packet.CLOCK_SNAPSHOT, *clocks))
        self._packet(wire.integer(Packet.SEQUENCE_FLAGS, Packet.STATE_CLEARED))
        # These stay uncompressed, because tools detect the format from the first packets.
        file.write(self._blocks[0])
        self._blocks[0].clear()

    def _packet(self, *fields: bytes) -> None:
        self._append(wire.message(Trace.PACKET, _SEQUENCE, *fields))

    def _append(self, packets: bytes) -> None:
        if len(self._blocks[-1]) + len(packets) > _BLOCK_BYTES:
            if len(self._blocks) < _BLOCKS_OF_A_THREAD:
                self._blocks.append(bytearray())
            else:
                self.flush(_WAITING_THREADS)
        self._blocks[-1] += packets

    def flush(self, may_wait: int = 0) -> None:
        """End the blocks, and write all but those of the latest `may_wait` threads."""
        self._waiting.append(_Compression(self._blocks))
        self._blocks = [bytearray()]
        while len(self._waiting) > may_wait:
            for block in self._waiting.popleft().result():
                compressed = wire.message(Packet.COMPRESSED_PACKETS, block)
                self._file.write(wire.message(Trace.PACKET, compressed))

    def intern(self, table: int, word: str) -> int:
        """Return the string's id in one of the `Interned` tables, adding it if it is new."""
        ids = self._interned.setdefault(table, {})
        if word not in ids:
            ids[word] = len(ids) + 1
            entry = wire.integer(InternedString.ID, ids[word]), wire.text(InternedString.TEXT, word)
            self._packet(wire.message(Packet.INTERNED_DATA, wire.message(table, *entry)))
        return ids[word]

    def intern_each(self, table: int, words: Words, codes: NDArray[Any]) -> Integers:
        """Return the interned id of `words[code]` for each code."""
        used, indices = np.unique(codes, return_inverse=True)
        ids = [self.intern(table, words[code]) for code in used.tolist()]
        return np.array(ids, np.int64)[indices]

    def reserve_flow_ids(self, count: int) -> int:
        """Reserve `count` consecutive flow ids, and return the first."""
        self._flow_ids += count
        return self._flow_ids - count + 1

    def _track(self, parent: int | None, name: str, *fields: bytes) -> int:
        self._tracks += 1
        self._packet(
            wire.message(
                Packet.TRACK_DESCRIPTOR,
                wire.integer(Track.UUID, self._tracks),
                wire.integer(Track.PARENT_UUID, parent) if parent else b"",
                wire.text(Track.NAME, name),
                wire.integer(Track.SIBLING_ORDER_RANK, self._tracks),
                *fields,
            )
        )
        return self._tracks

    def group(self, parent: int | None, name: str, description: str = "") -> int:
        """Add a group. Its tracks show in creation order, but top-level groups sort by name."""
        return self._track(
            parent,
            name,
            wire.text(Track.DESCRIPTION, description) if description else b"",
            wire.integer(Track.CHILD_ORDERING, Track.ORDER_BY_RANK),
            wire.integer(Track.SIBLING_MERGE_BEHAVIOR, Track.MERGE_NEVER),
        )

    def lanes(self, parent: int, name: str, count: int) -> int:
        """Add `count` tracks that Perfetto draws as one. Return the first of their uuids."""
        for _ in range(count):
            self._track(parent, name, _MERGED_BY_NAME)
        return self._tracks - count + 1

    def expect(self, events: int) -> None:
        """Report progress toward this many more events."""
        self._events, self._expected_events = 0, events

    def events(self, times: Integers, fields: Fields) -> None:
        """Write a packet for each time, with these fields in its TrackEvent."""
        if self._events < self._expected_events:
            progress.report("Writing the timeline", self._events, self._expected_events)
        self._events += len(times)
        packet = [*wire.integers(Packet.TIMESTAMP, times), Byte(_OF_AN_EVENT)]
        packet += wire.messages(Packet.TRACK_EVENT, fields)
        data, sizes = wire.join(wire.messages(Trace.PACKET, packet), len(times))
        ends = np.cumsum(sizes)
        is_last_of_block = np.diff(ends // _BLOCK_BYTES) > 0
        for packets in np.split(data, ends[:-1][is_last_of_block]):
            self._append(packets.tobytes())

    def counter(
        self, parent: int, name: str, unit: str, times: Integers, values: NDArray[np.float64]
    ) -> None:
        """Write a counter track of the finite values, unless there are none."""
        known = np.flatnonzero(np.isfinite(values))
        if not len(known):
            return
        unit_name = wire.text(Counter.UNIT_NAME, unit) if unit else b""
        track = self._track(parent, name, wire.message(Track.COUNTER, unit_name))
        shared = wire.integer(Event.TYPE, Event.COUNTER) + wire.integer(Event.TRACK_UUID, track)
        for batch in batches(known):
            value = wire.fixed(Event.DOUBLE_VALUE, values[batch])
            self.events(times[batch], [Byte(shared), value])
        self.count += len(known)
