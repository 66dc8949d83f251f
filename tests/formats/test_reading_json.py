"""The traces of torch.profiler and jax.profiler."""

import collections
import gzip
import json
import re

import pytest
from support.other_tools import (
    EPOCH,
    SIZE,
    XLA_GPU,
    XLA_HOST,
    event,
    gzipped,
    kineto,
    kineto_call,
    kineto_events,
    kineto_kernel,
    public,
    report,
    spelled,
    xla,
    xla_event,
    xla_label,
)
from support.recordings import spelled_stacks

import pynvmlx
from pynvmlx._formats.readers.chrome import stream
from pynvmlx._formats.readers.chrome import xla as xla_reader

KERNELS = [("gemm", 2000, 3000, 1000), ("relu", 5000, 5300, 4000), ("gemm", 9000, 11_000, 8000)]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.json"


def kernels(trace):
    return spelled(trace, "kernels", "name start_ns end_ns launch_ns")


def functions(trace):
    stacks = spelled_stacks(trace)
    return [[frame.function for frame in stacks[key]] for key in trace.kernels["stack_id"]]


def test_kineto_s_kernels(path):
    t = pynvmlx.load(kineto(path, host_name="node1", distributedInfo={"rank": 2}))
    assert kernels(t) == KERNELS
    shape = "thread device stream grid_x grid_y block_x registers static_shared dynamic_shared"
    assert set(spelled(t, "kernels", shape)) == {(101, 0, 7, 4, 2, 128, 32, -1, -1)}
    assert t.processes[["host", "pid", "rank"]].tolist() == [("node1", 100, 2)]
    assert list(t.devices["name"]) == ["Made-up GPU"]


def test_kineto_s_copies_and_memsets(path):
    peers = {"fromDevice": 1, "inDevice": 1, "toDevice": 0}
    events = [
        event("gpu_memcpy", "Memcpy HtoD (Pageable -> Device)", 10, 20, 0, 7, bytes=2**33),
        event("gpu_memcpy", "Memcpy PtoP (Device -> Device)", 30, 40, 1, 7, bytes=8, **peers),
        event("gpu_memset", "Memset (Device)", 50, 60, 0, 7, bytes=64),
    ]
    t = pynvmlx.load(kineto(path, events))
    assert spelled(t, "memcpys", "end_ns device bytes direction src_kind dst_kind dst_device") == [
        (20, 0, 2**33, 1, 1, 3, -1),
        (40, 1, 8, 10, 3, 3, 0),
    ]
    assert spelled(t, "memsets", "start_ns stream bytes memory_kind") == [(50, 7, 64, 3)]


def test_annotations_and_operators_are_ranges_but_their_shadows_on_the_gpu_are_not(path):
    events = [
        event("cpu_op", "aten::relu", 3900, 4300),
        event("user_annotation", "step", 900, 4300),
        event("gpu_user_annotation", "step", 2000, 5300, 0, 7),
        event("cuda_sync", "Stream Sync", 5300, 5400, 0, 7),
    ]
    t = pynvmlx.load(kineto(path, kineto_events() + events))
    assert spelled(t, "ranges", "name parent") == [("step", -1), ("aten::relu", 0)]
    assert list(t.kernels["range_id"]) == [0, 1, -1]


def test_finding_tells_the_functions_of_one_file_apart(path):
    events = []
    for step in range(10):
        for n, name, start in (
            (1, "train.py(5): forward", 0),
            (2, "train.py(9): update", 3 * 10**6),
        ):
            at, correlation = step * 4 * 10**6 + start, 2 * step + n
            events += [
                event("python_function", name, at, at + 3000),
                kineto_call(at + 1000, at + 2000, correlation),
                kineto_kernel("gemm", at + 5000, at + 100_000, correlation),
            ]
    (found,) = pynvmlx.load(kineto(path, events)).findings()
    places = r"update in train.py \(7\d%\), forward in train.py"
    assert re.search(places, found.evidence)


