"""The tracks of one process: its threads, and the streams and memory of each of its GPUs."""

import collections
import operator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pynvmlx._formats.writers.perfetto import flows, gpus
from pynvmlx._formats.writers.perfetto.packets import PacketWriter
from pynvmlx._formats.writers.perfetto.slices import Slices, Tracks, write_track
from pynvmlx._formats.writers.perfetto.stacks import FlameChart, StackTexts
from pynvmlx._model.arrays import Integers, groups
from pynvmlx._model.intervals import unseen
from pynvmlx._model.memory import OUT_OF_MEMORY
from pynvmlx._model.tables import LABELS, WORK, Table, Tables, from_columns

_COPIES = ["Copy", *(f"Copy {direction.replace('_', ' ')}" for direction in LABELS["direction"])]
_STREAM_BIAS = 2**31


def _group(writer: PacketWriter, processes: Table, process: int) -> int:
    """Add a plain group. Perfetto would merge process tracks by pid, and order them by size."""
    columns = ["host", "pid", "rank", "command", "ended_cleanly"]
    host, pid, rank, command, ended_cleanly = processes[columns][process].tolist()
    # Padded, since the groups at the top are sorted by name.
    title = f"Rank {rank:0{len(str(processes['rank'].max()))}}" if rank >= 0 else "Process"
    name = title, host, f"pid {pid}" if pid >= 0 else "", "" if ended_cleanly else "cut short"
    return writer.group(None, ", ".join(filter(None, name)), command or "")


def _with_columns(rows: Table, **columns: NDArray[Any]) -> Table:
    return from_columns(**{name: rows[name] for name in rows.dtype.names or ()} | columns)


def _placed(unfinished: Table, end_ns: int) -> Table:
    """Start each row at its start, launch or the recording's end. `shown_from` says which."""
    is_known = [unfinished["start_ns"] >= 0, unfinished["launch_ns"] >= 0]
    return _with_columns(
        unfinished,
        start_ns=np.select(is_known, [unfinished["start_ns"], unfinished["launch_ns"]], end_ns),
        shown_from=np.select(is_known, [1, 2], 3),
    )


def _slices(batch: Tables, end_ns: int) -> dict[str, Slices]:
    def named(category: str, rows: Table) -> Slices:
        return Slices(category, rows, batch.names, rows["name_id"])

    copies, memsets, allocations = (batch.rows[t] for t in ("memcpys", "memsets", "allocations"))
    directions = np.where(copies["direction"] < len(_COPIES), copies["direction"].clip(0), 0)
    times = allocations["time_ns"]
    instants = _with_columns(allocations, start_ns=times, end_ns=times)
    return {
        "ranges": named("range", batch.rows["ranges"]),
        "api": named("api", batch.rows["api"]),
        "kernels": named("kernel", batch.rows["kernels"]),
        "memcpys": Slices("memcpy", copies, _COPIES, directions),
        "memsets": Slices("memset", memsets, ["Memset"], np.zeros(len(memsets), np.int64)),
        "unfinished": named("unfinished", _placed(batch.rows["unfinished"], end_ns)),
        "allocations": Slices("allocation", instants, ["Allocate", "Free"], instants["freed"]),
    }


def _add_flows(writer: PacketWriter, api: Slices, work: list[Slices]) -> None:
    if len(api.rows):
        first_id = writer.reserve_flow_ids(sum(len(slices.rows) for slices in work))
        linked = flows.link(api.rows, [slices.rows for slices in work], first_id)
        for slices, own in zip([api, *work], linked, strict=True):
            slices.flows = own


def _stream_keys(rows: Table) -> Integers:
    """These sort by GPU, and then by stream."""
    keys: Integers = (rows["device"].astype(np.int64) << 32) + rows["stream"] + _STREAM_BIAS
    return keys


def _numbered(kind: str, number: int) -> str:
    return f"{kind} {number}" if number >= 0 else f"Unknown {kind.lower()}"


def _write_net_allocations(writer: PacketWriter, gpu: int, allocations: Table) -> None:
    """Plot allocated minus freed bytes. Allocations before the recording began are unknown."""
    kinds = dict(enumerate(LABELS["memory_kind"], 1))
    for kind in np.unique(allocations["memory_kind"]).tolist():
        rows = allocations[allocations["memory_kind"] == kind]
        rows = rows[np.argsort(rows["time_ns"], kind="stable")]
        rows = rows[rows["bytes"] >= 0]
        net = np.cumsum(np.where(rows["freed"], -rows["bytes"], rows["bytes"]), dtype=np.float64)
        name = f"Net allocated, {kinds.get(kind, f'kind {kind}')}"
        writer.counter(gpu, name, "B", rows["time_ns"], net)


