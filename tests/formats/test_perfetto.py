"""The Perfetto export, as Perfetto's own trace processor reads it."""

import collections
import io
import math
import os
import socket
import threading

import numpy as np
import pytest
from support import children, exports, jobs, perfetto_judge
from support.gpu import SPIN
from support.perfetto_jobs import EPOCH, NAMES, expected_slices, job, random_job

import pynvmlx
from pynvmlx._formats.writers import perfetto
from pynvmlx._formats.writers.perfetto import packets
from pynvmlx._model import tables as _tables
from pynvmlx._model.batches import InMemory
from pynvmlx._model.samples import COUNTER_UNITS, UNITS

pytestmark = pytest.mark.simulated

ONLY = "Process, node, pid 7"
PROCESSES = {
    "Rank 10, b, pid 7": ("b", 7, 10),
    "Rank 02, a, pid 7": ("a", 7, 2),
    "Rank 00, a, pid 8": ("a", 8, 0),
}


def export(data):
    file = io.BytesIO()
    perfetto.write(InMemory(data), file)
    return file.getvalue()


def judged(data):
    return perfetto_judge.read(export(data))


def tally(slices):
    return collections.Counter((*s[:-1], *sorted(s.arguments.items())) for s in slices)


def assert_has_every_slice(found, data, groups):
    got, wanted = tally(found.slices.values()), tally(expected_slices(data, groups))
    assert wanted
    assert (list(got - wanted)[:3], list(wanted - got)[:3]) == ([], [])


def span(start, end, **columns):
    return {"start_ns": start, "end_ns": end, **columns}