def test_python_s_calls_become_stacks_which_the_backward_pass_borrows(path):
    events = [
        event("python_function", "train.py(1): <module>", 0, 7000),
        event("python_function", "torch/_tensor.py(570): backward", 3500, 6000),
        event("cpu_op", "autograd::engine::evaluate_function: ReluBackward0", 3900, 4300, tid=102),
        *(kineto_call(1000, 1100, 1), kineto_call(4000, 4200, 2, tid=102)),
        *kineto_events()[:3],
    ]
    t = pynvmlx.load(kineto(path, events))
    backward = ["<module>", "backward", "(inferred)", "(backward)", "ReluBackward0"]
    assert functions(t) == [["<module>"], backward, []]
    frames = t.frames[["file", "first_line", "is_user"]].tolist()[:2]
    assert frames == [("train.py", 1, True), ("torch/_tensor.py", 570, False)]
    assert ("<module>", 1300, 7000) in t.summary("function")[
        ["name", "total_ns", "wall_ns"]
    ].tolist()


@pytest.mark.parametrize(
    ("text", "ns"),
    [
        ("1700000000000001.234", EPOCH + 1234),
        ("1700000000000001.2", EPOCH + 1200),
        ("1700000000000001", EPOCH + 1000),
        ("1.7000000000000012e15", EPOCH + 1200),
        ("9.5139999999999993", 9514),
        ("9.9999999999999995e-07", 0),
    ],
)
def test_times_keep_their_nanoseconds(text, ns, path):
    kineto(path, [kineto_kernel("k", 777_000, 777_001)], baseTimeNanoseconds=None)
    path.write_text(path.read_text().replace("777.0", text))
    assert pynvmlx.load(path).kernels[["start_ns", "end_ns"]].tolist() == [(ns, ns + 1)]


def test_spellings_of_early_pytorch(path):
    events = [
        event("Kernel", "gemm", 2000, 3000, 0, "stream 7", correlation=1),
        event("Runtime", "cudaLaunchKernel", 1000, 2000, 100, "101", correlation=1),
        event("Operator", "aten::mm", 0, 2000, 100, "101"),
    ]
    t = pynvmlx.load(kineto(path, events))
    assert spelled(t, "kernels", "stream thread launch_ns range_id") == [(7, 101, 1000, 0)]


@pytest.mark.parametrize("spelling", ["{}.0", '"{}"'])
def test_integers_that_a_script_has_respelled(spelling, path):
    expected = pynvmlx.load(kineto(path, distributedInfo={"rank": 2}))
    path.write_text(
        re.sub(r"(?m)(?<= )\d+(?=,?$)", lambda n: spelling.format(n[0]), path.read_text())
    )
    t = pynvmlx.load(path)
    for table in "kernels", "api", "processes", "devices":
        assert getattr(t, table).tolist() == getattr(expected, table).tolist()


@pytest.mark.parametrize("block", [1, 7, 100, 1000])
def test_result_does_not_depend_on_where_the_blocks_end(block, path, monkeypatch):
    monkeypatch.setattr(stream, "_BLOCK", block)
    names = ['}, {"ph": "X"', "]}", "é🚀\\", "tab\t"]
    events = [kineto_kernel(name, n, n + 1) for n, name in enumerate(names * 5)]
    events[3]["args"]["nested"] = [{"a": 1}, {"b": 2}]
    document = {"traceEvents": events, "after": [{"a": 1}, {"b": 2}], "baseTimeNanoseconds": EPOCH}
    path.write_text(json.dumps(document, ensure_ascii=False).replace("\\t", "\t"), "utf-8")
    expected = [(name, n) for n, name in enumerate(names * 5)]
    assert spelled(pynvmlx.load(path), "kernels", "name start_ns") == expected


def test_bare_list_of_events_with_a_byte_order_mark(path):
    path.write_text(json.dumps(kineto_events()), "utf-8-sig")
    assert list(pynvmlx.load(path).kernels["start_ns"]) == [2000, 5000, 9000]


