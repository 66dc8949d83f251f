"""Time by function, line and file, and the calling-context tree that it comes from."""

import collections
import dataclasses
import random
import tracemalloc

import numpy as np
import pytest
from support import made_up
from support.made_up import EPOCH, kernel, sample, stacked_job

import pynvmlx
from pynvmlx import Trace
from pynvmlx._analysis.calltree import plugins
from pynvmlx._analysis.calltree.plugin import Plugin
from pynvmlx._analysis.calltree.tree import call_tree
from pynvmlx._analysis.summary.job import summarize
from pynvmlx._model.batches import ALL_TIME, OF_A_PROCESS, InMemory
from pynvmlx._model.frames import Frame
from pynvmlx._model.tables import WORK, Tables

CALL, WAIT = "/lib/nn.py:call:31", "/lib/threading.py:wait:5"


def by_name(tables, by, columns, **options):
    rows = Trace(tables).summary(by, **options)
    return {row["name"]: row[columns.split()].tolist() for row in rows}


def tree_rows(tables):
    return summarize(InMemory(tables), "tree").tables["tree"]


def paths(tables, **options):
    """The GPU time of each node that has some of its own."""
    tree, found = call_tree(InMemory(tables), **options), []
    for parent, frame in tree.nodes[["parent", "frame"]].tolist():
        above = f"{found[parent]} > " if parent >= 0 else ""
        found.append(above + tree.frames["function"][frame])
    return {path: own for path, own in zip(found, tree.nodes["gpu_ns"], strict=True) if own}


def training():
    return stacked_job(
        kernels=[
            kernel(0, 100, stack=f"main:11 > step:21 > {CALL}"),
            kernel(0, 20, stack=f"main:11 > step:22 > {CALL} > (inferred)"),
            kernel(0, 3, stack=""),
        ],
        memcpys=[made_up.span(0, 7, device=0, stack="main:12 > /home/data.py:load:41")],
        memsets=[made_up.span(0, 1, device=0, stack=CALL)],
        stack_samples=[
            sample(0, 600, "main:12 > /home/data.py:load:41"),
            sample(600, 300, f"main:13 > {WAIT}"),
            sample(900, 10, ""),
        ],
    )


def test_functions_have_their_own_and_their_callees_time():
    rows = Trace(training()).summary("function")
    assert rows[list(rows.dtype.names[:7])].tolist() == [
        ("main", 3, 127, 0, 900, 300, 20),
        ("step", 2, 120, 120, 0, 0, 20),
        ("load", 1, 7, 7, 600, 600, 0),
        ("(no stack)", 1, 3, 3, 10, 10, 0),
        ("(no user frame)", 1, 1, 1, 0, 0, 0),
    ]
    assert rows.dtype.names[:5] == ("name", "count", "total_ns", "self_ns", "wall_ns")
    assert rows[["file", "line"]][2:4].tolist() == [("/home/data.py", 40), (None, -1)]


def test_lines_and_files():
    lines = by_name(training(), "line", "total_ns self_ns wall_ns function source")
    assert lines["/home/app.py:21"] == (100, 100, 0, "step", "do(21)")
    assert lines["/home/app.py:13"] == (0, 0, 300, "main", "do(13)")
    files = by_name(training(), "file", "total_ns self_ns self_wall_ns")
    assert (files["/home/app.py"], files["/home/data.py"]) == ((127, 120, 300), (7, 7, 600))


def test_library_frames_are_shown_on_request():
    rows = by_name(training(), "function", "total_ns self_ns", libraries=True)
    assert (rows["call"], rows["step"]) == ((121, 121), (120, 0))
    assert "(no user frame)" not in rows


def test_functions_of_one_name_stay_apart():
    stacks = "f:11", "f:12", "f:21", "/home/other.py:f:11"
    rows = Trace(stacked_job(kernels=[kernel(stack=each) for each in stacks])).summary("function")
    assert rows["count"].tolist() == [2, 1, 1]


def test_marks_stay_in_a_folded_tree():
    stacks = [
        f"{CALL} > (inferred) > {CALL} > hook:11",
        f"{CALL} > (inferred) > {CALL}",
        f"main:1 > {CALL} > (frames left out) > {CALL}",
    ]
    assert set(paths(stacked_job(kernels=[kernel(stack=each) for each in stacks]))) == {
        "(inferred) > hook",
        "(no user frame) > (inferred)",
        "main > (frames left out)",
    }


def test_job_whose_work_has_no_user_frame_shows_libraries():
    tables = stacked_job(kernels=[kernel(stack=CALL)], stack_samples=[sample(0, 5, "config:1")])
    assert paths(tables) == {"call": 10}
    assert summarize(InMemory(tables)).tables["functions"]["name"].tolist() == ["call", "config"]


