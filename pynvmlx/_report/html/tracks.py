"""The timeline's rows. A track has lanes, and the events in one lane never overlap."""

import collections
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from pynvmlx._model import lanes
from pynvmlx._model.arrays import Integers, groups, run_starts
from pynvmlx._model.tables import Table

_LONG_AGO = -(2**62)


class Events(NamedTuple):
    start: Integers
    end: Integers
    kind: Integers
    #: The time from launch to start, encoded by `three_digits`, or -1.
    queued: Integers
    #: In a downsampled timeline: how many events this one joins, and their summed duration.
    joined: Integers
    busy: Integers

    def take(self, rows: Any) -> "Events":
        return Events(*(column[rows] for column in self))


class Track(NamedTuple):
    process: int
    #: -1 on the host.
    device: int
    #: The thread or the stream.
    number: int
    role: str


def three_digits(times_ns: Integers) -> Integers:
    """Encode as 1000 * exponent + three significant digits, which is all that the page shows."""
    powers = np.searchsorted(9995 * 10 ** np.arange(15, dtype=np.int64), 10 * times_ns, "right")
    digits = np.rint(times_ns / 10.0**powers).astype(np.int64)
    return np.asarray(1000 * powers + digits, np.int64)


def unfinished_times(rows: Table, end_ns: int) -> tuple[Integers, Integers]:
    """When unfinished kernels are drawn: at 0 their start, 1 their launch, or 2 `end_ns`."""
    choices = np.stack([rows["start_ns"], rows["launch_ns"], np.full(len(rows), end_ns)])
    drawn_at = (choices >= 0).argmax(axis=0)
    return np.choose(drawn_at, choices), drawn_at


def end_to_end(parts: list[Events]) -> Events:
    nothing = Events(*np.empty((len(Events._fields), 0), np.int64))
    return Events(*map(np.concatenate, zip(nothing, *parts, strict=True)))


def _coarse(events: Events, step_ns: int) -> Events:
    """Join the short events that start in one step into one, of the kind with the most time."""
    is_long = events.end - events.start > 2 * step_ns
    firsts = run_starts(events.start // step_ns, np.where(is_long, np.cumsum(is_long), 0))
    sizes = np.diff(firsts, append=len(events.start))
    blocks = np.repeat(np.arange(len(firsts)), sizes)
    order = np.lexsort((events.kind, blocks))
    runs = run_starts(blocks[order], events.kind[order])
    by_time = np.lexsort((-np.add.reduceat(events.busy[order], runs), blocks[order[runs]]))
    longest = order[runs[by_time]][run_starts(blocks[order[runs]])]
    return Events(
        start=events.start[firsts],
        end=events.end[firsts + sizes - 1],
        kind=events.kind[longest],
        queued=np.full(len(firsts), -1, np.int64),
        joined=np.add.reduceat(events.joined, firsts),
        busy=np.add.reduceat(events.busy, firsts),
    )


class Tracks:
    """Feed it each track's events in order of time.

    Above `max_events`, it joins short events until about a tenth of that number are left.
    """

    def __init__(self, span_ns: int, max_events: int) -> None:
        self._span_ns, self._max_events = max(span_ns, 1), max_events
        self._lanes: dict[Track, list[list[Events]]] = collections.defaultdict(list)
        self._held = 0
        self._allowed = max_events
        #: Events shorter than this are joined to their neighbours. It is 0 while all are exact.
        self.step_ns = 0

    def add(self, track: Track, events: Events) -> None:
        events = events.take(np.lexsort((-events.end, events.start)))
        own = self._lanes[track]
        # Earlier events still occupy their lanes.
        ends = np.array([parts[-1].end[-1] for parts in own], np.int64)
        starts = np.append(np.full(len(own), _LONG_AGO), events.start)
        assigned = lanes.assign(starts, np.append(ends, events.end), nests=False)[len(own) :]
        for lane, members in groups(assigned):
            part = events.take(members)
            part = _coarse(part, self.step_ns) if self.step_ns else part
            own += [[] for _ in range(lane + 1 - len(own))]
            own[lane].append(part)
            self._held += len(part.start)
        if self._held > self._allowed:
            self._coarsen()

    def _coarsen(self) -> None:
        wanted = max(self._max_events // 10, 1)
        every = [parts for own in self._lanes.values() for parts in own]
        while self._held > wanted and self.step_ns < self._span_ns:
            self.step_ns = 2 * self.step_ns or max(self._span_ns // wanted, 1)
            for parts in every:
                parts[:] = [_coarse(end_to_end(parts), self.step_ns)]
            self._held = sum(len(parts[0].start) for parts in every)
        self._allowed = 2 * max(wanted, self._held)

    def finish(self) -> tuple[Iterator[tuple[Track, list[int]]], Events]:
        """Each track with the sizes of its lanes, and the events of all lanes end to end."""
        if self.step_ns:
            self._coarsen()
        tracks = sorted(self._lanes.items())
        sizes = (
            (track, [sum(len(part.start) for part in parts) for parts in own])
            for track, own in tracks
        )
        return sizes, end_to_end([part for _, own in tracks for parts in own for part in parts])
