"""Read the snapshots of memory, whose rows depend on those before them."""

import functools
import itertools

import numpy as np

from pynvmlx._formats.pnx.chunks import FOREVER
from pynvmlx._formats.pnx.rows import RowFilter, RowReader, sort
from pynvmlx._formats.pnx.sources import Source
from pynvmlx._model import memory
from pynvmlx._model.arrays import groups
from pynvmlx._model.tables import DTYPES, Table, empty

TABLES = _TOTALS, _BY_STACK = "memory_totals", "memory_by_stack"
_CHUNKS_AT_ONCE = 32


class MemoryReader:
    """It works with a source's own ids, since several of its stacks may be one in the job."""

    def __init__(self, rows: RowReader, selection: RowFilter) -> None:
        self._rows, self._selection = rows, selection
        #: For each source that is partly read: until when, and its `last_rows` then.
        self._states: dict[Source, tuple[int, Table]] = {}
        self._carried: dict[Source, tuple[Table, Table]] = {}

    def _stored(self, source: Source, kind: str, window: RowFilter) -> Table:
        return self._rows.read([(-1, source)], kind, DTYPES[kind], window, renumbers=False)

    def _held_before(self, source: Source, time_ns: int) -> Table:
        since, held = self._states.get(source, (FOREVER, empty(_BY_STACK)))
        if since > time_ns:
            since, held = -FOREVER, empty(_BY_STACK)
        starts = np.sort(self._rows.extents(source, _BY_STACK)["first_ns"])
        edges = starts[(since <= starts) & (starts < time_ns)][::_CHUNKS_AT_ONCE].tolist()
        for first, end in itertools.pairwise(dict.fromkeys([since, *edges, time_ns])):
            rows = self._stored(source, _BY_STACK, RowFilter(first, end))
            held = memory.last_rows(np.concatenate([held, rows]))
        self._states[source] = time_ns, held
        return held

    def _carry_in(self, source: Source) -> tuple[Table, Table]:
        """Return rows that restate what was held at the start of the selection."""
        start, end, _ = self._selection
        totals = sort(self._stored(source, _TOTALS, RowFilter(starts_before=end)), "time_ns")
        held = self._held_before(source, start)
        held, repeated = held[held["live_bytes"] != 0], [empty(_TOTALS)]
        held["time_ns"] = start
        for device, members in groups(totals["device"]):
            own = totals[members]
            before, inside = np.split(own, [np.searchsorted(own["time_ns"], start)])
            # An earlier peak or failure has passed, and must not count as the selection's peak.
            has_lasted = len(before) and before["moment"][-1] == memory.LATEST
            if len(inside) and (not has_lasted or inside["time_ns"][0] == start):
                held["time_ns"][held["device"] == device] = inside["time_ns"][0]
            else:
                repeated.append(last := before[-1:].copy())
                last[["time_ns", "moment"]] = start, memory.LATEST
                last[["requested_bytes", "stack_id"]] = -1, -1
        return np.concatenate(repeated), held

    def read(
        self, process: int, source: Source, window: RowFilter, *, is_alive: bool
    ) -> tuple[Table, Table]:
        """Return the rows of the `TABLES` in a window of the selection."""
        totals, changes = (self._stored(source, kind, window) for kind in TABLES)
        if is_alive and self._selection.ends_from > -FOREVER:
            if source not in self._carried:
                self._carried[source] = self._carry_in(source)
            totals, changes = (
                np.concatenate([carried[window.holds(carried)], own])
                for carried, own in zip(self._carried[source], (totals, changes), strict=True)
            )
        renumber = functools.partial(self._rows.renumber, process=process, source=source)
        if len(totals):
            renumber(totals)
        if len(changes):
            before = self._held_before(source, max(window.ends_from, window.starts_from))
            after = memory.last_rows(np.concatenate([before, changes]))
            self._states[source] = window.starts_before, after
            changes = memory.renumbered(before, changes, renumber)
        if window.starts_before == self._selection.starts_before:
            self._states.pop(source, None)
            self._carried.pop(source, None)
        return totals, changes