def test_trace_that_is_cut_anywhere_gives_its_whole_events(path):
    text = kineto(path).read_text()
    first_end = text.index("\n  }", text.index("traceEvents")) + 4
    for length in range(first_end, len(text) - 1, 5):
        path.write_text(text[:length])
        with pytest.warns(pynvmlx.LossWarning) as caught:
            t = pynvmlx.load(path)
        assert "is cut off" in str(caught[0].message)
        assert len(t.kernels) + len(t.api) == text[:length].count("\n  }") - 1


@pytest.mark.parametrize(
    "change",
    [
        {"ts": None},
        {"ts": "soon"},
        {"ts": 10**30},
        {"dur": float("nan")},
        {"name": 5},
        {"args": []},
        {"args": {"grid": [1]}},
        {"args": {"stream": "seven"}},
        {"args": {"correlation": [1]}},
    ],
    ids=str,
)
def test_malformed_event_is_counted_and_the_others_are_read(change, path):
    kineto(path, [kineto_kernel("bad", 1, 2) | change, *kineto_events()])
    with pytest.warns(pynvmlx.LossWarning) as caught:
        t = pynvmlx.load(path)
    assert "1 events in" in str(caught[0].message)
    assert (kernels(t), t.losses["damaged"]) == (KERNELS, 1)


@pytest.mark.parametrize("block", [3000, 2**18])
def test_odd_events_among_thousands_cost_only_themselves(block, path, monkeypatch):
    monkeypatch.setattr(stream, "_BLOCK", block)
    events = [kineto_kernel("k", 1001 * n, 1001 * n + 123) for n in range(3000)]
    events[1500]["args"]["grid"] = events[2900]["ts"] = None
    events[2000]["args"]["blocks per SM"] = float("nan")
    events[2500]["args"]["stream"] = "7"
    with pytest.warns(pynvmlx.LossWarning):
        t = pynvmlx.load(kineto(path, events))
    expected = [(1001 * n, 7) for n in range(3000) if n not in (1500, 2900)]
    assert (spelled(t, "kernels", "start_ns stream"), t.losses["damaged"]) == (expected, 2)


@pytest.mark.parametrize("place", [0, 3, 6])
@pytest.mark.parametrize("block", [50, 2**18])
@pytest.mark.parametrize("bare", ['{"device": "cpu"}(12): run', r"C:\Users\me.py", "end\\"])
def test_event_that_was_written_without_escapes_is_counted(bare, block, place, path, monkeypatch):
    monkeypatch.setattr(stream, "_BLOCK", block)
    events = kineto_events()
    events.insert(place, event("python_function", "BARE", 10, 20))
    path.write_text(kineto(path, events).read_text().replace("BARE", bare))
    with pytest.warns(pynvmlx.LossWarning, match="not valid JSON|could not be read"):
        t = pynvmlx.load(path)
    assert (kernels(t), t.losses["damaged"]) == (KERNELS, 1)


@pytest.mark.parametrize("after", ["", ', "displayTimeUnit": "ms"'])
def test_name_of_the_trace_that_was_written_without_escapes_loses_nothing(after, path):
    path.write_text(kineto(path).read_text()[:-1] + rf', "traceName": "C:\Users\a.json"{after}}}')
    assert kernels(pynvmlx.load(path)) == KERNELS


def test_ranges_that_begin_and_end_apart_or_never_end(path):
    def edge(phase, us, name=None):
        return {
            "ph": phase,
            "cat": "user_annotation",
            "name": name,
            "pid": 100,
            "tid": 101,
            "ts": us,
        }

    edges = [edge("E", 0), edge("B", 1, "epoch"), edge("B", 3, "step"), edge("E", 5)]
    t = pynvmlx.load(kineto(path, kineto_events() + edges))
    assert spelled(t, "ranges", "name start_ns end_ns") == [
        ("epoch", 1000, -1),
        ("step", 3000, 5000),
    ]
    assert t.kernels["range_id"].tolist() == [0, 1, 0]


def test_category_that_is_not_read_is_named_unless_it_repeats_another(path, capsys):
    more = [event(kind, "x", 1, 2) for kind in ("cuda_profiler_range", "cuda_sync", "overhead")]
    said = report(capsys, kineto(path, kineto_events() + more))
    assert "which are not read: 'cuda_profiler_range' (1)." in said


