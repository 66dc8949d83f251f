"""Every export carries origins and modules, and the ranges that a graph's replay repeats."""

import gzip

import numpy as np
import pytest
from support import exports, made_up, other_tools, perfetto_judge
from support.made_up import EPOCH
from support.recordings import spelled_stacks

from pynvmlx import Trace
from pynvmlx._model.frames import Frame
from pynvmlx._model.tables import DTYPES

READ_BACK = pytest.mark.parametrize("suffix", [".pnx", ".sqlite", ".json"])

REPLAY = Frame("step", "train.py", 7, 5, is_user=True)
FORWARD = Frame("forward", "net.py", 3, 2, is_user=True)
CAPTURED, BACKWARD = Frame("(captured)", kind="captured"), Frame("(backward)", kind="backward")
NET, MLP = Frame("Net", kind="module", module="Net"), Frame("Net.mlp", kind="module", module="Mlp")
STACKS = [
    (REPLAY, CAPTURED, NET, FORWARD, MLP),
    (REPLAY, CAPTURED, BACKWARD, NET, FORWARD, MLP),
    (REPLAY, CAPTURED, BACKWARD, Frame("AccumulateGrad", kind="node")),
    (REPLAY, Frame("(traced)", kind="traced"), FORWARD, Frame("net.py:4, net.py:5", kind="fused")),
]


@pytest.fixture
def replays():
    """Three replays, each with a kernel for each stack, in nested ranges of no length."""
    frames, stacks, ids = {}, {}, []
    for stack in STACKS:
        parent = -1
        for frame in stack:
            key = parent, frames.setdefault(frame, len(frames))
            parent = stacks.setdefault(key, len(stacks))
        ids.append(parent)
    kernels, ranges = [], []
    for replay in range(3):
        at, first = 10_000 * replay + 100, 3 * replay
        ranges += [
            made_up.span(at - 10, 50, id=first, parent=-1, name_id=1, thread=100),
            made_up.span(at, 0, id=first + 1, parent=first, name_id=2, thread=100),
            made_up.span(at, 0, id=first + 2, parent=first + 1, name_id=3, thread=100),
        ]
        launch = {"launch_ns": EPOCH + at, "correlation": replay, "graph": 1, "thread": 100}
        kernels += [
            made_up.kernel(
                at + 1000 * n, 100 * n, stack_id=key, range_id=first + 1 + n % 2, **launch
            )
            for n, key in enumerate(ids, 1)
        ]
    rows = {"kernels": kernels, "ranges": ranges}
    processes = [made_up.process(end_ns=EPOCH + 30_000)]
    tables = made_up.job(["k", "step", "layer", "aten::mm"], processes=processes, **rows)
    tables.rows["frames"] = np.array(list(frames), DTYPES["frames"])
    tables.rows["stacks"] = np.array(list(stacks), DTYPES["stacks"])
    return Trace(tables)


@READ_BACK
@pytest.mark.parametrize(("choice", "count"), [((), 3), (("--start", "1.05e-5"), 2)])
def test_frames_and_ranges_read_back(choice, count, suffix, replays, tmp_path):
    replays.save(source := tmp_path / "source.pnx")
    tables = (), ("--tree",), ("--by", "range"), ("--by", "module")
    exports.assert_same_reports(
        [source], target := tmp_path / f"run{suffix}", *choice, tables=tables
    )
    back = exports.load(target)
    assert [tuple(spelled_stacks(back)[key]) for key in back.kernels["stack_id"]] == STACKS * count
    totals = dict(back.summary("range")[["name", "total_ns"]].tolist())
    assert totals == {"step": 1000 * count, "layer": 1000 * count, "aten::mm": 400 * count}


@READ_BACK
def test_torch_profiler_s_modules_read_back(suffix, tmp_path):
    source = other_tools.training_step(tmp_path / "source.json")
    exports.assert_same_reports(
        [source], tmp_path / f"run{suffix}", tables=[("--tree",), ("--by", "module")]
    )


def test_folded_stacks_and_pprof(replays, tmp_path):
    replays.export(folded := tmp_path / "run.folded")
    lines = folded.read_text().splitlines()
    assert lines == [
        "step (train.py:7);(captured);Net;forward (net.py:3);mlp 300",
        "step (train.py:7);(captured);(backward);Net;forward (net.py:3);mlp 600",
        "step (train.py:7);(captured);(backward);AccumulateGrad 900",
        "step (train.py:7);forward (net.py:3);net.py:4, net.py:5 1200",
    ]
    replays.export(pprof := tmp_path / "run.pprof")
    strings = gzip.decompress(pprof.read_bytes())
    names = b"(captured)", b"(backward)", b"mlp", b"AccumulateGrad", b"net.py:4, net.py:5"
    assert [name for name in names if name not in strings] == []


def test_perfetto(replays, tmp_path):
    replays.export(path := tmp_path / "run.pftrace")
    slices = list(perfetto_judge.read(path.read_bytes()).slices.values())
    ranges = {each.arguments["id"]: each for each in slices if each.category == "range"}
    kernels = [each.arguments for each in slices if each.category == "kernel"]
    assert kernels[2]["stack"] == "AccumulateGrad\n(backward)\n(captured)\nstep (train.py:7)"
    assert kernels[0]["stack"].startswith("Net.mlp")
    owners = [ranges[kernel["range_id"]] for kernel in kernels]
    assert [(each.name, each.duration_ns) for each in owners] == [("aten::mm", 0), ("layer", 0)] * 6


def test_parquet(replays, tmp_path):
    parquet = pytest.importorskip("pyarrow.parquet")
    replays.export(path := tmp_path / "run.parquet")
    rows = parquet.read_table(path / "frames").to_pylist()
    assert {(row["function"], row["kind"], row["module"]) for row in rows} == {
        (frame.function, frame.kind, frame.module) for stack in STACKS for frame in stack
    }
