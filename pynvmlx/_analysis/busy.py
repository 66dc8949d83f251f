"""The share of time in which kernels ran."""

import collections
import math
from collections.abc import Iterator, Sequence

import numpy as np

from pynvmlx._analysis.work import Communication
from pynvmlx._model import intervals
from pynvmlx._model.arrays import NEVER, Integers, columns, groups, union
from pynvmlx._model.tables import WORK, Table, Tables

_DTYPE = np.dtype([("time_ns", "i8"), ("device", "i8"), ("busy", "f8"), ("communication", "f8")])
_MAX_ROWS = 2**26

Span = tuple[int, int]


def unfinished_spans(batch: Tables, window: Span) -> Iterator[tuple[int, Integers]]:
    """Each GPU with an unfinished kernel, and from when to when that may have run on it.

    That is any time from its launch to its process's end, within the window.
    """
    rows = batch.rows["unfinished"]
    starts = np.maximum(rows["start_ns"], rows["launch_ns"]).clip(batch.start_ns, batch.end_ns)
    for device, members in groups(rows["device"]):
        if device >= 0:
            yield device, np.array([starts[members].min(), batch.end_ns]).clip(*window)


class Coverage:
    """Accumulates the length of the union of time spans that arrive in batches."""

    def __init__(self) -> None:
        self.settled_ns = 0
        self._parts: list[tuple[Integers, Integers]] = []
        self._held = self._allowed = 0

    def add(self, starts: Integers, ends: Integers, *, next_ns: int) -> None:
        """Add spans. No later span starts before `next_ns`, so earlier ones can be summed."""
        self._parts.append((starts, ends))
        self._held += len(starts)
        if self._held > self._allowed:
            self.settle(next_ns)

    def unsettled(self) -> list[tuple[Integers, Integers]]:
        """Return the spans that are not yet summed, because later ones may overlap them."""
        return list(self._parts)

    def settle(self, until_ns: int = NEVER) -> None:
        if not self._parts:
            return
        sides = zip(*self._parts, strict=True)
        starts, ends = union(*(np.concatenate(s) if len(s) > 1 else s[0] for s in sides))
        over = np.searchsorted(ends, until_ns, side="right")
        # A sum of times overflows, but the difference of two such sums is still exact.
        self.settled_ns += int(np.subtract(ends[:over].sum(), starts[:over].sum()))
        self._parts = [(starts[over:].copy(), ends[over:].copy())]
        self._held = len(starts) - int(over)
        self._allowed = 2 * self._held


def host_spans(processes: Table) -> dict[str, Span]:
    """For each host, the time from its first process's start to its last one's end."""
    spans: dict[str, Span] = {}
    for host, start, end in processes[["host", "start_ns", "end_ns"]].tolist():
        if 0 <= start < end:
            first, last = spans.get(host, (start, end))
            spans[host] = min(first, start), max(last, end)
    return spans


def unrecorded_ns(metadata: Tables, processes: Sequence[int]) -> int:
    """The time between these processes' intervals, or between another tool's profiling cycles."""
    rows = metadata.rows["processes"][list(processes)]
    rows = rows[(rows["start_ns"] >= 0) & (rows["start_ns"] < rows["end_ns"])]
    if len(np.unique(rows["pid"])) < len(rows) and not len(metadata.rows["intervals"]):
        starts, ends = union(rows["start_ns"], rows["end_ns"])
        return int((starts[1:] - ends[:-1]).sum())
    return intervals.length_ns(intervals.unseen(metadata, processes))


def processes_by_host(processes: Table) -> dict[str, list[int]]:
    found = collections.defaultdict(list)
    for process, host in enumerate(processes["host"].tolist()):
        found[host].append(process)
    return found


def overlap_ns(spans: intervals.Spans, starts: Integers, ends: Integers) -> Integers:
    """How much of the time from each start to its end lies in the spans."""
    return covered_until(*spans, ends) - covered_until(*spans, starts)


