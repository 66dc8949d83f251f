"""A graph's nodes have the stacks and the ranges of their capture."""

import ctypes
import itertools
import random
import warnings

import numpy as np
import pytest
from support import jobs
from support.gpu import MILLISECOND, names, owners
from support.stacks import by_name, functions

import pynvmlx


def heavy(gpu, stream):
    with pynvmlx.annotate("heavy"), pynvmlx.annotate("inner"):
        for _ in range(3):
            gpu.spin(stream=stream)


def light(gpu, stream):
    gpu.spin(stream=stream)


def capture(gpu, stream, *parts):
    graph = ctypes.c_void_p()
    gpu.begin_capture(stream)
    for part in parts:
        part(gpu, stream)
    gpu.call("cuStreamEndCapture", stream, ctypes.byref(graph))
    return graph


def instantiate(gpu, graph):
    return gpu.create("cuGraphInstantiateWithFlags", graph, ctypes.c_ulonglong(0))


def warm_up(gpu, stream, *parts):
    with pynvmlx.annotate("warm-up"):
        return capture(gpu, stream, *parts)


def captured_functions(trace, rows):
    stacks = [functions(trace, stack_id) for stack_id in rows["stack_id"]]
    return [
        stack[stack.index("(captured)") + 1 :][:2] if "(captured)" in stack else []
        for stack in stacks
    ]


@pytest.mark.parametrize("is_cloned", [False, True])
def test_nodes_get_the_lines_and_ranges_inside_their_capture(gpu, is_cloned):
    stream, address = gpu.stream(), gpu.allocate(64)

    def clear(gpu, stream):
        gpu.clear(address, 64, stream)

    with pynvmlx.trace(stacks=True) as t, pynvmlx.trace() as plain:
        graph = warm_up(gpu, stream, heavy, light, clear)
        executable = instantiate(gpu, gpu.create("cuGraphClone", graph) if is_cloned else graph)
        with pynvmlx.annotate("replays"):
            for _ in range(2):
                gpu.replay(executable, stream)
    assert (
        captured_functions(t, t.kernels)
        == ([["capture", "heavy"]] * 3 + [["capture", "light"]]) * 2
    )
    assert captured_functions(t, t.memsets) == [["capture", "clear"]] * 2
    rows = by_name(t)
    assert [rows[name]["count"] for name in ("replay", "heavy", "light")] == [10, 6, 2]
    assert "warm_up" not in rows or rows["warm_up"]["count"] == 0

    assert owners(t) == (["inner"] * 3 + ["replays"]) * 2
    ranges = {row["name"]: row[["count", "launches"]].tolist() for row in t.summary("range")}
    assert ranges == {"replays": (1, 10), "heavy": (3, 6), "inner": (3, 6), "warm-up": (1, 0)}
    assert (owners(plain), len(plain.ranges)) == (["replays"] * 8, 4)


@pytest.mark.parametrize("seed", range(8))
def test_nodes_of_child_graphs_keep_their_own_ranges_whatever_their_dependencies(gpu, seed):
    stream, choose, grids = gpu.stream(), random.Random(seed), itertools.count(1)

    def launch(gpu, stream):
        with pynvmlx.annotate(str(grid := next(grids))):
            gpu.spin(grid=(grid, 1, 1), stream=stream)

    def build(depth):
        graph = capture(gpu, stream, *[launch] * choose.randrange(depth == 0, 3))
        nodes = [
            gpu.create(
                "cuGraphAddChildGraphNode", graph, None, ctypes.c_size_t(0), build(depth - 1)
            )
            for _ in range(choose.randint(2, 4) if depth else 0)
        ]
        choose.shuffle(nodes)
        for pair in itertools.combinations(map(ctypes.byref, nodes), 2):
            if choose.random() < 0.5:
                gpu.call("cuGraphAddDependencies_v2", graph, *pair, None, ctypes.c_size_t(1))
        return graph

    with pynvmlx.trace(stacks=True) as t:
        gpu.replay(instantiate(gpu, build(1 + seed % 2)), stream)
    assert sorted(t.kernels["grid_x"]) == list(range(1, next(grids)))
    assert owners(t) == list(map(str, t.kernels["grid_x"]))