@pytest.mark.parametrize("libraries", [False, True])
def test_library_threads_that_launch_nothing_share_one_row(libraries):
    samples = [sample(0, 1000, WAIT, thread=thread) for thread in range(20)]
    samples += [sample(0, 30, WAIT), sample(0, 50, f"mine:1 > {WAIT}", thread=21)]
    kernels = [kernel(stack=CALL, thread=0), kernel(stack="mine:2", thread=21)]
    tables = stacked_job(kernels=kernels, stack_samples=samples)
    rows = by_name(tables, "function", "wall_ns", libraries=libraries)
    assert (rows["(library threads)"], rows["mine"]) == ((19_000,), (50,))
    assert rows["wait" if libraries else "(no user frame)"] == (1080 if libraries else 1030,)


def test_samples_are_cut_to_the_time_that_was_chosen(tmp_path):
    tables = stacked_job(stack_samples=[sample(0, 400, "a:1"), sample(400, 600, "b:11")])
    Trace(tables).save(tmp_path / "run.pnx")
    rows = pynvmlx.load(tmp_path / "run.pnx", start=300e-9, end=650e-9).summary("function")
    assert rows[["name", "wall_ns"]].tolist() == [("b", 250), ("a", 100)]


def test_wall_time_without_samples_is_missing():
    tables = stacked_job(kernels=[kernel(stack="a:1 > b:11")])
    for rows in Trace(tables).summary("line"), tree_rows(tables):
        walls = [name for name in rows.dtype.names if "wall" in name]
        assert {value for name in walls for value in rows[name].tolist()} == {-1}


def test_trace_without_stacks_says_how_to_get_them():
    with pytest.warns(UserWarning, match="stacks=True"):
        rows = by_name(made_up.job(kernels=[kernel()]), "file", "total_ns")
    assert rows == {"(no stack)": (10,)}
    assert Trace(Tables()).summary("file").dtype == Trace(training()).summary("line").dtype


def test_native_frames_merge_by_line_and_go_by_their_module_without_one():
    stacks = "a:1", "a:2", "b:11", "c:21"
    tables = stacked_job(kernels=[kernel(stack=each) for each in stacks])
    frames = tables.rows["frames"]
    frames["kind"], frames["module"], frames["address"] = "native", "/opt/libsolve.so", range(4)
    frames["line"], frames["first_line"] = [1, 1, -1, -1], -1
    frames["file"][2:] = ""
    assert by_name(tables, "line", "count") == {"/home/app.py:1": (2,), "b": (1,), "c": (1,)}
    assert by_name(tables, "file", "count") == {"/home/app.py": (2,), "libsolve.so": (2,)}
    assert len(tree_rows(tables)) == 3


def test_spread_counts_a_missing_node_as_zero_and_sums_a_ranks_processes():
    ranks = [0, 1, 0, 2, -1, 3]
    processes = [made_up.process(number, rank=rank) for number, rank in enumerate(ranks)]
    processes[-1]["end_ns"] = EPOCH  # It was not traced.
    lengths = {0: 10, 1: 60, 2: 20, 3: 0, 4: 500}
    kernels = [kernel(0, 5, process=number, stack="main:1") for number in (0, 1, 3)]
    kernels += [kernel(0, n, process=p, stack="main:1 > f:11") for p, n in lengths.items() if n]
    samples = [sample(0, 40, "main:1"), sample(0, 80, "main:1 > f:11", process=1)]
    rows = tree_rows(stacked_job(processes=processes, kernels=kernels, stack_samples=samples))
    assert rows[["name", "total_ns", "min_ns", "mean_ns", "max_ns"]].tolist() == [
        ("main", 605, 5, 35, 65),
        ("f", 590, 0, 30, 60),
    ]
    assert rows[["min_wall_ns", "max_wall_ns"]].tolist() == [(40, 80), (0, 80)]


def test_without_ranks_processes_are_compared():
    processes = [made_up.process(number, rank=-1) for number in range(2)]
    kernels = [kernel(0, 10 + 20 * number, process=number, stack="f:1") for number in range(2)]
    (row,) = tree_rows(stacked_job(processes=processes, kernels=kernels))
    assert row[["min_ns", "mean_ns", "max_ns"]].tolist() == (10, 20, 30)