def covered_until(starts: Integers, ends: Integers, moments: Integers) -> Integers:
    """For each moment, how much time before it lies in any of the spans."""
    if len(starts) == 0:
        return np.zeros(len(moments), np.int64)
    starts, ends = union(starts, ends)
    last = np.searchsorted(starts, moments, side="right") - 1
    covered = np.cumsum(ends - starts)[last] - np.maximum(ends[last] - moments, 0)
    return np.where(last >= 0, covered, 0)


def _known_until(kernels: Table, unfinished: Table) -> int:
    """The earliest time at which one of a GPU's unfinished kernels may have begun."""
    earliest = NEVER
    for process, stream in set(unfinished[["process", "stream"]].tolist()):
        queued, ahead = (
            (rows["process"] == process) & (rows["stream"] == stream)
            for rows in (unfinished, kernels)
        )
        launched = unfinished["launch_ns"][queued].min()
        earliest = min(earliest, int(kernels["end_ns"][ahead].max(initial=launched)))
    return earliest


def _clocks(tables: Tables, devices: list[int]) -> list[tuple[Span, list[int]]]:
    """Group the GPUs by host clock, with the time span that the trace covers on each."""
    whole = tables.start_ns, tables.end_ns
    spans = host_spans(tables.rows["processes"])
    if len(spans) < 2:
        return [(whole, devices)]
    hosts = dict(enumerate(tables.rows["devices"]["host"]))
    on_host: dict[str, list[int]] = {}
    for device in devices:
        on_host.setdefault(hosts.get(device, ""), []).append(device)
    return [(spans.get(host, whole), own) for host, own in on_host.items()]


def timeline(tables: Tables, hz: float) -> Table:
    kernels, unfinished = tables.rows["kernels"], tables.rows["unfinished"]
    starts, ends, name_ids, gpus = columns([kernels], "start_ns end_ns name_id device")
    communicates = Communication(tables.names).among(name_ids)
    others = np.concatenate([tables.rows[name]["device"] for name in (*WORK[1:], "unfinished")])
    members = dict.fromkeys(np.unique(others).tolist(), slice(0)) | dict(groups(gpus))
    if not members:
        return np.empty(0, _DTYPE)

    grids = []
    for (first, last), devices in _clocks(tables, sorted(members)):
        first = min(int(starts[members[device]].min(initial=first)) for device in devices)
        last = max(int(ends[members[device]].max(initial=last)) for device in devices)
        length = max(last - first, 1)
        period = min(1e9 / hz, length)
        grids.append((devices, first, length, period, math.ceil(round(length / period, 9))))
    if (size := sum(len(devices) * count for devices, *_, count in grids)) > _MAX_ROWS:
        raise ValueError(f"hz={hz:g} would give {size:,} rows; choose a lower rate")

    parts = []
    for devices, first, length, period, count in grids:
        offsets = np.rint(np.arange(count) * period).astype(np.int64)
        edges = first + np.append(offsets[offsets < length], length)
        rows = np.empty((len(edges) - 1, len(devices)), _DTYPE)
        rows["time_ns"] = edges[:-1, None]
        rows["device"] = devices
        for index, device in enumerate(devices):
            here, hung = members[device], unfinished[unfinished["device"] == device]
            is_known = edges[1:] <= (_known_until(kernels[here], hung) if len(hung) else NEVER)
            if len(tables.rows["intervals"]):
                users = np.unique(kernels["process"][here]).tolist()
                seen = intervals.seen(tables, users or range(len(tables.rows["processes"])))
                is_known &= overlap_ns(seen, edges[:-1], edges[1:]) == np.diff(edges)
            is_comm = communicates[here]
            for column, chosen in ("busy", ~is_comm), ("communication", is_comm):
                covered = covered_until(starts[here][chosen], ends[here][chosen], edges)
                percent = 100 * np.diff(covered) / np.diff(edges)
                rows[column][:, index] = np.where(is_known, percent, np.nan)
        parts.append(rows.reshape(-1))
    if len(parts) == 1:
        return parts[0]
    every = np.concatenate(parts)
    return every[np.lexsort((every["device"], every["time_ns"]))]
