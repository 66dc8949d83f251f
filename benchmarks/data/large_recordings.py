"""Make large recordings by repeating the demo's rows, which come from an H100."""

import dataclasses
import tempfile
import uuid
from collections.abc import Iterable
from pathlib import Path

import numpy as np

import pynvmlx
from pynvmlx._formats.pnx import chunks, columns, writer
from pynvmlx._model.tables import Table, Tables, name_array

Contents = list[tuple[chunks.Chunk, bytes]]

_TIMES = ("start_ns", "end_ns", "launch_ns", "time_ns")
_IDS = ("correlation", "range_id", "id", "parent")
# Less than the gaps between the demo's kernels, so that they keep their order.
_JITTER_NS = 256
_RANKS_ON_A_HOST = 8
# `record` writes what is new this often.
_FLUSH_NS = 500_000_000
_SAMPLE_PERIOD_NS = 100_000_000

_KERNELS_BEFORE_A_HANG, _HANG_NS = 300, 60 * 10**9

_DATA = Path(__file__).resolve().parents[2] / "tests/data"
_SIMULATION, TRAINING = _DATA / "format-1/demo-h100.pnx", _DATA / "tutorial/before.pnx"


def _repeat(rows: Table, times: int, period_ns: int, id_step: int) -> Table:
    """Without the jitter, a compressor would find the repeats."""
    generator = np.random.default_rng(0)
    copies = np.tile(rows, times)
    numbers = np.repeat(np.arange(times), len(rows))
    for column in rows.dtype.names or ():
        if column in _TIMES:
            copies[column] += numbers * period_ns + generator.integers(_JITTER_NS, size=len(copies))
        elif column in _IDS:
            copies[column] += np.where(copies[column] < 0, 0, numbers * id_step)
    return copies


