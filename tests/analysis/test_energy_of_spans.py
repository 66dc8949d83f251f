"""Joules of ranges and steps, from a counter that moves ten times a second."""

import json
import re

import numpy as np
import pytest
from support import children, loops, made_up
from support.loops import MS, Program, S
from support.made_up import EPOCH
from support.stepped import NAMES, forward, in_range, optimize, training

from pynvmlx import Trace
from pynvmlx._model.batches import ALL_TIME, InMemory

IDLE_W, BUSY_W = 100, 600


def metered(*programs, lag_s=0.07):
    """The first program's kernels draw the power."""
    kernels = programs[0].rows["kernels"]
    starts, ends = (
        (np.array([k[edge] for k in kernels]) - EPOCH) / S for edge in ("start_ns", "end_ns")
    )
    times = np.arange(0.5, programs[0].now / S + 0.3, 0.1)
    busy = (np.clip(times[:, None] - lag_s, starts, ends) - starts).sum(axis=1)
    samples = made_up.samples(times, energy=IDLE_W * times + (BUSY_W - IDLE_W) * busy)
    return Trace(loops.job(*programs, names=NAMES, samples=samples))


def by_name(trace):
    return {row["name"]: row for row in trace.summary("range")}


@pytest.mark.parametrize("lag_s", [0, 0.05, 0.1])
def test_long_ranges_have_their_own_joules_within_the_bound(lag_s):
    program = Program()
    in_range(program, "epoch", lambda own: own.kernel(3 * S))
    in_range(program, "layer", lambda own: own.pause(2 * S))
    in_range(program, "step", lambda own: own.kernel(300 * MS))
    rows = by_name(metered(program, lag_s=lag_s))
    for name, truth in ("epoch", 3 * BUSY_W), ("layer", 2 * IDLE_W):
        assert rows[name]["energy_error_j"] == pytest.approx(0.2 * BUSY_W, rel=0.01)
        assert rows[name]["energy_j"] == pytest.approx(truth, abs=0.15 * (BUSY_W - IDLE_W))
    assert np.isnan(rows["step"]["energy_j"])


def test_short_calls_have_joules_only_if_they_follow_each_other():
    def step(program):
        in_range(program, "layer", lambda own: own.kernel(10 * MS))
        program.pause(10 * MS)

    program = Program()
    for _ in range(200):
        in_range(program, "step", step)
    rows = by_name(metered(program))
    assert rows["step"]["energy_j"] == pytest.approx(2 * (BUSY_W + IDLE_W), rel=0.03)
    assert np.isnan(rows["layer"]["energy_j"])


def test_range_lasts_until_its_work_has_run():
    program = Program()
    in_range(program, "epoch", lambda own: own.kernel(2 * S))
    (own,) = program.rows["ranges"]
    own["end_ns"] = own["start_ns"] + MS
    assert by_name(metered(program))["epoch"]["energy_j"] == pytest.approx(2 * BUSY_W, rel=0.05)


def test_ranges_of_processes_that_share_a_gpu_have_none():
    programs = Program(), Program(process=1)
    for program in programs:
        in_range(program, "epoch", lambda own: own.kernel(2 * S))
    assert np.isnan(by_name(metered(*programs))["epoch"]["energy_j"])


def test_short_steps_have_a_mean_and_long_ones_their_own(tmp_path):
    t = metered(training(400, lambda program, number: number == 200 and program.kernel(2 * S)))
    steps = t.summary("step")
    assert np.flatnonzero(steps["energy_j"] > 0).tolist() == [199]
    assert steps["energy_j"][199] == pytest.approx(2.008 * BUSY_W, rel=0.01)
    t.save(path := str(tmp_path / "a.pnx"))
    job = json.loads(children.command("report", path, "--json").stdout)["job"]
    assert job["step_energy_j"] == pytest.approx((0.008 + 2 / 400) * BUSY_W, rel=0.03)
    assert 0 < job["step_energy_error_j"] < 0.2 * job["step_energy_j"]
    assert (
        "a steady step the GPU uses 7." in children.command("report", path, "--by", "step").stdout
    )


@pytest.fixture
def cut_at(monkeypatch):
    whole = InMemory.of_process

    def of_process(self, process, window=ALL_TIME):
        tables = whole(self, process)
        for name in "kernels", "ranges":
            starts = tables.rows[name]["start_ns"]
            tables.rows[name] = tables.rows[name][(window[0] <= starts) & (starts < window[1])]
        return tables

    monkeypatch.setattr(InMemory, "of_process", of_process)
    return lambda times: monkeypatch.setattr(InMemory, "cuts", lambda self, processes: times)


