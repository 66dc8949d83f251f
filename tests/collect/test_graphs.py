import numpy as np
import pytest
from support import children
from support.gpu import MILLISECOND, SPIN, durations, names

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