def repeated(kernels: int, *, only_kernels: bool = False) -> pynvmlx.Trace:
    """Repeat a simulation, with its copies, a range for every two kernels, and samples at 10 Hz."""
    demo = pynvmlx.load(_SIMULATION)._data
    demo.rows["samples"] = demo.rows["samples"][::100]
    times, period_ns = -(-kernels // len(demo.rows["kernels"])), demo.end_ns - demo.start_ns
    id_step = int(max(demo.rows["kernels"]["correlation"].max(), demo.rows["ranges"]["id"].max()))
    rows = {name: table[:0] for name, table in demo.rows.items()}
    rows["kernels"] = _repeat(demo.rows["kernels"], times, period_ns, 2 * id_step)[:kernels]
    end_ns = int(rows["kernels"]["end_ns"][-1])
    if only_kernels:
        rows["kernels"]["range_id"] = -1
    else:
        for name in "memcpys", "memsets", "ranges", "samples":
            table = _repeat(demo.rows[name], times, period_ns, 2 * id_step)
            rows[name] = table[table["time_ns" if name == "samples" else "start_ns"] < end_ns]
    rows |= {name: demo.rows[name] for name in ("processes", "devices")}
    rows["processes"]["end_ns"] = end_ns
    return pynvmlx.Trace(dataclasses.replace(demo, rows=rows, end_ns=end_ns))


def on_threads(threads: int) -> pynvmlx.Trace:
    """A job in which each thread has a few ranges, as when a server starts one for each request."""
    trace = repeated(4 * threads)
    trace.ranges["thread"] = np.arange(len(trace.ranges)) * threads // len(trace.ranges)
    return trace


def contents_of(trace: pynvmlx.Trace) -> Contents:
    """The chunks of the saved trace, without those that say whose it is."""
    with tempfile.TemporaryDirectory() as folder:
        trace.save(path := Path(folder, f"saved{chunks.SUFFIX}"))
        with path.open("rb") as file:
            kept = [c for c in chunks.scan(file) if c and c.kind not in ("facts", "end")]
            return [(chunk, chunks.body(file, chunk) or b"") for chunk in kept]


def packed(contents: Contents, source: int) -> bytes:
    return b"".join(
        chunks.pack(chunk.kind, source, body, chunk.rows, (chunk.first_ns, chunk.last_ns))
        for chunk, body in contents
    )


def head_of_rank(trace: pynvmlx.Trace, rank: int, source: int) -> bytes:
    """The start of a rank's file. Each rank has a GPU of its own."""
    host, local = divmod(rank, _RANKS_ON_A_HOST)
    gpu = {"uuid": f"GPU-{uuid.UUID(int=rank)}", "name": trace.devices["name"][0]}
    facts = {"role": "process", "host": f"node{host}", "pid": 1000 + local, "rank": rank}
    facts |= {"start_ns": trace._data.start_ns, "end_ns": trace._data.end_ns}
    facts["devices"] = [gpu | {"nvml_index": local}]
    return chunks.FILE_HEADER + chunks.pack_object("facts", source, facts)


def _save_ranks(trace: pynvmlx.Trace, folder: Path, ranks: Iterable[int]) -> None:
    contents = contents_of(trace)
    for rank in ranks:
        source = chunks.new_source()
        (folder / f"{rank}{chunks.SUFFIX}").write_bytes(
            head_of_rank(trace, rank, source) + packed(contents, source) + chunks.pack_end(source)
        )


def save_as_ranks(trace: pynvmlx.Trace, folder: Path, ranks: int) -> None:
    """A folder as `record` leaves it, in which each rank has that trace."""
    folder.mkdir()
    _save_ranks(trace, folder, range(ranks))


def _stuck_rank(ranks: int, *, has_entered: bool) -> pynvmlx.Trace:
    """The end of a real training, with its stacks. Every tenth kernel becomes an all-reduce."""
    real = pynvmlx.load(TRAINING)._data
    rows = Tables().rows | {n: real.rows[n] for n in ("processes", "devices", "frames", "stacks")}
    kernels = real.rows["kernels"][-_KERNELS_BEFORE_A_HANG - 1 :]
    reductions = kernels[::10]
    reductions["name_id"], reductions["range_id"] = len(real.names), np.arange(len(reductions))
    calls = np.zeros(len(reductions), rows["collectives"].dtype)
    calls["time_ns"], calls["name_id"] = reductions["launch_ns"], len(real.names) + 1
    calls["range_id"] = calls["sequence"] = reductions["range_id"]
    calls[["bytes", "comm_size", "comm_rank", "peer"]] = 2**20, ranks, -1, -1
    rows["kernels"], rows["collectives"] = kernels[:-1], calls if has_entered else calls[:-1]
    last = kernels[-1:]
    end_ns = rows["processes"]["end_ns"] = int(last["launch_ns"][0]) + _HANG_NS
    sample = rows["stack_samples"] = real.rows["stack_samples"][:1]
    sample[["start_ns", "stack_id"]], sample["end_ns"] = last[["launch_ns", "stack_id"]], end_ns
    if has_entered:
        last[["start_ns", "end_ns"]] = -1
        rows["unfinished"] = last
    names = name_array([*real.names, "ncclDevKernel_AllReduce_Sum_f32_RING_LL", "AllReduce"])
    return pynvmlx.Trace(Tables(real.start_ns, end_ns, rows, names))


def save_as_hang(folder: Path, ranks: int) -> None:
    """A job in which all ranks but the first have waited in a collective for a minute."""
    folder.mkdir()
    _save_ranks(_stuck_rank(ranks, has_entered=False), folder, [0])
    _save_ranks(_stuck_rank(ranks, has_entered=True), folder, range(1, ranks))


def save_as_long_job(kernels: int, hours: float, path: Path) -> None:
    """A file as `record` leaves it after so many hours, with two chunks a second of each table."""
    data = repeated(kernels)._data
    start_ns, length_ns = data.start_ns, int(hours * 3600e9)
    slowdown = length_ns // (data.end_ns - start_ns)
    tables = {name: data.rows[name] for name in ("kernels", "memcpys", "memsets", "ranges")}
    for rows in tables.values():
        for column in set(_TIMES) & set(rows.dtype.names or ()):
            rows[column] = start_ns + (rows[column] - start_ns) * slowdown
    times = np.arange(start_ns, start_ns + length_ns, _SAMPLE_PERIOD_NS)
    samples = tables["samples"] = np.resize(data.rows["samples"], len(times))
    samples["time_ns"] = times + np.random.default_rng(0).integers(100_000, size=len(times))
    flushes = np.arange(start_ns, start_ns + length_ns + 2 * _FLUSH_NS, _FLUSH_NS)
    edges = {
        name: np.searchsorted(np.maximum.accumulate(columns.extents(rows)[0]), flushes)
        for name, rows in tables.items()
    }
    source, gpu = chunks.new_source(), {"name": data.rows["devices"]["name"][0]}
    with path.open("wb") as file:
        facts = {"start_ns": start_ns, "devices": [gpu]}
        file.write(chunks.FILE_HEADER + chunks.pack_object("facts", source, facts))
        file.write(chunks.pack_object("names", source, {"names": data.names.tolist()}))
        for number, end_ns in enumerate(flushes[1:].tolist()):
            for name, table in tables.items():
                if len(rows := table[edges[name][number] : edges[name][number + 1]]):
                    file.writelines(writer._row_chunks(name, source, rows))
            file.write(chunks.pack_object("facts", source, {"end_ns": end_ns, "losses": {}}))
        file.write(chunks.pack_end(source))
