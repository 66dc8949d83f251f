"""Arrange the GPU work and the ranges of a trace in timeline lanes, few enough to stay readable."""

import collections
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pynvmlx._analysis.downsampling import Spans
from pynvmlx._analysis.summary.families import range_families
from pynvmlx._analysis.work import Communication
from pynvmlx._base import shortening
from pynvmlx._base.formatting import printable
from pynvmlx._model.arrays import Integers, columns, groups
from pynvmlx._model.tables import WORK, Table, Tables
from pynvmlx._report.clocks import HostClocks

_MAX_STREAMS, _MAX_GPUS, _MAX_RANGE_LANES = 16, 64, 8
_MAX_LEGEND_LENGTH, _MAX_LABEL_LENGTH = 38, 28

#: The Okabe-Ito palette, which is safe for colour-blind readers.
COLOURS = "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00"
_NAMED_KERNELS = 5
_KINDS = {
    "other kernels": "#b4b4b4",
    "communication": "#5d3a9b",
    "copies and memsets": "#303030",
    "unfinished": "#f4b6a6",
}
_OTHER, _COMM, _COPIES, _UNFINISHED = range(_NAMED_KERNELS, _NAMED_KERNELS + len(_KINDS))
_RANGE_COLOUR = "#6f8296"


class Lane(NamedTuple):
    label: str
    #: The spans of each colour, and the spans of all colours together.
    parts: dict[str, Spans]
    whole: Spans


class Chart(NamedTuple):
    title: str
    lanes: list[Lane]
    #: What each colour stands for.
    legend: dict[str, str]
    #: The start and end time, in seconds.
    span: tuple[float, float]


def origins_of(rows: Table, clocks: HostClocks) -> Integers:
    """Return time 0 for each process or GPU. The last entry is for an index of -1."""
    return np.array([*map(clocks.origin_on, rows["host"]), clocks.start_ns], np.int64)


def used_gpus(tables: Tables) -> list[int]:
    rows = [tables.rows[name] for name in (*WORK, "unfinished")]
    return [device for device, _ in groups(*columns(rows, "device"))]


def _process_label(tables: Tables, process: int) -> str:
    rank = tables.rows["processes"]["rank"][process]
    return f"rank {rank}" if rank >= 0 else f"process {process}"


def _process_ends(tables: Tables, processes: NDArray[Any]) -> Integers:
    return np.take(np.append(tables.rows["processes"]["end_ns"], tables.end_ns), processes)


def _span(starts: Integers, ends: Integers) -> tuple[float, float]:
    return int(starts.min()) / 1e9, int(ends.max()) / 1e9


def _without_parameters(name: str) -> list[str]:
    return shortening.cpp_forms(name)[2:] or [name]


def _kinds(tables: Tables) -> tuple[NDArray[np.int8], list[str]]:
    """Return the colour index of all work, and the legend. The top kernels get a colour each."""
    name_ids, starts, ends = columns([tables.rows["kernels"]], "name_id start_ns end_ns")
    is_comm = Communication(tables.names).among(name_ids)
    times = np.bincount(name_ids[~is_comm], (ends - starts)[~is_comm] + 1, len(tables.names))
    longest = np.argsort(-times, kind="stable")[: min(np.count_nonzero(times), _NAMED_KERNELS)]
    kind_of = np.full(len(times), _OTHER, np.int8)
    kind_of[longest] = np.arange(len(longest))
    copies = len(tables.rows["memcpys"]) + len(tables.rows["memsets"])
    rest = np.repeat([_COPIES, _UNFINISHED], [copies, len(tables.rows["unfinished"])])
    kinds = np.concatenate([np.where(is_comm, _COMM, kind_of[name_ids]), rest]).astype(np.int8)
    labels = [printable(name) for name in tables.names[longest]]
    labels = shortening.shorten(labels, _MAX_LEGEND_LENGTH, _without_parameters)
    return kinds, [*labels, *[""] * (_NAMED_KERNELS - len(labels)), *_KINDS]


def _streams(devices: Any, processes: Any, streams: Any) -> list[tuple[int, int, int, Integers]]:
    """Return the GPU, process, id and rows of each stream. Stop once there are too many."""
    found = []
    for device, on_gpu in groups(devices):
        indexes = np.arange(len(devices))[on_gpu]
        for process, own in groups(processes[indexes]):
            mine = indexes[own]
            found += [(device, process, n, mine[queued]) for n, queued in groups(streams[mine])]
        if len(found) > _MAX_STREAMS:
            break
    return found


def _gpu_label(device: int) -> str:
    return f"GPU {device}" if device >= 0 else "unknown GPU"