@pytest.mark.parametrize(
    ("said", "size"),
    [
        ({"numSms": 28, "computeMajor": 8, "computeMinor": 6}, (28, 8, 6)),
        ({"numSms": 28.0, "computeMajor": 8}, (28, -1, -1)),
        ({"numSms": 2**40, "computeMajor": "x", "computeMinor": 0}, (-1, -1, -1)),
    ],
)
def test_sm_count_and_compute_capability(said, size, path):
    t = pynvmlx.load(kineto(path, deviceProperties=[{"id": 0, "name": "A GPU"} | said]))
    assert t.devices[SIZE].tolist() == [size]


def test_world_size(path):
    kineto(path, distributedInfo={"rank": 1, "world_size": 4})
    assert pynvmlx.load(path)._data.world_size == 4
    assert pynvmlx.load(path, ranks=1)._data.world_size == 4


def test_names_that_are_not_text_survive_a_job_of_several_files(tmp_path, capsys):
    for rank in range(2):
        kineto(tmp_path / f"rank{rank}.json", [kineto_kernel("a\ud800\x1b[2Jb", 1, 2)])
    assert list(pynvmlx.load(tmp_path).summary()["count"]) == [2]
    assert "\x1b" not in report(capsys, tmp_path)


def test_processes_that_were_merged_into_one_trace(path):
    events = [*kineto_events(), kineto_call(20, 30, 9, pid=200), kineto_kernel("other", 40, 50, 9)]
    t = pynvmlx.load(kineto(path, events))
    assert list(t.processes["pid"][t.kernels["process"]]) == [200, 100, 100, 100]


def test_trace_without_events_is_an_empty_job(path, capsys):
    text = report(capsys, kineto(path, []))
    assert "launched nothing" in text
    assert "was not set to trace CUDA" in text
    assert "pynvmlx record" not in text


def test_real_trace_has_the_sums_of_its_events(capsys):
    path = public("kineto_alexnet.json.gz")
    sums = collections.defaultdict(collections.Counter)
    for each in json.loads(gzip.decompress(path.read_bytes()))["traceEvents"]:
        sums[each.get("cat")][each["name"]] += 1000 * each.get("dur", 0)
    t = pynvmlx.load(path)
    assert dict(t.summary()[["name", "total_ns"]].tolist()) == sums["kernel"]
    assert t.summary("api")["total_ns"].sum() == sums["cuda_runtime"].total()
    assert [len(rows) for rows in (t.kernels, t.memcpys, t.memsets)] == [79, 16, 3]
    assert (t.kernels["range_id"] >= 0).all()
    assert t.processes[["pid", "rank", "command"]].tolist() == [(2869224, 0, "python3.10")]
    assert "24.5% 2.62 ms 6 437 us" in report(capsys, path)


def field(number, value):
    """In protobuf's encoding."""
    if isinstance(value, bytes):
        return bytes([number << 3 | 2]) + field(0, len(value))[1:] + value
    groups = [value >> shift & 127 for shift in range(0, max(value.bit_length(), 1), 7)]
    return bytes([number << 3, *(group | 128 for group in groups[:-1]), groups[-1]])


def xplane():
    plane = field(2, b"Task Environment")
    for key, (when, time) in enumerate([(b"start", EPOCH), (b"stop", EPOCH + 20_000)], 1):
        plane += field(5, field(1, key) + field(2, field(2, b"profile_%s_time" % when)))
        plane += field(6, field(1, key) + field(3, time))
    return field(1, field(2, b"/host:CPU") + bytes(50_000)) + field(1, plane) + field(4, b"node1")


def session(logs, name="2026_01_01", more=()):
    (folder := logs / "plugins/profile" / name).mkdir(parents=True)
    packed = gzipped(plain := xla(folder / "node1.trace.json", more))
    plain.unlink()
    (folder / "perfetto_trace.json.gz").write_bytes(packed.read_bytes())
    (folder / "node1.xplane.pb").write_bytes(xplane())
    return packed


