from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import children
from support.gpu import MILLISECOND, SPIN, durations, names
from support.simulation import NO_PERMISSION, NOT_SUPPORTED, uuid

import pynvmlx


@pytest.mark.parametrize("api", [False, True])
def test_graph_made_before_tracing_shows_its_kernels_in_trace_after_trace(gpu, api):
    stream = gpu.stream()
    graph = gpu.graph(stream)
    for _ in range(3):
        with pynvmlx.trace(api=api) as t:
            for name in "first", "second":
                with pynvmlx.annotate(name):
                    gpu.replay(graph, stream)
        assert names(t) == [SPIN] * 6
        assert list(t.kernels["grid_x"]) == [1, 2, 3] * 2
        assert list(t.kernels["range_id"]) == list(np.repeat(t.ranges["id"], 3))
        assert len(set(t.kernels["graph"])) == 1
        assert t.kernels["graph"][0] >= 0
        if api:
            assert list(t.kernels["correlation"]) == list(np.repeat(t.api["correlation"], 3))


def test_graph_made_while_tracing_still_runs_afterwards(gpu):
    stream = gpu.stream()
    with pynvmlx.trace() as t:
        graph = gpu.graph(stream)
        gpu.replay(graph, stream)
    assert len(t.kernels) == 3
    gpu.replay(graph, stream)
    gpu.synchronize()
    with pynvmlx.trace() as t:
        gpu.replay(graph, stream)
    assert len(t.kernels) == 3


def test_graph_replayed_between_traces_is_never_broken_by_finalizing():
    child = children.run("""
        from support.gpu import Gpu
        gpu = Gpu()
        stream = gpu.stream()
        graph = gpu.graph(stream)
        def replay():
            gpu.replay(graph, stream)
            gpu.synchronize()
        with pynvmlx.trace(detach=False):
            replay()
        replay()
        with pynvmlx.trace():
            gpu.spin()
        replay()
        pynvmlx.cupti.finalize()
        replay()
        with pynvmlx.trace() as t:
            replay()
        replay()
        pynvmlx.cupti.finalize()
        assert len(t.kernels) == 3
        """)
    assert child.stderr.count("finalizing would break a CUDA graph") == 2


@pytest.mark.parametrize("edge", ["starts", "stops", "both"])
def test_capture_stays_valid_when_a_trace_starts_or_stops_during_it(gpu, edge):
    stream, tracer = gpu.stream(), pynvmlx.Tracer()
    if edge == "stops":
        tracer.start()
        gpu.spin(20 * MILLISECOND, name="f", stream=gpu.stream())
    gpu.begin_capture(stream)
    gpu.spin(stream=stream)
    if edge != "stops":
        tracer.start()
    gpu.spin(stream=stream)
    if edge != "starts":
        assert names(tracer.stop()) == (["f"] if edge == "stops" else [])
        tracer = pynvmlx.Tracer()
    gpu.spin(stream=stream)
    graph = gpu.end_capture(stream)
    if edge != "starts":
        tracer.start()
    gpu.replay(graph, stream)
    assert names(tracer.stop()) == [SPIN] * 3


@pytest.mark.exclusive
def test_whole_gives_a_row_a_replay_that_spans_its_nodes(gpu):
    stream, address = gpu.stream(), gpu.allocate(1 << 20)
    gpu.begin_capture(stream)
    gpu.clear(address, 1 << 20, stream)
    gpu.spin(MILLISECOND, stream=stream)
    gpu.spin(MILLISECOND, stream=stream)
    graph = gpu.end_capture(stream)
    with pynvmlx.trace() as nodes, pynvmlx.trace(graphs="whole") as whole:
        gpu.spin(name="f", stream=stream)
        with pynvmlx.annotate("replays"):
            gpu.replay(graph, stream)
            gpu.replay(graph, stream)
    replays = whole.kernels[1:]
    assert names(whole) == ["f"] + [f"CUDA graph {nodes.kernels['graph'][1]}"] * 2
    assert len(whole.memsets) == 0
    for replay in replays:
        parts = [
            t[t["correlation"] == replay["correlation"]] for t in (nodes.kernels, nodes.memsets)
        ]
        assert replay["start_ns"] == min(start for part in parts for start in part["start_ns"])
        assert replay["end_ns"] == max(end for part in parts for end in part["end_ns"])
    assert set(replays["grid_x"]) == {-1}
    assert whole.summary("range")["total_ns"][0] == durations(replays).sum()


@pytest.mark.simulated
def test_replay_that_is_split_between_buffers_is_still_one_row(gpu, sim):
    sim.set({"buffer_bytes": 1000})
    stream = gpu.stream()
    graph = gpu.graph(stream, kernels=10, ns=2 * MILLISECOND)
    rows = []
    with pynvmlx.Tracer(graphs="whole") as tracer:
        for _ in range(5):
            gpu.replay(graph, stream)
        while len(rows) < 5:
            rows += list(durations(tracer.read().kernels))
    assert len(rows) == 5
    assert min(rows) >= 19.8 * MILLISECOND
    assert len(tracer.read().kernels) == 0


