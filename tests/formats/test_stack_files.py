"""Stacks of many sources in one tree: live, in files, and in files that are damaged."""

import random

import numpy as np
import pytest
from support import made_up
from support.jobs import load, losses
from support.recordings import random_stacks, random_trace, rewritten, spelled_stacks, stack_file

from pynvmlx import FormatError, Trace
from pynvmlx._formats.pnx import chunks, frames, writer
from pynvmlx._model import frames as _frames
from pynvmlx._model import tables as _tables
from pynvmlx._model.frames import Frame
from pynvmlx._symbols.stack_tree import LiveStacks


def launched_from(t):
    paths = spelled_stacks(t)
    return [paths[stack] for stack in t.kernels["stack_id"]]


def functions(t):
    return [";".join(frame.function for frame in path) for path in launched_from(t)]


@pytest.fixture
def opening(tmp_path):
    def load_bytes(data):
        (tmp_path / "made.pnx").write_bytes(data)
        return load(tmp_path / "made.pnx")

    return load_bytes


def test_live_batches_keep_their_ids_and_own_their_tables():
    live, batches = LiveStacks(), []
    for said, parents, own_frames, ids in [
        ([{"function": "a", "is_user": 1}, {"kind": "inferred"}], [-1, 0], [0, 1], [1, -1, 0]),
        ([], [], [], [1]),
        ([{"function": "a", "is_user": 1}, {"function": "b"}], [-1, 2], [2, 3], [3, 2, 1, -1]),
    ]:
        tables = made_up.job(kernels=[made_up.kernel(stack_id=stack) for stack in ids])
        live.read(tables, said, parents, own_frames)
        batches.append((functions(Trace(tables)), tables.rows["kernels"]["stack_id"].tolist()))
        assert tables.rows["frames"][0].tolist() == Frame("a", is_user=True)
        tables.rows["frames"]["function"] = "spoilt"
    assert batches == [
        (["a;(inferred)", "", "a"], [1, -1, 0]),
        (["a;(inferred)"], [1]),
        (["a;b", "a", "a;(inferred)", ""], [2, 0, 1, -1]),
    ]


def test_frame_has_the_columns_of_its_table():
    assert Frame._fields == _tables.DTYPES["frames"].names


@pytest.mark.parametrize("seed", range(10))
def test_ranks_that_number_their_stacks_differently_share_one_tree(seed, tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "_ROWS_A_CHUNK", 1 + seed)
    monkeypatch.setattr(frames, "_BYTES_A_CHUNK", 100 * seed)
    chance, wanted = random.Random(seed), []
    for rank in range(4):
        kernels = [made_up.kernel(100 * rank + n, stack_id=n - 1) for n in range(41)]
        tables = made_up.job(processes=[made_up.process(rank)], kernels=kernels)
        tables.rows |= random_stacks(random.Random(seed + rank // 2))
        order = np.array(chance.sample(range(12), 12))
        tables.rows["frames"] = tables.rows["frames"][order]
        tables.rows["stacks"]["frame"] = np.argsort(order)[tables.rows["stacks"]["frame"]]
        Trace(tables).save(tmp_path / f"{rank}.pnx")
        wanted += launched_from(Trace(tables))
    t = load(tmp_path)
    assert launched_from(t) == wanted
    assert len(t.stacks) == len(set(wanted)) - 1
    assert launched_from(load(tmp_path, ranks=2)) == wanted[82:123]


@pytest.mark.parametrize("seed", range(20))
def test_missing_chunks_are_counted_and_never_give_another_name(
    seed, opening, tmp_path, monkeypatch
):
    monkeypatch.setattr(writer, "_ROWS_A_CHUNK", 5)
    monkeypatch.setattr(frames, "_BYTES_A_CHUNK", 300)
    chance, whole = random.Random(seed), random_trace(0)
    whole.save(tmp_path / "whole.pnx")

    def change(chunk, body):
        return None if chunk.kind in ("frames", "stacks") and chance.random() < 0.3 else body

    t = opening(rewritten((tmp_path / "whole.pnx").read_bytes(), change))
    pairs = list(zip(launched_from(t), launched_from(load(tmp_path / "whole.pnx")), strict=True))
    for found, true in pairs:
        assert len(found) <= len(true)
        assert all(a in (b, _frames.LOST) for a, b in zip(found[::-1], true[::-1], strict=False))
        assert len(found) in (0, len(true)) or found[0] == _frames.LOST
    assert t.losses["damaged"] == any(found != true for found, true in pairs)


@pytest.mark.parametrize("stack", [2, -2, 2**31 - 1])
def test_row_whose_stack_is_not_listed_has_none_and_is_counted(stack, opening):
    t = opening(stack_file([{"function": "a"}, {}], [-1, 0], [0, 1], launches=[0, stack]))
    assert (functions(t), losses(t)) == (["a", ""], {"damaged": 1})
    assert "Some stacks or frames are missing" in t._data.notes[0]


@pytest.mark.parametrize(
    ("kind", "listed", "message"),
    [
        ("stacks", {"first": 1, "parents": [1], "frames": [0]}, "parent does not come before"),
        ("stacks", {"first": 1, "parents": [2, 1], "frames": [0, 0]}, "does not come before"),
        ("stacks", {"first": 1, "parents": [-2], "frames": [0]}, "parent does not come before"),
        ("stacks", {"first": 1, "parents": [0], "frames": [-1]}, "one frame each"),
        ("stacks", {"first": 1, "parents": [0]}, "one frame each"),
        ("stacks", {"first": 1, "parents": [0.0], "frames": [0]}, "'parents' lists a value"),
        ("stacks", {"first": 0, "parents": [-1], "frames": [0]}, "stacks claim to begin at"),
        ("stacks", {"first": 2**40}, "stacks claim to begin at"),
        ("stacks", {"first": 1, "parents": [*range(9000)], "frames": [0] * 9000}, "frames deep"),
        ("frames", {"first": 0, "frames": [{"function": "b"}]}, "frames claim to begin at"),
        ("frames", {"first": 1, "frames": ["f"]}, "'frames' lists a value"),
        ("frames", {"first": 1, "frames": [{"line": 2**31}]}, "'line' has a value"),
        ("frames", {"first": 1, "frames": [{"file": ["a"]}]}, "'file' has a value"),
        ("frames", {"first": 1, "frames": [{"is_user": 2}]}, "'is_user' has a value"),
    ],
)
def test_stacks_that_break_the_rules_are_refused(kind, listed, message, opening):
    with pytest.raises(FormatError, match=message):
        opening(stack_file([{"function": "a"}], [-1], [0]) + chunks.pack_object(kind, 1, listed))


def test_keys_of_a_later_release_in_a_frame_are_passed_over(opening):
    t = opening(stack_file([{"function": "a", "columns": [3, 9]}], [-1], [0]))
    assert (launched_from(t), losses(t)) == ([(Frame("a"),)], {})