def _write_memory(writer: PacketWriter, gpu: int, totals: Table, stacks: StackTexts) -> None:
    for name in "live", "cached":
        sizes = totals[f"{name}_bytes"]
        known = np.where(sizes < 0, np.nan, sizes)
        writer.counter(gpu, f"Memory, {name}", "B", totals["time_ns"], known)
    if len(failed := totals[totals["moment"] == OUT_OF_MEMORY]):
        times, first = failed["time_ns"], np.zeros(len(failed), np.int64)
        rows = _with_columns(failed, start_ns=times, end_ns=times, bytes=failed["requested_bytes"])
        slices = Slices("oom", rows, ["Out of memory"], first, {"stack": ("stack_id", stacks)})
        write_track(writer, gpu, "Failed requests", slices)


def _flames(samples: Table, chart: FlameChart) -> Slices:
    rows = chart.slices(samples)
    texts = {"defined_at": ("function", chart.files)}
    return Slices("stack", rows, chart.names, rows["function"], texts)


def _write_threads(writer: PacketWriter, group: int, calls: list[Slices], flames: Slices) -> None:
    by_suffix = {
        suffix: Tracks(writer, tables, operator.itemgetter("thread"), nests=True)
        for suffix, tables in (("", calls), (", sampled stack", [flames]))
    }
    for thread in sorted({key for tracks in by_suffix.values() for key in tracks.keys}):
        for suffix, tracks in by_suffix.items():
            if thread in tracks.keys:
                tracks.add(thread, group, _numbered("Thread", thread) + suffix)
    for tracks in by_suffix.values():
        tracks.write()


def write(
    writer: PacketWriter,
    metadata: Tables,
    process: int,
    batch: Tables,
    stacks: StackTexts,
    chart: FlameChart,
) -> None:
    group = _group(writer, metadata.rows["processes"], process)
    tables = _slices(batch, batch.end_ns if batch.end_ns > 0 else metadata.end_ns)
    writer.expect(2 * sum(len(slices.rows) for slices in tables.values()))  # Begins and ends.
    launched = [tables[name] for name in (*WORK, "unfinished")]
    _add_flows(writer, tables["api"], launched)
    for slices in launched:
        slices.texts = {"stack": ("stack_id", stacks)}

    starts, ends = unseen(metadata, [process])
    if len(starts):
        rows, name_ids = from_columns(start_ns=starts, end_ns=ends), np.zeros(len(starts), np.int64)
        write_track(writer, group, "Not traced", Slices("unseen", rows, ["Not traced"], name_ids))

    # Calls are written before work, so that an arrow leaves the call if both start together.
    flames = _flames(batch.rows["stack_samples"], chart)
    _write_threads(writer, group, [tables["ranges"], tables["api"]], flames)

    work = Tracks(writer, [tables[name] for name in WORK], _stream_keys)
    unfinished = Tracks(writer, [tables["unfinished"]], _stream_keys)
    streams = collections.defaultdict(list)
    for tracks, suffix in (work, ""), (unfinished, ", unfinished"):
        for key in tracks.keys:
            device, stream = divmod(key, 2**32)
            streams[device].append(
                (tracks, key, _numbered("Stream", stream - _STREAM_BIAS) + suffix)
            )
    allocations = Tracks(writer, [tables["allocations"]], operator.itemgetter("device"))
    totals, calls = batch.rows["memory_totals"], batch.rows["allocations"]
    snapshots = dict(groups(totals["device"]))
    for device in sorted({*streams, *allocations.keys, *snapshots}):
        gpu = gpus.group(writer, group, metadata.rows["devices"], device, with_host=False)
        for tracks, key, name in streams[device]:
            tracks.add(key, gpu, name)
        if device in snapshots:
            _write_memory(writer, gpu, totals[snapshots[device]], stacks)
        if device in allocations.keys:
            allocations.add(device, gpu, "Allocations")
            _write_net_allocations(writer, gpu, calls[calls["device"] == device])
    for tracks in work, unfinished, allocations:
        tracks.write()
