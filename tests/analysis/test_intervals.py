"""Jobs that were traced only in captures or windows."""

import random

import numpy as np
import pytest
from support import exports, made_up, pages
from support.loops import MS, Program, S
from support.stepped import forward, job, optimize, training

import pynvmlx
from pynvmlx import Trace
from pynvmlx._analysis.steps.finder import find_steps
from pynvmlx._analysis.steps.steady import Steady
from pynvmlx._analysis.summary.scan import AUTOMATIC
from pynvmlx._model.batches import InMemory
from pynvmlx._report.html import render


def windowed(count, step, *, pause=lambda: 10 * S, steps=8):
    """`step` gets the program and the window's number."""
    program = Program()
    for number in range(count):
        start = program.now
        for _ in range(steps):
            step(program, number)
        program.rows["intervals"].append(made_up.span(start, program.now - start))
        program.pause(pause())
    return job(program)


def usual_step(program, number):
    forward(program)
    optimize(program)


def test_time_between_windows_is_neither_idle_nor_a_slow_step():
    t = Trace(windowed(5, usual_step))
    (gpu,) = t.summary("device")
    assert (gpu["covered_ns"], gpu["busy_percent"]) == (5 * 8 * 8 * MS, pytest.approx(100))
    steps = t.summary("step")
    assert set(steps["kind"]) == {"steady", "cut"}
    assert set(steps["wall_ns"][steps["is_steady"]]) == {8 * MS}
    assert [finding.kind for finding in t.findings()] == []


def test_idle_time_inside_a_window_is_still_found():
    def waiting(program, number):
        program.pause(8 * MS, seen_in="main:5")
        usual_step(program, number)

    (finding,) = Trace(windowed(5, waiting)).findings()
    assert finding.kind == "idle"
    assert 0.7 * 5 * 8 * 8 * MS <= finding.at_stake_ns <= 5 * 8 * 8 * MS


@pytest.mark.parametrize("suffix", ["pnx", "sqlite", "json"])
def test_intervals_survive_an_export(suffix, tmp_path):
    tables = windowed(3, usual_step)
    exports.export(tables, tmp_path / f"job.{suffix}")
    t = pynvmlx.load(tmp_path / f"job.{suffix}")
    assert t.intervals.tolist() == tables.rows["intervals"].tolist()
    assert t.summary("device")["busy_percent"].tolist() == [100]


def test_page_knows_the_time_that_was_not_seen():
    page = pages.data_of(render(InMemory(windowed(3, usual_step)), "job").html)
    for key in "unseen", "unseen_on_gpus":
        assert [end - start for _, start, end in page[key]] == [MS, 10 * S, 10 * S, 10 * S]


def test_error_bars_hold_the_true_share_as_often_as_they_claim():
    chance, held = random.Random(1), 0
    for _ in range(40):
        gains = [chance.uniform(0.5, 1.5) for _ in range(8)]

        def step(program, number, gains=gains):
            program.kernel(round(3 * MS * gains[number]), line=11)
            program.kernel(round(MS * (4 - 3 * gains[number] + 1)), line=12, name_id=1)

        tables = windowed(8, step, pause=lambda: chance.randrange(10 * S, 15 * S), steps=5)
        (row,) = (own for own in Trace(tables).summary("estimate") if own["line"] == 11)
        assert row["share_error"] < 25
        held += abs(row["share"] - 60) <= row["share_error"]
    assert held >= 35


def test_estimate_scales_to_the_whole_job_and_leaves_out_captures():
    def step(program, number):
        forward(program, ns=MS)
        program.kernel(2 * MS, line=50 if number == 2 else 14)

    tables = windowed(5, step)
    tables.rows["intervals"]["capture"][2] = 1
    rows = Trace(tables).summary("estimate")
    assert dict(rows[["line", "share"]].tolist()) == pytest.approx(
        {12: 50, 14: 25, 11: 12.5, 13: 12.5}, abs=1
    )
    assert rows["total_ns"].sum() == pytest.approx(tables.end_ns - tables.start_ns, rel=0.001)


@pytest.mark.parametrize("where", ["GPU", "host"])
def test_slowdown_has_a_time_and_a_line(where):
    def step(program, number):
        extra = 4 * MS * (number >= 6)
        if where == "host":
            program.pause(MS + extra, seen_in="main:30")
        program.kernel(MS + extra * (where == "GPU"), line=30, name_id=3)
        usual_step(program, number)

    said = Trace(windowed(10, step)).summary("interval")["slowdown"]
    assert [number for number, text in enumerate(said) if text] == [6]
    assert said[6].startswith("Between 0:00:50 and 0:01:00 after the start, a step went from")
    assert said[6].endswith(f"app.py:30 takes 4.00 ms more of it on the {where}.")


def test_noise_is_no_slowdown():
    chance = random.Random(2)
    for _ in range(10):
        lengths = [round(MS * chance.uniform(0.8, 1.25)) for _ in range(20)]
        tables = windowed(20, lambda program, n, ns=lengths: forward(program, ns=ns[n]))
        assert not any(Trace(tables).summary("interval")["slowdown"])


def test_one_long_stack_sample_counts_for_the_steady_steps_that_it_covers():
    program = training(20, lambda program, number: program.pause(50 * MS * (number == 1)))
    program.rows["stack_samples"] = [made_up.sample(S, program.now - S, "main:5")]
    batches = InMemory(job(program))
    steps = find_steps(batches, AUTOMATIC)
    samples = Steady(batches, steps).of_process(0).rows["stack_samples"]
    wall_ns = np.sum(samples["end_ns"] - samples["start_ns"])
    assert wall_ns == pytest.approx(steps.steady["wall_ns"].sum(), abs=8 * MS)
