"""What one process did on the host, lately: where it was, what it called, and when it compiled."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pynvmlx._analysis.busy import _covered_until
from pynvmlx._analysis.calltree import xla
from pynvmlx._analysis.findings.places import NOWHERE, Places
from pynvmlx._model.arrays import NEVER, Integers, groups, run_starts
from pynvmlx._model.tables import LABELS, Names, Table, Tables, from_columns

#: The usual time between two stack samples.
_PERIOD_NS = 10_000_000
_STATIC = [n for n, name in enumerate(LABELS["memory_kind"], 1) if name.endswith("static")]

_OTHER, _SYNC, _ALLOCATE, _FREE, _COMPILE = range(5)
_PATTERNS = {
    _SYNC: r"cu(da)?(Device|Ctx|Stream|Event|Thread)Synchronize",
    # Those in a stream's order take from a pool, and wait for nothing.
    _ALLOCATE: r"(?!.*Async)cu(da(Malloc|HostAlloc|HostRegister)"
    r"|Mem(Alloc|HostAlloc|HostRegister|Create|Map|SetAccess))",
    _FREE: r"(?!.*Async)cu(da(Free|HostUnregister)|Mem(Free|HostUnregister|Release|Unmap))",
    _COMPILE: "|".join(xla._COMPILING),
}


class Roles:
    """What the names of calls and ranges mean. It looks at a name once, and only if asked."""

    def __init__(self, names: Names) -> None:
        self._names = names
        self._roles = np.append(np.full(len(names), -1, np.int8), np.int8(_OTHER))
        self._pattern = re.compile("|".join(f"(?P<r{r}>{text})" for r, text in _PATTERNS.items()))
        self.has_xla = xla.has_ranges(names)

    def of(self, name_ids: NDArray[Any]) -> NDArray[np.int8]:
        is_asked = np.zeros(len(self._roles), bool)
        is_asked[name_ids] = True
        for name_id in np.flatnonzero(is_asked & (self._roles < 0)).tolist():
            found = self._pattern.match(self._names[name_id])
            self._roles[name_id] = int((found.lastgroup or "")[1:]) if found else _OTHER
        return np.take(self._roles, name_ids)


class Recent:
    """Spans with a thread and a value. Questions reach back no further than `horizon_ns`, so that
    older spans can go, and the answers do not depend on where the pieces were cut.
    """

    def __init__(self, horizon_s: int) -> None:
        self.horizon_ns = horizon_s * 10**9
        self.rows = np.empty(0, [(n, "i8") for n in ("start_ns", "end_ns", "thread", "value")])

    def forget(self, now_ns: int) -> None:
        if len(self.rows):
            self.rows = self.rows[self.rows["end_ns"] >= max(now_ns - self.horizon_ns, 0)]

    def add(self, starts: Integers, ends: Integers, threads: Any, values: Any) -> None:
        if len(starts):
            new = from_columns(start_ns=starts, end_ns=ends, thread=threads, value=values)
            self.rows = np.concatenate([self.rows, new.astype(self.rows.dtype)])

    def covered(self, starts: Integers, ends: Integers) -> Integers:
        """How much of each of these spans lies in any of its own."""
        own = self.rows["start_ns"], self.rows["end_ns"]
        earliest = np.maximum(starts, ends - self.horizon_ns)
        return _covered_until(*own, ends) - _covered_until(*own, earliest)

    def ended(self, starts: Integers, ends: Integers, value: int | None = None) -> Integers:
        """How many of its own end in each of these spans."""
        rows = self.rows if value is None else self.rows[self.rows["value"] == value]
        if len(rows) == 0:
            return np.zeros(len(starts), np.int64)
        times, earliest = np.sort(rows["end_ns"]), np.maximum(starts, ends - self.horizon_ns)
        return np.searchsorted(times, ends) - np.searchsorted(times, earliest)

    def outermost(self, thread: int) -> Table:
        """One thread's, or all if it is not known, in order. A runtime call holds the driver's."""
        rows = self.rows if thread < 0 else self.rows[self.rows["thread"] == thread]
        rows = rows[np.lexsort((-rows["end_ns"], rows["start_ns"]))]
        is_outer = np.ones(len(rows), bool)
        is_outer[1:] = rows["end_ns"][1:] > np.maximum.accumulate(rows["end_ns"])[:-1]
        return rows[is_outer]


class Host:
    """Give it one process's pieces, in order of time."""

    def __init__(self, roles: Roles, places: Places) -> None:
        self._roles, self._places = roles, places
        #: The value of a synchronising call is its `name_id`. That of the calls that allocate and
        #: free, and of the moments from `allocations`, is whether it frees.
        self.syncs, self.memory_calls, self.memory_events = Recent(2), Recent(2), Recent(2)
        self.compiling, self._samples = Recent(600), Recent(600)

    def add(self, batch: Tables, from_ns: int) -> None:
        for own in self.syncs, self.memory_calls, self.memory_events, self.compiling, self._samples:
            own.forget(from_ns)
        if len(calls := batch.rows["api"]):
            roles = np.where(calls["end_ns"] >= 0, self._roles.of(calls["name_id"]), _OTHER)
            _add(self.syncs, syncs := calls[roles == _SYNC], syncs["name_id"])
            is_memory = (roles == _ALLOCATE) | (roles == _FREE)
            _add(self.memory_calls, calls[is_memory], roles[is_memory] == _FREE)
        if len(events := batch.rows["allocations"]):
            events = events[(events["stream"] < 0) & ~np.isin(events["memory_kind"], _STATIC)]
            times = events["time_ns"]
            self.memory_events.add(times, times, events["thread"], events["freed"] == 1)
        if len(samples := batch.rows["stack_samples"]):
            _add(self._samples, samples, self._places.of(samples["stack_id"]))
            compiling = samples[self._places.compiles(samples["stack_id"])]
            _add(self.compiling, compiling, compiling["stack_id"])
        for ranges in (batch.rows["ranges"], batch.other_ranges) if self._roles.has_xla else ():
            compiling = ranges[self._roles.of(ranges["name_id"]) == _COMPILE]
            compiling["end_ns"][compiling["end_ns"] < 0] = NEVER
            _add(self.compiling, compiling, compiling["name_id"])

    def whereabouts(self, starts: Integers, ends: Integers, threads: NDArray[Any]) -> Integers:
        """For each span, the line at which stack samples found that thread longest, if any did."""
        found = np.full(len(starts), NOWHERE)
        starts = np.maximum(starts, ends - self._samples.horizon_ns // 2)
        for thread, members in groups(threads) if len(self._samples.rows) else ():
            if thread >= 0:
                rows = self._samples.outermost(thread)
                found[members] = _longest_seen(rows, starts[members], ends[members])
        return found


def _add(recent: Recent, rows: Table, values: NDArray[Any]) -> None:
    recent.add(rows["start_ns"], rows["end_ns"], rows["thread"], values)


def _longest_seen(samples: Table, starts: Integers, ends: Integers) -> Integers:
    """A row stands for the time since the last sample, but its stack was seen only at its end, and
    if several were joined, from a period after its start. A shorter span needs that precision.
    """
    seen_until = np.ascontiguousarray(samples["end_ns"])
    seen_from = np.minimum(samples["start_ns"] + _PERIOD_NS * 2, seen_until - 1)
    first = np.searchsorted(seen_until, starts, side="right")
    counts = np.maximum(np.searchsorted(seen_from, ends) - first, 0)
    spans = np.repeat(np.arange(len(starts)), counts)
    found = np.full(len(starts), NOWHERE)
    if len(spans) == 0:
        return found
    rows = np.arange(len(spans)) + (first - np.cumsum(counts) + counts)[spans]
    times = np.minimum(seen_until[rows], ends[spans])
    times -= np.maximum(samples["start_ns"][rows], starts[spans])
    order = np.lexsort((samples["value"][rows], spans))
    spans, rows = spans[order], rows[order]
    runs = run_starts(spans, samples["value"][rows])
    spans, rows, times = spans[runs], rows[runs], np.add.reduceat(times[order], runs)
    best = np.lexsort((rows, -times, spans))
    best = best[run_starts(spans[best])]
    found[spans[best]] = samples["value"][rows[best]]
    return found