@pytest.mark.simulated
@pytest.mark.parametrize(
    ("gpus", "changes", "is_on"),
    [
        (1, {}, False),
        (1, {"*.nvmlDeviceGetMigMode.status": NOT_SUPPORTED}, False),
        (1, {"*.nvmlDeviceGetMigMode.0": 1}, True),
        (1, {"*.nvmlDeviceGetMigMode.status": NO_PERMISSION}, True),
        (1, {"nvmlInit.status": NO_PERMISSION}, True),
        (2, {}, True),
        (2, {"cuda.devices": uuid(0)}, True),
        (2, {"cuptiGetVersion": 26}, True),
        (2, {"cuptiGetVersion": 27}, False),
        (2, {"cuptiGetVersion": 130101}, False),
    ],
)
def test_records_of_peer_copies_are_on_only_where_they_are_needed_and_safe_for_graphs(
    gpus, changes, is_on, scripted
):
    child = children.run(
        """
        from support.simulation import Simulation
        with pynvmlx.trace():
            print(pynvmlx.cupti.ACTIVITY_KIND_MEMCPY2 in Simulation().enabled_kinds())
        """,
        **scripted({"cuptiGetVersion": 130200, "*.nvmlDeviceGetMigMode.0": 0} | changes, gpus),
    )
    assert child.stdout == f"{is_on}\n"


@pytest.mark.gpu
@pytest.mark.parametrize("other_gpu", [0, 1])
def test_copy_to_another_context_is_recorded_and_a_later_graph_with_a_copy_runs(other_gpu):
    if other_gpu >= len(pynvmlx.devices()):
        pytest.skip("needs two GPUs")
    children.run(f"""
        import ctypes
        from support.gpu import Gpu
        gpu, size = Gpu(), ctypes.c_size_t(1 << 20)
        stream, first = gpu.stream(), gpu.create("cuCtxGetCurrent")
        source, near = gpu.allocate(size.value), gpu.allocate(size.value)
        with pynvmlx.trace() as t:
            second, far = gpu.create("cuCtxCreate_v2", 0, {other_gpu}), gpu.allocate(size.value)
            gpu.make_current()
            with pynvmlx.trace():  # Its end flushes, after which CUPTI reuses what the copies had.
                gpu.call("cuMemcpyPeer", far, second, source, first, size)
                gpu.call("cuMemcpyDtoD_v2", near, source, size)
                gpu.synchronize()
            gpu.begin_capture(stream)
            gpu.call("cuMemcpyDtoDAsync_v2", near, source, size, stream)
            gpu.clear(near, size.value, stream)
            gpu.spin(stream=stream)
            gpu.replay(gpu.end_capture(stream), stream)
            gpu.synchronize()
        # A copy that goes through the host has several rows.
        copied = [t.memcpys["bytes"][t.memcpys["correlation"] == call].sum()
                  for call in sorted(set(t.memcpys["correlation"]))]
        assert copied[0] in (size.value, (1 + {other_gpu}) * size.value), copied
        assert copied[1:] == [size.value] * 2, copied
        assert (list(t.memsets["bytes"]), len(t.kernels)) == ([size.value], 1)
    """)


@pytest.mark.simulated
@pytest.mark.parametrize(("version", "is_on_host"), [(26, 0), (27, 1), (130000, 1), (130001, 0)])
def test_buffers_are_on_the_host_where_those_on_the_gpu_crash_graphs(version, is_on_host, scripted):
    child = children.run(
        """
        from pynvmlx import cupti
        with pynvmlx.trace():
            print(cupti.activityGetAttribute(cupti.ACTIVITY_ATTR_MEM_ALLOCATION_TYPE_HOST_PINNED))
        """,
        **scripted({"cuptiGetVersion": version}),
    )
    assert child.stdout == f"{is_on_host}\n"


@pytest.mark.simulated
@pytest.mark.parametrize(
    ("version", "is_early", "detach", "replays", "waits"),
    [
        (27, False, True, [300, 1], [True, False]),
        (27, False, True, [150] * 4, [False] * 4),
        (27, False, False, [1] * 4, [False, False, False, True]),
        (27, True, True, [300, 300], [False, True]),
        (130000, False, True, [300], [True]),
        (130001, False, True, [300], [False]),
    ],
)
def test_replay_waits_for_its_stream_only_where_cupti_may_reuse_a_faulty_buffer(
    version, is_early, detach, replays, waits, scripted
):
    child = children.run(
        f"""
        import time, warnings
        from support.gpu import Gpu, MILLISECOND
        def prepare():
            gpu = Gpu()
            stream = gpu.stream()
            return gpu, stream, gpu.graph(stream, kernels=1000, ns=0)
        made = None if {is_early} else prepare()
        for count in {replays}:
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                with pynvmlx.trace(detach={detach}) as t:
                    gpu, stream, graph = made = made or prepare()
                    for _ in range(count):
                        gpu.replay(graph, stream)
                    gpu.synchronize()
                    gpu.spin(500 * MILLISECOND, name="f", stream=stream)
                    gpu.replay(graph, stream)
                    with pynvmlx.annotate("launched"):
                        gpu.synchronize()
            assert (t.kernels["graph"] >= 0).sum() == 1000 * (count + 1)
            has_waited = t.ranges["start_ns"][0] >= t.kernels["end_ns"][-1001]
            assert has_waited == any("waited for its stream" in str(w.message) for w in caught)
            print(has_waited)
        """,
        **scripted({"cuptiGetVersion": version}),
    )
    assert child.stdout.split() == list(map(str, waits))