def test_calls_count_in_a_batch_that_has_no_gpu_work(cut_at):
    program = Program()
    in_range(program, "epoch", lambda own: own.kernel(3 * S))
    cut_at([EPOCH + program.now])
    program.pause(S)
    in_range(program, "epoch", lambda own: own.pause(4 * S))
    row = by_name(metered(program))["epoch"]
    assert row["energy_j"] == pytest.approx(3 * BUSY_W + 4 * IDLE_W, abs=0.2 * BUSY_W)


@pytest.mark.parametrize("seed", range(20))
def test_batches_do_not_change_the_joules_of_calls_behind_a_deep_queue(seed, cut_at):
    """Each call launches all of its work at once, and the next two begin while it still runs."""
    chance, program = np.random.default_rng(seed), Program()
    in_range(program, NAMES[0], lambda own: own.pause(20 * S))
    seconds = dict.fromkeys(["epoch", "layer", "step"], 0)
    for name in [*seconds] * 2:
        host_ns = EPOCH + program.now if name == "epoch" else program.rows["ranges"][-1]["end_ns"]
        lengths = chance.integers(5, 15, 3).tolist()
        in_range(program, name, lambda own, lengths=lengths: [own.kernel(n * S) for n in lengths])
        program.rows["ranges"][-1].update(start_ns=host_ns, end_ns=host_ns + MS)
        for kernel in program.rows["kernels"][-3:]:
            kernel["launch_ns"] = host_ns + 1
        seconds[name] += sum(lengths)
    cut_at(sorted((EPOCH + chance.integers(program.now, size=seed * 3)).tolist()))
    rows = by_name(metered(program))
    assert rows[NAMES[0]]["energy_j"] == pytest.approx(20 * IDLE_W, rel=0.02)
    for name, busy_s in seconds.items():
        assert rows[name]["energy_j"] == pytest.approx(busy_s * BUSY_W, rel=0.01)


def test_calls_that_follow_each_other_do_so_across_short_batches(cut_at):
    program = Program()
    for _ in range(400):
        in_range(program, "step", lambda own: own.kernel(10 * MS))
    figures = ["energy_j", "energy_error_j"]
    whole = by_name(metered(program))["step"][figures].tolist()
    cut_at(list(range(EPOCH, EPOCH + program.now, 300 * MS)))
    assert by_name(metered(program))["step"][figures].tolist() == pytest.approx(whole)


def test_recursion_across_batches_counts_once(cut_at):
    program = Program()

    def inner_calls(own):
        for _ in range(10):
            in_range(own, "layer", lambda own: own.kernel(2 * S))

    in_range(program, "layer", inner_calls)
    cut_at([EPOCH + second * S for second in range(2, 20, 3)])
    assert by_name(metered(program))["layer"]["energy_j"] == pytest.approx(20 * BUSY_W, rel=0.01)


def test_diff_compares_the_energy_of_a_steady_step(tmp_path):
    paths = [str(tmp_path / name) for name in ("a.pnx", "b.pnx")]
    for path, more_ns in zip(paths, (2 * MS, 12 * MS), strict=True):
        metered(training(400, lambda own, _, ns=more_ns: own.kernel(ns))).save(path)
    document = json.loads(children.command("diff", *paths, "--json").stdout)
    for side, seconds in ("before", 0.01), ("after", 0.02):
        joules, error = (document[side][f"step_energy{end}_j"] for end in ("", "_error"))
        assert joules == pytest.approx(seconds * BUSY_W, rel=0.03)
        assert 0 < error < 0.1 * joules
    assert re.search(r"Its energy: \+(9\d|10\d)", children.command("diff", *paths).stdout)


def test_diff_gives_no_energy_beside_the_step_of_another_rank(tmp_path):
    paths = [str(tmp_path / name) for name in ("a.pnx", "b.pnx")]
    for path, other_ns in zip(paths, (MS, 2 * MS), strict=True):
        ranks = Program(rank=0), Program(1, 1, rank=1)
        for program, ns in zip(ranks, (4 * MS, other_ns), strict=True):
            for _ in range(100):
                forward(program, ns=ns)
                optimize(program)
        metered(*ranks).save(path)
    text = children.command("diff", *paths).stdout
    assert ("on rank 1" in text, "Its energy" in text) == (True, False)
