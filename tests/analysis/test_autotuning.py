"""Launches of autotuning are one row of the kernels, in every form of output."""

import json

import pytest
from support import children, made_up
from support.loops import CutAt
from support.made_up import EPOCH, kernel

import pynvmlx
from pynvmlx._analysis.summary import durations
from pynvmlx._analysis.summary.job import summarize
from pynvmlx._cli import main

MS = 10**6
TUNING = "main:1 > /lib/triton/runtime/autotuner.py:_bench:5"


def job(steps=3, *, has_stacks=True):
    """`a` and `b` are tuned, and then `a` and `c` are the program."""
    calls = [(name_id, 100 * MS + n, TUNING) for n in range(4) for name_id in (0, 1)]
    calls += [(name_id, MS + n, "main:1") for n in range(steps) for name_id in (0, 2)]
    kernels = [
        kernel(at, ns, name_id=name_id, **{"stack": stack} if has_stacks else {})
        for at, (name_id, ns, stack) in enumerate(calls)
    ]
    return made_up.stacked_job(kernels=kernels)


def test_kernels_keep_only_the_programs_calls_even_with_a_second_pass(monkeypatch):
    monkeypatch.setattr(durations, "_MAX_BINS", 1)
    rows = summarize(CutAt(job(), [EPOCH + 3, EPOCH + 9, EPOCH + 11]), "kernel").tables["kernels"]
    assert rows[["name", "count", "total_ns", "median_ns"]].tolist() == [
        ("(compiling)", 8, 800 * MS + 12, 100 * MS + 1),
        ("a", 3, 3 * MS + 3, MS + 1),
        ("c", 3, 3 * MS + 3, MS + 1),
    ]


@pytest.mark.filterwarnings("ignore:.*No stacks were recorded")
@pytest.mark.parametrize("name", ["tutorial/after.pnx", "xla-graphs.pnx"])
def test_real_tables_still_sum_to_all_kernels(name):
    trace = pynvmlx.load(children.TESTS / "data" / name)
    all_ns = (trace.kernels["end_ns"] - trace.kernels["start_ns"]).sum()
    by_function = dict(trace.summary("function")[["name", "total_ns"]].tolist())["(compiling)"]
    for by in "kernel", "category":
        rows = trace.summary(by)
        assert (rows["count"].sum(), rows["total_ns"].sum()) == (len(trace.kernels), all_ns)
        (own_ns,) = rows["total_ns"][rows["name"] == "(compiling)"]
        # By function, the row also has copies and memsets.
        assert 0.8 * by_function < own_ns <= by_function


@pytest.fixture
def diff(tmp_path, capsys, monkeypatch):
    def run(before, after):
        pynvmlx.Trace(before).save("a.pnx")
        pynvmlx.Trace(after).save("b.pnx")
        main(["diff", "a.pnx", "b.pnx", "--json", "--fail-above", "5"])
        return json.loads(capsys.readouterr().out)

    monkeypatch.chdir(tmp_path)
    return run


def test_diff_counts_steps_without_autotuning(diff):
    document = diff(job(20), job(40))
    assert (document["work"]["ratio"], document["verdict"]) == (2, "passed")


@pytest.mark.parametrize("first", [True, False])
def test_diff_does_not_fail_kernels_whose_autotuning_it_cannot_see(diff, first):
    document = diff(job(has_stacks=first), job(has_stacks=not first))
    assert "kernels" not in document
    assert (document["work"]["ratio"], document["verdict"]) == (1, "passed")