def test_update_changes_the_lines_of_later_replays_only(gpu):
    def other(gpu, stream):
        gpu.spin(stream=stream)

    stream, result = gpu.stream(), (ctypes.c_void_p * 3)()
    with pynvmlx.trace(stacks=True) as t:
        executable = instantiate(gpu, capture(gpu, stream, light))
        gpu.spin(50 * MILLISECOND, name="f", stream=stream)  # The records come after the update.
        gpu.replay(executable, stream)
        gpu.call("cuGraphExecUpdate_v2", executable, capture(gpu, stream, other), result)
        gpu.replay(executable, stream)
    assert captured_functions(t, t.kernels) == [[], ["capture", "light"], ["capture", "other"]]


@pytest.mark.parametrize("is_instantiated_earlier", [False, True])
def test_graph_captured_before_tracing_stays_with_its_replay_and_says_so(
    gpu, is_instantiated_earlier
):
    stream = gpu.stream()
    graph = capture(gpu, stream, heavy)
    executable = is_instantiated_earlier and instantiate(gpu, graph)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with pynvmlx.trace(stacks=True) as t:
            gpu.replay(executable or instantiate(gpu, graph), stream)
    assert ["captured before tracing" in str(each.message) for each in caught] == [True]
    assert captured_functions(t, t.kernels) == [[]] * 3
    assert by_name(t)["replay"]["count"] == 3


def test_graph_captured_in_an_earlier_trace_has_no_stack_of_that_trace(gpu):
    stream = gpu.stream()
    with pynvmlx.trace(stacks=True) as first:
        executable = instantiate(gpu, capture(gpu, stream, light))
        with pynvmlx.trace(stacks=True) as inner:
            gpu.replay(executable, stream)
    assert (
        captured_functions(inner, inner.kernels) == captured_functions(first, first.kernels) != [[]]
    )
    with (
        pytest.warns(pynvmlx.LossWarning, match="captured before"),
        pynvmlx.trace(stacks=True) as t,
    ):
        gpu.replay(executable, stream)
    assert captured_functions(t, t.kernels) == [[]]


def test_graph_captured_under_a_trace_without_stacks_says_so_too(gpu):
    stream = gpu.stream()
    with pynvmlx.trace():
        executable = instantiate(gpu, capture(gpu, stream, light))
        with (
            pytest.warns(pynvmlx.LossWarning, match="captured before"),
            pynvmlx.trace(stacks=True) as t,
        ):
            gpu.replay(executable, stream)
    assert captured_functions(t, t.kernels) == [[]]


def test_recording_keeps_the_ranges_of_replays_that_finish_much_later(tmp_path):
    code = """
        gpu = Gpu()
        stream = gpu.stream()
        gpu.begin_capture(stream)
        with pynvmlx.annotate("captured"):
            gpu.spin(5 * MILLISECOND, stream=stream)
        graph = gpu.end_capture(stream)
        for _ in range(200):
            gpu.replay(graph, stream)
        gpu.synchronize()
        """
    jobs.run(jobs.record(code, "-q"), tmp_path)
    t = jobs.load(tmp_path / "run")
    assert t.summary("range")[["name", "count", "launches"]].tolist() == [("captured", 201, 200)]
    assert (names(t, "ranges"), t._data.notes) == (["captured"] * 201, [])


@pytest.mark.simulated
def test_million_nodes_are_forgotten_before_a_graph_that_is_in_use(gpu):
    stream = gpu.stream()
    with pynvmlx.Tracer(stacks=True) as tracer:
        used, unused = (instantiate(gpu, capture(gpu, stream, light)) for _ in range(2))
        large = capture(gpu, stream, *[light] * 1000)
        for _ in range(10):
            for _ in range(100):
                gpu.create("cuGraphClone", large)
            gpu.replay(used, stream)
            gpu.synchronize()
            t = tracer.read()
            assert np.isin("captured", t.frames["kind"])
        gpu.replay(used, stream)
        gpu.replay(unused, stream)
    with pytest.warns(pynvmlx.LossWarning, match="captured before"):
        t = tracer.read()
    assert captured_functions(t, t.kernels) == [["capture", "light"], []]
