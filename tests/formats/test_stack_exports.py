"""Stacks as pprof, as folded stacks and in Perfetto, judged by those who read them."""

import collections
import itertools
import random

import numpy as np
import pytest
from support import children, made_up, perfetto_judge
from support.made_up import EPOCH
from support.pprof import pprof, top
from support.recordings import random_stacks, spelled_stacks

from pynvmlx import Error, Trace
from pynvmlx._model import tables as _tables
from pynvmlx._model.frames import Frame

pytestmark = pytest.mark.simulated

MAIN = 100  # The main thread of `made_up.process`.


def trace(frames, stacks, **rows):
    tables = made_up.job(**rows)
    tables.rows["frames"] = np.array(frames, _tables.DTYPES["frames"])
    tables.rows["stacks"] = np.array(stacks, _tables.DTYPES["stacks"])
    return Trace(tables)


def sample(start, length, stack, thread=MAIN):
    return made_up.span(start, length, stack_id=stack, thread=thread)


@pytest.fixture
def training():
    frames = [
        Frame("<module>", "train.py", 20, 1, is_user=True),
        Frame("step", "train.py", 7, 5, is_user=True),
        Frame("step", "train.py", 8, 5, is_user=True),
        Frame("matmul<a;b>\n", "/lib/ops.py", 99, 90),
        Frame("stage 2", kind="native"),
    ]
    launches = [(3, 10**12 + 1), (3, 20), (1, 300), (4, 9), (-1, 4)]
    return trace(
        frames,
        [(-1, 0), (0, 1), (0, 2), (1, 3), (0, 4)],
        kernels=[made_up.kernel(0, length, stack_id=stack) for stack, length in launches],
        memcpys=[made_up.span(0, 50, stack_id=1)],
        stack_samples=[sample(0, 100, 1), sample(100, 600, 2), sample(700, 30, -1)],
    )


def test_folded_stacks(training, tmp_path):
    training.save(tmp_path / "run.pnx")
    training.export(tmp_path / "gpu.folded")
    children.command("export", "run.pnx", "-o", "run.wall.folded", cwd=tmp_path)
    assert sorted((tmp_path / "gpu.folded").read_text().splitlines()) == [
        "(no stack) 4",
        "<module> (train.py:20);stage_2 9",
        "<module> (train.py:20);step (train.py:7) 350",
        r"<module> (train.py:20);step (train.py:7);matmul<a\x3bb>\n (/lib/ops.py:99) 1000000000021",
    ]
    assert sorted((tmp_path / "run.wall.folded").read_text().splitlines()) == [
        "(no stack) 30",
        "<module> (train.py:20);step (train.py:7) 100",
        "<module> (train.py:20);step (train.py:8) 600",
    ]


def test_wall_time_that_was_not_sampled_is_not_exported_as_none(tmp_path):
    with pytest.raises(Error, match="no wall time"):
        Trace(made_up.job(kernels=[made_up.kernel()])).export(tmp_path / "a.wall.folded")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["run.pprof", "run.pb.gz"])
def test_pprof_reads_functions_lines_and_exact_totals(name, training, tmp_path):
    training.export(path := tmp_path / name)
    assert top(path, "-unit=ns") == {
        "<module>": (0, 10**12 + 380),
        "step": (350, 10**12 + 371),
        "matmul<a;b>": (10**12 + 21, 10**12 + 21),
        "stage 2": (9, 9),
        "(no stack)": (4, 4),
    }
    assert top(path, "-sample_index=launches")["step"] == (2, 4)
    assert top(path, "-sample_index=wall", "-unit=ns", "-lines") == {
        "<module> train.py:20": (0, 700),
        "step train.py:7": (100, 100),
        "step train.py:8": (600, 600),
        "(no stack)": (30, 30),
    }


def test_pprof_of_a_trace_without_stacks_or_work(tmp_path):
    for kernels, wanted in ([made_up.kernel(0, 7)], {"(no stack)": (7, 7)}), ([], {}):
        Trace(made_up.job(kernels=kernels)).export(path := tmp_path / "a.pprof")
        assert "wall" not in pprof(path, "-raw")
        assert not kernels or top(path, "-unit=ns") == wanted


