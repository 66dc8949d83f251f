"""Busy time, launches and overlap by CUDA stream."""

import collections
from operator import ior

import numpy as np

from pynvmlx._analysis.busy import covered_until
from pynvmlx._analysis.summary.scan import Accumulator, Batch, Scan
from pynvmlx._analysis.summary.view import Column, DiffTable, View
from pynvmlx._analysis.summary.workers import Slot, slots
from pynvmlx._analysis.views.process import process_names
from pynvmlx._model.arrays import Integers, columns, groups, longest_first, union
from pynvmlx._model.tables import WORK, Table, from_columns, name_array

#: A process, a GPU and a stream.
_Key = tuple[int, int, int]


class StreamTotals(Accumulator):
    """Overlap is within one process, because different processes take turns on a GPU."""

    def __init__(self, scan: Scan) -> None:
        super().__init__(scan)
        #: Launches, summed durations, busy time and overlap.
        self._sums: dict[_Key, Integers] = collections.defaultdict(lambda: np.zeros(4, np.int64))
        #: For each process, the work that continues into its next batch: key, start and end.
        self._running: dict[int, list[tuple[_Key, Integers, Integers]]] = {}

    def gathers(self, *, is_again: bool) -> list[Slot] | None:
        return slots(self, _sums=ior)

    def add(self, batch: Batch) -> None:
        work, process, batch_end = batch.work, batch.process, batch.window[1]
        (streams,) = columns([batch.tables.rows[name] for name in WORK], "stream")
        spans = collections.defaultdict(list)
        for key, *span in self._running.pop(process, ()):
            spans[key].append(span)
        for device, on_gpu in groups(work.device):
            own = np.stack([work.start_ns[on_gpu], work.end_ns[on_gpu]])
            for stream, members in groups(streams[on_gpu]):
                key, times = (process, device, stream), own[:, members]
                self._sums[key][:2] += times.shape[1], (times[1] - times[0]).sum()
                spans[key].append(list(times.clip(*self.metadata.window)))

        by_gpu: dict[int, dict[_Key, tuple[Integers, Integers]]] = collections.defaultdict(dict)
        for key, parts in spans.items():
            starts, ends = union(*np.concatenate(parts, axis=1))
            if (is_running := ends > batch_end).any():
                rest = key, np.maximum(starts[is_running], batch_end), ends[is_running]
                self._running.setdefault(process, []).append(rest)
            by_gpu[key[1]][key] = np.minimum(starts, batch_end), np.minimum(ends, batch_end)
        for busy in by_gpu.values():
            self._add_gpu(busy)

    def _add_gpu(self, busy: dict[_Key, tuple[Integers, Integers]]) -> None:
        """`busy` has the disjoint busy intervals of each stream of one GPU."""
        edges = np.concatenate(list(busy.values()), axis=1)
        starts, ends = np.sort(edges, axis=1)
        # Two streams are busy wherever two more intervals have started than have ended.
        is_shared = starts[1:] < ends[:-1]
        shared = covered_until(starts[1:][is_shared], ends[:-1][is_shared], edges.ravel())
        lengths = np.diff([edges, shared.reshape(edges.shape)], axis=1)[:, 0]
        firsts = np.cumsum([0, *(len(own) for own, _ in busy.values())])[:-1]
        for key, sums in zip(busy, np.add.reduceat(lengths, firsts, axis=1).T, strict=True):
            self._sums[key][2:] += sums

    def table(self) -> Table:
        keys, processes = sorted(self._sums), process_names(self.metadata.rows["processes"])
        names = [
            f"{processes[process]}, " * (len(processes) > 1)
            + (f"GPU {device}, " if device >= 0 else "")
            + (f"stream {stream}" if stream >= 0 else "unknown stream")
            for process, device, stream in keys
        ]
        ids = np.array(keys, np.int32).reshape(-1, 3).T
        sums = np.array([self._sums[key] for key in keys], np.int64).reshape(-1, 4).T
        count, total, busy, overlap = sums
        rows = from_columns(
            name=name_array(names),
            count=count,
            total_ns=total,
            busy_ns=busy,
            overlap_ns=overlap,
            overlap_percent=100 * (overlap / np.where(busy, busy, np.nan)),
            exclusive_ns=busy - overlap,
            **dict(zip(("process", "device", "stream"), ids, strict=True)),
        )
        return longest_first(rows, "busy_ns")


VIEW = View(
    name="stream",
    key="streams",
    title="Streams",
    accumulator=StreamTotals,
    columns=[
        Column("busy_ns", "Busy", "ns", "time in which a kernel, copy or memset ran on the stream"),
        Column(
            "overlap_ns",
            "Overlap",
            "ns",
            "the part of Busy in which another stream of the same process and GPU was also busy",
        ),
        Column("overlap_percent", "Overlap %", "percent"),
        Column("exclusive_ns", "Exclusive", "ns", "the rest of Busy", is_summed=True),
        Column("count", "Launches", "count", is_summed=True),
    ],
    diff=[
        DiffTable("streams", "Streams (busy time)", "The busy time of {}", time="busy_ns"),
        DiffTable(
            "streams_exclusive",
            "Streams (busy time without overlap)",
            "The time without overlap of {}",
            time="exclusive_ns",
        ),
    ],
    if_empty="No finished launch was recorded.",
    in_report="never",
    name_heading="Stream",
)