def random_job(seed):
    chance = random.Random(seed)
    frames = ["f:11", "f:12", "g:21", "/home/b.py:h:1", CALL, WAIT, "(inferred)"]
    frames += ["(frames left out)", "/lib/jax/_src/compiler.py:compile:1"]
    rows = made_up.random_rows(seed)
    rows["stack_samples"] = [
        made_up.span(0, 0, process=row["process"], thread=chance.randrange(100, 103))
        | {"start_ns": row["start_ns"], "end_ns": row["end_ns"]}
        for row in rows["kernels"]
    ]
    for name in *WORK, "stack_samples":
        for row in rows[name]:
            row["stack"] = " > ".join(chance.choices(frames, k=chance.randrange(7)))
    return rows


@pytest.mark.parametrize("libraries", [False, True])
@pytest.mark.parametrize("seed", range(12))
def test_sums_agree_with_counting_launch_by_launch(seed, libraries):
    rows = random_job(seed)
    trace = Trace(stacked_job(**rows))
    work = [row for name in WORK for row in rows[name]]
    keys = {"function": "{function}", "line": "{file}:{line}", "file": "{file}"}
    for by, key in keys.items():
        expected = collections.Counter()
        for row in work:
            frames = map(made_up.frame, filter(None, row["stack"].split(" > ")))
            shown = [f for f in frames if f["is_user"] or (libraries and f["file"])]
            for name in {key.format(**frame) for frame in shown}:
                expected[name] += row["end_ns"] - row["start_ns"]
        summary = trace.summary(by, libraries=libraries)
        found = {name: ns for name, ns in summary[["name", "total_ns"]].tolist() if name[0] != "("}
        assert collections.Counter(found) == expected
        assert summary["self_ns"].sum() == sum(row["end_ns"] - row["start_ns"] for row in work)
        samples = trace.stack_samples
        assert summary["self_wall_ns"].sum() == (samples["end_ns"] - samples["start_ns"]).sum()


class InStretches(InMemory):
    def cuts(self, processes):
        return [EPOCH + host * 5 * made_up.HOUR + at for host in range(3) for at in (400, 1200)]

    def of_process(self, process, window=ALL_TIME):
        batch = super().of_process(process)
        untimed = [
            "allocations",
            "collectives",
            "unfinished",
            "pc_samples",
            "memory_totals",
            "memory_by_stack",
        ]
        timed = {name: batch.rows[name] for name in OF_A_PROCESS if name not in untimed}
        own = {
            name: rows[(window[0] <= rows["start_ns"]) & (rows["start_ns"] < window[1])]
            for name, rows in timed.items()
        }
        return dataclasses.replace(batch, rows=batch.rows | own)


@pytest.mark.parametrize("seed", range(4))
def test_tree_is_the_same_however_the_job_is_cut(seed):
    tables = stacked_job(**random_job(seed))
    found = []
    for batches in InMemory(tables), InStretches(tables):
        rows = summarize(batches, "tree").tables["tree"]
        below = np.zeros(len(rows) + 1, np.int64)
        np.add.at(below, rows["parent"], rows["total_ns"])
        assert (rows["total_ns"] == rows["self_ns"] + below[:-1]).all()
        found.append(rows.tolist())
    assert found[0] == found[1]


def test_tree_of_many_ranks_holds_one_rank_at_a_time():
    kernels = [kernel(stack=f"main:1 > f{n}:11") for n in range(1000)]
    tables = stacked_job(processes=[made_up.process(n) for n in range(200)], kernels=kernels)

    class Alike(InMemory):
        def of_process(self, process, window=ALL_TIME):
            batch = super().of_process(0)
            batch.rows["kernels"] = batch.rows["kernels"].copy()
            return batch

    tracemalloc.start()
    try:
        tree = call_tree(Alike(tables))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (tree.ranks, tree.spread["min_ns"][0]) == (200, 10_000)
    assert peak < 200 * len(tree.nodes) * 8  # Not even one figure for each rank and node.


def test_stack_deeper_than_pythons_recursion_limit():
    tables = stacked_job(kernels=[kernel(stack=" > ".join(["f:11", "g:21"] * 1000))])
    assert by_name(tables, "function", "total_ns self_ns") == {"f": (10, 0), "g": (10, 10)}


def test_listed_plugin_grafts_an_origin_below_the_launching_line(monkeypatch):
    class Captured(Plugin):
        @staticmethod
        def applies_to(metadata):
            return True

        def origins(self, batch, has_user_frame):
            return np.array([1, 0]), [(), (Frame("(captured)", kind="scope"), Frame("layer"))]

    monkeypatch.setattr(plugins, "PLUGINS", (*plugins.PLUGINS, Captured))
    tables = stacked_job(kernels=[kernel(0, 30, stack="main:11"), kernel(40, 5, stack="main:11")])
    assert paths(tables) == {"main > (captured) > layer": 30, "main": 5}