@pytest.mark.gpu
@pytest.mark.parametrize(("is_early", "single"), [(True, 0), (False, 0), (False, 1500)])
def test_replays_that_outlast_cuptis_first_buffers_run_on_a_shared_gpu(is_early, single):
    """CUPTI begins with room for the times of 300,000 kernels."""
    replays = 700_000 // (997 + single)
    script = f"""
        import warnings
        from support.gpu import Gpu, durations
        warnings.filterwarnings("ignore", "Late in this trace")
        tracer = pynvmlx.Tracer()
        if {is_early}:
            tracer.start()
        gpu = Gpu()
        stream = gpu.stream()
        graph = gpu.graph(stream, kernels=997, ns=0)
        if not {is_early}:
            tracer.start()
        for _ in range({replays}):
            for _ in range({single}):
                gpu.spin(0, stream=stream)
            with pynvmlx.annotate("replay"):
                gpu.replay(graph, stream)
        gpu.synchronize()
        t = tracer.stop()
        nodes = t.kernels[t.kernels["graph"] >= 0]
        print((nodes["range_id"] >= 0).sum(), (durations(t.kernels) > 0).sum())
    """
    warm_up = 3 if is_early else 0
    counts = f"{replays * 997} {replays * (997 + single) + warm_up}\n"
    with ThreadPoolExecutor() as pool:
        assert [child.stdout for child in pool.map(children.run, [script] * 2)] == [counts] * 2


@pytest.mark.simulated
def test_cupti_12_is_never_asked_to_trace_graphs_whole(scripted):
    children.run(
        """
        from support.simulation import Simulation
        with pynvmlx.trace(graphs="whole"):
            assert pynvmlx.cupti.ACTIVITY_KIND_GRAPH_TRACE not in Simulation().enabled_kinds()
        """,
        **scripted({"cuptiGetVersion": 26}),
    )


@pytest.mark.simulated
def test_cupti_that_cannot_go_back_to_nodes_still_reports_each_replay(scripted):
    child = children.run(
        """
        from support.gpu import Gpu, names
        with pynvmlx.trace(graphs="whole"):
            gpu = Gpu()
            stream = gpu.stream()
            graph = gpu.graph(stream)
        with pynvmlx.trace() as t, pynvmlx.trace():
            gpu.replay(graph, stream)
            gpu.replay(gpu.graph(stream), stream)
        assert names(t) == ["CUDA graph 2", "CUDA graph 4"]  # Each is instantiated from another.
        """,
        **scripted({"cuptiGetVersion": 130501}),
    )
    assert "cannot go back to nodes" in child.stderr


@pytest.mark.exclusive
def test_whole_from_before_cuda_starts_leaves_its_graphs_working():
    child = children.run(
        """
        import pytest
        from support.gpu import Gpu, MILLISECOND, durations, names
        with pynvmlx.trace(graphs="whole") as t:
            gpu = Gpu()
            stream = gpu.stream()
            graph = gpu.graph(stream, ns=10 * MILLISECOND)
            if pynvmlx.cupti.getVersion() >= 130000:
                with pytest.raises(pynvmlx.ProfilerBusyError, match="whole"):
                    pynvmlx.Tracer().start()
            with pynvmlx.annotate("replay"):
                gpu.replay(graph, stream)
        assert names(t)[3:] == [f"CUDA graph {t.kernels['graph'][3]}"]
        assert durations(t.kernels)[3] >= 29.7 * MILLISECOND
        assert t.kernels["range_id"][3] == t.ranges["id"][0]
        later = gpu.graph(stream)
        stays_whole = pynvmlx.cupti.getVersion() >= 130500
        for graphs, rows in ("whole", 2), ("nodes", 2 if stays_whole else 6):
            with pynvmlx.trace(graphs=graphs) as t:
                gpu.replay(graph, stream)
                gpu.replay(later, stream)
            assert len(t.kernels) == rows, (graphs, t.kernels)
        pynvmlx.cupti.finalize()
        gpu.replay(graph, stream)
        gpu.synchronize()
        """
    )
    assert child.stderr.count("No other profiler can run now") == (
        pynvmlx.cupti.getVersion() >= 130000
    )