def work(tables: Tables, clocks: HostClocks) -> Chart | None:
    starts, ends, launches, processes, devices, streams = columns(
        [tables.rows[name] for name in (*WORK, "unfinished")],
        "start_ns end_ns launch_ns process device stream",
    )
    if not len(starts):
        return None
    kinds, meanings = _kinds(tables)
    origins = origins_of(tables.rows["processes"], clocks)[processes]
    unfinished = np.flatnonzero(kinds == _UNFINISHED)
    for process, stream in set(tables.rows["unfinished"][["process", "stream"]].tolist()):
        # Unfinished work may have started when the previous work on its stream ended.
        is_queued = (processes == process) & (streams == stream)
        own = unfinished[is_queued[unfinished] & (starts[unfinished] < 0)]
        starts[own] = np.maximum(np.maximum(launches[own], origins[own]), ends[is_queued].max())
    ends[unfinished] = np.maximum(_process_ends(tables, processes[unfinished]), starts[unfinished])
    starts, ends = starts - origins, ends - origins

    found, title = _streams(devices, processes, streams), "GPU work"
    members: list[tuple[str, Any]] = []
    if len(found) > _MAX_STREAMS:
        members = [(_gpu_label(device), own) for device, own in groups(devices)]
        title += ", all streams together"
        if len(members) > _MAX_GPUS:
            title += f" (the first {_MAX_GPUS} of {len(members):,} GPUs)"
    else:
        is_shared = len({row[:2] for row in found}) > len({row[0] for row in found})
        for device, process, stream, own in found:
            who = f", {_process_label(tables, process)}" if is_shared else ""
            members.append((f"{_gpu_label(device)}{who}, stream {stream}", own))

    colours, lanes = [*COLOURS[:_NAMED_KERNELS], *_KINDS.values()], []
    for label, own in members[:_MAX_GPUS]:
        first, last = starts[own], ends[own]
        parts = {colours[kind]: Spans(first[its], last[its]) for kind, its in groups(kinds[own])}
        lanes.append(Lane(label, parts, Spans(first, last)))
    shown = {colour for lane in lanes for colour in lane.parts}
    legend = {c: meaning for c, meaning in zip(colours, meanings, strict=True) if c in shown}
    return Chart(title, lanes, legend, _span(starts, ends))


def ranges(tables: Tables, clocks: HostClocks) -> Chart | None:
    """Make a lane for each of the range names with the most time, for as many processes as fit."""
    rows = [tables.rows["ranges"]]
    starts, ends, processes, name_ids = columns(rows, "start_ns end_ns process name_id")
    if not len(starts):
        return None
    origins = origins_of(tables.rows["processes"], clocks)[processes]
    ends = np.where(ends < 0, np.maximum(_process_ends(tables, processes), starts), ends)
    # Clip the ranges, since one that began before the selected time window would extend the axis.
    starts, ends = np.maximum(starts - origins, 0), np.clip(ends - origins, 0, clocks.span_ns)
    starts = np.minimum(starts, ends)

    owners = list(groups(processes))
    used, counts = np.unique(name_ids, return_counts=True)
    calls = dict(zip(tables.names[used], counts.tolist(), strict=True))
    families = range_families(calls, len(owners))
    numbers: dict[str, int] = collections.defaultdict(lambda: len(numbers))
    number_of = np.zeros(len(tables.names), np.int64)
    number_of[used] = [numbers[families.get(name, name)] for name in tables.names[used]]
    kinds, labels = number_of[name_ids], list(numbers)
    longest = np.argsort(-np.bincount(kinds, ends - starts), kind="stable")[:_MAX_RANGE_LANES]
    short = shortening.shorten(
        [printable(labels[k]) for k in longest], _MAX_LABEL_LENGTH, shortening.plain_forms
    )

    holders = [(p, own) for p, own in owners if np.isin(kinds[own], longest).any()]
    shown, lanes = holders[: _MAX_RANGE_LANES // len(longest)], []
    for process, own in shown:
        for kind, label in zip(longest, short, strict=True):
            if (is_named := kinds[own] == kind).any():
                spans = Spans(starts[own][is_named], ends[own][is_named])
                who = f"{_process_label(tables, process)}: " if len(owners) > 1 else ""
                lanes.append(Lane(who + label, {_RANGE_COLOUR: spans}, spans))
    left_out = []
    if len(longest) < len(labels):
        left_out.append(f"the {len(longest)} longest of {len(labels):,} names")
    if len(shown) < len(owners):
        left_out.append(f"{len(shown)} of {len(owners):,} processes")
    title = "Ranges on the host" + f" ({', '.join(left_out)})" * bool(left_out)
    return Chart(title, lanes, {}, _span(starts, ends))