def test_export_is_the_same_where_no_thread_can_start(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't create new thread at interpreter shutdown")

    monkeypatch.setattr(packets, "_BLOCK_BYTES", 2000)
    data = random_job(0, list(PROCESSES.values()), ["a", "b"])
    expected = export(data)
    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert export(data) == expected


@pytest.fixture(scope="module", params=range(2))
def crowded(request):
    data = random_job(request.param, list(PROCESSES.values()), ["a", "b"])
    with pytest.MonkeyPatch.context() as patch:
        if request.param == 0:  # Every track then takes several batches and blocks.
            patch.setattr(packets, "_BATCH_ROWS", 37)
            patch.setattr(packets, "_BLOCK_BYTES", 1000)
        return data, judged(data)


def test_every_slice_keeps_its_track_name_times_and_arguments(crowded):
    data, found = crowded
    assert_has_every_slice(found, data, list(PROCESSES))


def test_viewer_lists_ranks_in_order_and_each_stream_and_thread_once(crowded):
    _, found = crowded
    assert [track[0] for track in found.tracks if len(track) == 1] == sorted(PROCESSES)
    assert len(set(found.tracks)) == len(found.tracks)
    inner = [track[1] for track in found.tracks if track[:-1] == ("Rank 10, b, pid 7",)]
    assert inner == ["Thread 9", "Thread 10", "GPU 0, H100", "GPU 1, H100"]


def test_work_on_a_stream_is_never_drawn_inside_other_work(crowded):
    _, found = crowded
    outer = [found.slices[key] for key in found.parents.values() if key is not None]
    # Perfetto stacks instants of the same time.
    assert {batch.category for batch in outer if batch.duration_ns} == {"range", "api"}


def test_each_batch_of_work_has_one_arrow_from_the_outermost_call_that_launched_it(crowded):
    _, found = crowded

    def launch(batch):
        return batch.track[0], batch.arguments.get("correlation")

    calls = {}
    for batch in sorted(found.slices.values(), key=lambda s: (s.start_ns, -s.duration_ns)):
        if batch.category == "api" and "correlation" in batch.arguments:
            calls.setdefault(launch(batch), (launch(batch), batch.start_ns, batch.duration_ns))
    wanted = [
        (key, calls[launch(batch)])
        for key, batch in found.slices.items()
        if batch.category in ("kernel", "memcpy", "memset", "unfinished") and launch(batch) in calls
    ]
    got = []
    for source, target in found.flows:
        if found.slices[target].category == "api":  # Only if the work seems to start first.
            assert found.slices[source].start_ns < found.slices[target].start_ns
            source, target = target, source
        call = found.slices[source]
        assert call.category == "api"
        got.append((target, (launch(call), call.start_ns, call.duration_ns)))
    assert len(wanted) > 1000
    assert sorted(got) == sorted(wanted)


def test_ranges_and_calls_nest_even_beside_ranges_that_cross():
    slices = {  # The start, the end and the parent.
        "epoch": (0, 100, None),
        "same start": (0, 10, "epoch"),
        "next": (10, 20, "epoch"),
        "runtime call": (10, 20, "next"),
        "driver call": (12, 20, "runtime call"),
        "tile": (30, 50, "epoch"),
        "crossing": (40, 70, None),
        "in crossing": (55, 60, "crossing"),
        "mark": (57, 57, "in crossing"),
        "same end": (90, 100, "epoch"),
        "endless": (100, -1 - EPOCH, None),
        "late call": (110, 120, "endless"),
    }
    tables = {"ranges": [], "api": []}
    for name_id, (name, (start, end, _)) in enumerate(slices.items()):
        tables["api" if "call" in name else "ranges"].insert(0, span(start, end, name_id=name_id))
    data = job(names=list(slices), **tables)
    data.other_ranges = data.rows["ranges"][:1]
    found = judged(data)
    names = {key: batch.name for key, batch in found.slices.items()}
    assert {names[key]: names.get(parent) for key, parent in found.parents.items()} == {
        name: parent for name, (_, _, parent) in slices.items()
    }
    assert_has_every_slice(found, data, [ONLY])


def test_ranges_may_nest_as_deep_as_the_tracer_follows_them():
    data = job(ranges=[span(depth, 10_000 - depth) for depth in range(4096)])
    assert_has_every_slice(judged(data), data, [ONLY])


def test_names_stay_text():
    names = [*NAMES, "lone \udc80 \ud800", "nul \0 inside"]
    kernels = [span(n, n + 1, name_id=n) for n in range(len(names))]
    host = "</script>\udcff"
    found = judged(job([(host, 7, 0)], names=names, kernels=kernels))
    slices = sorted(found.slices.values(), key=lambda batch: batch.start_ns)
    assert [batch.name for batch in slices] == [*NAMES, r"lone \udc80 \ud800", r"nul \x00 inside"]
    assert found.tracks[0] == (r"Rank 0, </script>\udcff, pid 7",)


def test_processes_stay_apart_and_say_what_is_not_known():
    data = job(
        [("node", 7, -1)] * 3,
        kernels=[span(0, 5, process=0), span(3, 8, process=1)],
        unfinished=[{"process": 2, "device": -1, "stream": -1}],
    )
    data.rows["processes"][["ended_cleanly", "end_ns"]][2] = False, -1
    found = judged(data)
    assert found.tracks.count((ONLY, "GPU 0, H100", "Stream 7")) == 2
    (hung,) = (batch for batch in found.slices.values() if batch.category == "unfinished")
    assert hung.track == (f"{ONLY}, cut short", "Unknown GPU", "Unknown stream, unfinished")
    assert (hung.start_ns, hung.duration_ns) == (data.end_ns, -1)


def test_counters_have_their_values_and_units_and_leave_out_nan():
    def change(time, size, freed, kind=3):
        return {"time_ns": time, "bytes": size, "freed": freed, "memory_kind": kind}

    changes = [change(3, 100, 1), change(1, 100, 0), change(2, 2**40, 0), change(2, 8, 1, kind=2)]
    data = job(devices=["a", "a", "b"], allocations=changes)
    samples = [(1, 0, 70.25, 0), (1, 2, 1e-3, math.nan), (2, 0, math.nan, 5), (3, 0, 70.25, 5)]
    dtype = _tables.sample_dtype(["power_draw", "of_the_future"])
    data.rows["samples"] = np.array([(EPOCH + time, *rest) for time, *rest in samples], dtype)
    found = judged(data)
    first, last = ("GPU samples", "GPU 0, H100, a"), ("GPU samples", "GPU 2, H100, b")
    own = ONLY, "GPU 0, H100"
    assert {
        track: (found.units[track], [(time - EPOCH, value) for time, value in points])
        for track, points in found.counters.items()
    } == {
        (*first, "power_draw"): ("W", [(1, 70.25), (3, 70.25)]),
        (*first, "of_the_future"): (None, [(1, 0), (2, 5), (3, 5)]),
        (*last, "power_draw"): ("W", [(1, 1e-3)]),
        (*own, "Net allocated, device"): ("B", [(1, 100), (2, 2**40 + 100), (3, 2**40)]),
        (*own, "Net allocated, pinned"): ("B", [(2, -8)]),
    }


def test_units_are_those_of_the_sampler():
    metrics = pynvmlx.metrics() + pynvmlx.metrics(source="gpm")
    units = {metric.name: metric.unit for metric in metrics if metric.unit}
    assert units | COUNTER_UNITS | {"power_draw_average": "W"} == UNITS  # That of a log.


def test_recording_of_an_h100_is_whole(tmp_path):
    trace = exports.load(exports.DATA / "format-1/demo-h100.pnx")
    trace.export(tmp_path / "demo.perfetto-trace")
    found = perfetto_judge.read((tmp_path / "demo.perfetto-trace").read_bytes())
    assert_has_every_slice(found, trace._data, ["Process"])
    assert found.counters == {
        ("GPU samples", "GPU 0, NVIDIA H100 80GB HBM3", metric): trace.samples[
            ["time_ns", metric]
        ].tolist()
        for metric in trace.samples.dtype.names[2:]
    }
    ids = {key: batch.arguments.get("id") for key, batch in found.slices.items()}
    parents = {ids[key]: ids.get(up, -1) for key, up in found.parents.items() if ids[key]}
    assert parents == dict(trace.ranges[["id", "parent"]].tolist())


def test_real_trace_has_arrows_from_its_launches(gpu, monkeypatch):
    monkeypatch.setenv("RANK", "3")
    stream = gpu.stream()
    graph = gpu.graph(stream, kernels=3)
    with pynvmlx.trace(api=True, allocations=True) as t, pynvmlx.annotate("step"):
        address = gpu.allocate(4096)
        gpu.upload(address, bytes(4096))
        gpu.clear(address, 4096)
        gpu.spin(name="f")
        gpu.replay(graph, stream)
        gpu.free(address)
    found = judged(t._data)
    group = f"Rank 3, {socket.gethostname()}, pid {os.getpid()}"
    assert_has_every_slice(found, t._data, [group])
    assert sorted(tuple(found.slices[key].name for key in flow) for flow in found.flows) == [
        *[("cuGraphLaunch", SPIN)] * 3,
        ("cuLaunchKernel", "f"),
        ("cuMemcpyHtoD", "Copy host to device"),
        ("cuMemsetD8Async", "Memset"),
    ]


@pytest.mark.parametrize("is_whole", [True, False], ids=["whole", "a part"])
def test_command_exports_the_chosen_ranks_and_time(tmp_path, is_whole):
    processes = dict(sorted(PROCESSES.items()))
    spans = [span(start, start + 150) for start in range(0, 800, 100)]
    rows = [row | {"process": process} for row in spans for process in range(3)]
    tables = dict.fromkeys(["kernels", "ranges", "api"], rows)
    pynvmlx.Trace(job(list(processes.values()), **tables)).save(tmp_path / "run.pnx")
    flags = [] if is_whole else ["--ranks", "2-10", "--start", "3e-7", "--end", "4.5e-7"]
    children.command("export", "run.pnx", "-o", "run.pftrace", *flags, cwd=tmp_path)
    found = perfetto_judge.read((tmp_path / "run.pftrace").read_bytes())
    if not is_whole:
        kept = [row for row in rows if row["process"] and 200 <= row["start_ns"] <= 400]
        tables = dict.fromkeys(tables, kept)
    assert_has_every_slice(found, job(list(processes.values()), **tables), list(processes))


def test_job_that_the_core_recorded_and_that_was_killed_is_whole(tmp_path):
    folder = children.TESTS / "data/format-1/job"
    children.command("export", str(folder), "-o", "job.pftrace", cwd=tmp_path)
    t = jobs.load(folder)
    first, second = (f"Rank {rank}, node1, pid {pid}" for pid, rank in t.processes[["pid", "rank"]])
    found = perfetto_judge.read((tmp_path / "job.pftrace").read_bytes())
    assert_has_every_slice(found, t._data, [first, second + ", cut short"])


@pytest.mark.parametrize("data", [_tables.Tables(), job()], ids=["no process", "no rows"])
def test_empty_job_is_a_valid_trace(data):
    found = judged(data)
    assert (found.slices, found.counters, found.tracks) == ({}, {}, [])


def test_more_than_the_viewer_holds_is_written_whole_with_one_warning(monkeypatch):
    kernels = [span(n, n + 1, process=n % 3) for n in range(12)]
    data = job(list(PROCESSES.values()), kernels=kernels)
    monkeypatch.setattr(perfetto, "_VIEWER_HOLDS", 12)
    whole = export(data)
    monkeypatch.setattr(perfetto, "_VIEWER_HOLDS", 3)
    with pytest.warns(RuntimeWarning, match="12 slices.*--start, --end or --ranks") as caught:
        assert export(data) == whole
    assert [warning.filename for warning in caught] == [__file__]


def test_long_name_is_stored_once():
    name = np.random.default_rng(0).bytes(50_000).hex()
    kernels = [span(n, n + 1, process=n % 3) for n in range(300)]
    assert len(export(job(list(PROCESSES.values()), names=[name], kernels=kernels))) < len(name)