def random_run(seed):
    chance = random.Random(seed)
    rows = made_up.random_rows(seed)
    for row in itertools.chain(*(rows[name] for name in _tables.WORK)):
        row["stack_id"] = chance.randrange(-1, 40)
    rows["stack_samples"] = [
        sample(start, 10, chance.randrange(-1, 40), thread)
        for start in range(0, 1000, 10)
        for thread in (MAIN, 7)
        if chance.random() < 0.9
    ]
    tables = made_up.job(**rows)
    tables.rows |= random_stacks(chance)
    return Trace(tables)


@pytest.mark.parametrize("seed", range(5))
def test_folded_stacks_with_awkward_names_add_up(seed, tmp_path):
    t = random_run(seed)
    t.export(tmp_path / "a.folded")
    found, wanted, paths = collections.Counter(), collections.Counter(), spelled_stacks(t)
    for line in (tmp_path / "a.folded").read_text(encoding="utf-8").splitlines():
        found[line.count(";") + 1] += int(line.rpartition(" ")[2])
    for rows in t.kernels, t.memcpys, t.memsets:
        for start, end, stack in rows[["start_ns", "end_ns", "stack_id"]].tolist():
            wanted[len(paths[stack]) or 1] += end - start
    assert +found == +wanted


def in_perfetto(t, tmp_path):
    t.export(tmp_path / "a.pftrace")
    return perfetto_judge.read((tmp_path / "a.pftrace").read_bytes())


def test_perfetto_shows_the_stack_of_work_and_a_flame_chart(training, tmp_path):
    slices = in_perfetto(training, tmp_path).slices.values()
    stacks = {s.duration_ns: s.arguments.get("stack") for s in slices if s.category != "stack"}
    assert stacks[50] == stacks[300] == "step (train.py:7)\n<module> (train.py:20)"
    assert (stacks[20], stacks[4]) == ("matmul<a;b>\\n (/lib/ops.py:99)\n" + stacks[50], None)
    flames = [(s.track[-1], *s[2:]) for s in slices if s.category == "stack"]
    assert flames == [
        ("Thread 100, sampled stack", "<module>", EPOCH, 700, {"defined_at": "train.py:1"}),
        ("Thread 100, sampled stack", "step", EPOCH, 700, {"defined_at": "train.py:5"}),
    ]


@pytest.mark.parametrize("seed", range(2))
def test_flame_chart_shows_each_sample_at_its_time_and_nothing_else(seed, tmp_path):
    t = random_run(seed)
    t.frames["function"] = [f"f{row // 2}" for row in range(len(t.frames))]
    found, paths = in_perfetto(t, tmp_path), spelled_stacks(t)

    def path(key):
        return () if key is None else (*path(found.parents[key]), found.slices[key].name)

    shown = {}
    for key, batch in found.slices.items():
        if batch.category == "stack":
            for time in range(batch.start_ns, batch.start_ns + batch.duration_ns, 10):
                place = batch.track[-1], time
                shown[place] = max(shown.get(place, ()), path(key), key=len)
    assert shown == {
        (f"Thread {thread}, sampled stack", start): tuple(f.function for f in paths[stack])
        for thread, start, stack in t.stack_samples[["thread", "start_ns", "stack_id"]].tolist()
        if stack >= 0
    }


def test_deep_stack_is_written_once_and_drawn_whole(tmp_path):
    frames = [Frame(random.Random(n).randbytes(20).hex()) for n in range(600)]
    kernels = [made_up.kernel(n, 1, stack_id=599) for n in range(900)]
    samples = [sample(0, 10, 599), sample(10, 10, 299)]
    t = trace(frames, [(n - 1, n) for n in range(600)], kernels=kernels, stack_samples=samples)
    slices = in_perfetto(t, tmp_path).slices.values()
    flames = {s.name: s.duration_ns for s in slices if s.category == "stack"}
    assert flames == {frame.function: 20 if n < 300 else 10 for n, frame in enumerate(frames)}
    assert (tmp_path / "a.pftrace").stat().st_size < 100_000