def test_jax_s_kernels_are_those_on_streams_with_the_date_from_the_xplane(tmp_path):
    path = session(tmp_path)
    for t in map(pynvmlx.load, [path, path.parent, tmp_path]):
        assert kernels(t) == KERNELS
        shape = "thread device stream grid_x grid_y block_x registers static_shared dynamic_shared"
        assert set(spelled(t, "kernels", shape)) == {(101, 0, 7, 4, 2, 128, 32, 256, 1024)}
        assert spelled(t, "processes", "host start_ns end_ns") == [("node1", 0, 20_000)]
        assert (len(t.ranges), len(t.api), t._data.notes) == (0, 0, [])


def test_jax_s_copies_calls_ranges_and_functions(tmp_path):
    copy = "kind_src:pinned kind_dst:device size:4096 dest:0 async:1"
    more = [
        xla_event(XLA_GPU, 7, "MemcpyH2D", 100, 200, memcpy_details=copy, correlation_id=8),
        xla_event(XLA_GPU, 7, "Memset", 300, 400, Memset_details="kind:device num_bytes:64"),
        xla_event(XLA_HOST, 101, "cuGraphLaunch (CudaGraph:2)", 50, 60, correlation_id=8),
        xla_event(XLA_HOST, 101, "step", 900, 4500),
        xla_event(XLA_HOST, 101, "$sim.py:12 advance", 3000, 8500),
        xla_event(XLA_HOST, 101, "$builtins len", 7900, 8200),
    ]
    t = pynvmlx.load(session(tmp_path, more=more))
    copies = spelled(t, "memcpys", "launch_ns bytes direction src_kind dst_kind")
    assert copies == [(50, 4096, 1, 2, 3)]
    assert spelled(t, "memsets", "start_ns bytes memory_kind") == [(300, 64, 3)]
    assert spelled(t, "api", "name") == [("cuGraphLaunch",)]
    assert list(t.kernels["range_id"]) == [0, 0, -1]
    assert functions(t) == [[], ["advance"], ["advance", "len"]]


def test_jax_s_python_thread_has_its_wall_time_though_another_thread_launches(tmp_path):
    more = [xla_event(XLA_HOST, 55, "$sim.py:12 advance", 3000, 8500)]
    rows = pynvmlx.load(session(tmp_path, more=more)).summary("function")
    assert dict(rows[["name", "wall_ns"]].tolist())["advance"] == 5500


@pytest.mark.parametrize("beside", [None, b"", b"\xff" * 50, xplane()[:-30]], ids=range(4))
def test_jax_s_trace_without_a_whole_xplane_says_that_it_has_no_date(beside, tmp_path, capsys):
    path = xla(tmp_path / "node1.trace.json")
    if beside is not None:
        (tmp_path / "node1.xplane.pb").write_bytes(beside)
    assert list(pynvmlx.load(path).kernels["start_ns"]) == [2000, 5000, 9000]
    assert "has no date" in report(capsys, path)


def test_jax_s_kernels_are_found_on_a_stream_that_was_given_a_name(path):
    path.write_text(xla(path).read_text().replace("Stream #7", "compute"))
    assert list(pynvmlx.load(path).summary()["total_ns"]) == [3000, 300]


def test_work_of_a_tpu_is_said_to_be_left_out(path, capsys):
    xla(path, [xla_label(3, "/device:TPU:0"), xla_event(3, 1, "convolution", 1, 2)])
    text = report(capsys, path)
    assert "devices that are not GPUs" in text
    assert "convolution" not in text


def test_trace_that_jax_has_capped_warns(path, monkeypatch):
    monkeypatch.setattr(xla_reader, "_MAX_EVENTS", [9])
    with pytest.warns(pynvmlx.LossWarning) as caught:
        pynvmlx.load(xla(path))
    assert "kept only the first 9 events" in str(caught[0].message)


def test_logs_of_several_sessions_ask_for_one(tmp_path):
    session(tmp_path), session(tmp_path, "2026_01_02")
    with pytest.raises(pynvmlx.FormatError, match=r"holds 2 sessions.*2026_01_02"):
        pynvmlx.load(tmp_path)
