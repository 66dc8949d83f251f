"""What `report`, `export` and `diff` make of steps."""

import json
import random

import pytest
from support.loops import MIB, MS, PAGEABLE, US, Program
from support.made_up import span
from support.stepped import NAMES, forward, in_range, job, optimize, training

import pynvmlx
from pynvmlx import Trace
from pynvmlx._cli import main

COMPILER = "main:50 > /lib/triton/compiler/compiler.py:compile:1"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(*words, status=0):
        assert main(list(words)) == status
        return "".join(capsys.readouterr())

    return run


def save(name, count=30, extra_ns=lambda number: 0):
    program = Program()
    program.kernel(100 * MS, line=5)
    for number in range(count):
        in_range(program, "step", forward)
        program.pause(extra_ns(number))
    Trace(job(program)).save(name)


def test_chosen_steps_are_all_that_is_reported_or_exported(run):
    save("a.pnx")
    whole = json.loads(run("report", "a.pnx", "--json"))["job"]
    assert (whole["steps"], whole["step_ns"], whole["launches"]) == (30, 6 * MS, 181)
    part = json.loads(run("report", "a.pnx", "--json", "--range", "step", "--skip", "5"))
    assert (part["job"]["steps"], part["job"]["launches"]) == (30, 150)
    assert part["devices"][0]["busy_percent"] == pytest.approx(100, abs=0.01)
    run("export", "a.pnx", "-o", "b.pnx", "--skip", "5")
    assert len(pynvmlx.load("b.pnx").kernels) == 150


def test_wrong_choice_says_what_there_is(run):
    save("a.pnx")
    assert "The nearest are 'step'." in run("report", "a.pnx", "--range", "stpe", status=1)
    assert "has 30 steps" in run("report", "a.pnx", "--skip", "30", status=1)
    flags = "--range", "step", "--range", "epoch"
    assert "AFTER: No range named 'epoch'" in run("diff", "a.pnx", "a.pnx", *flags, status=1)


@pytest.mark.parametrize(("loss", "status"), [(0, 0), (600 * US, 3)])
def test_diff_sees_a_tenth_on_the_host_through_noise_and_pauses(run, loss, status):
    for seed in range(5):
        chance = random.Random(seed)

        def noise(number, chance=chance):
            return round(chance.expovariate(1 / (100 * US))) + 500 * MS * (chance.random() < 0.003)

        save("a.pnx", 100, noise)
        save("b.pnx", 130, lambda number, noise=noise: noise(number) + loss)
        run("diff", "a.pnx", "b.pnx", "--fail-above", "5", status=status)


def test_diff_counts_slowness_that_comes_every_few_steps(run):
    save("a.pnx", 100)
    save("b.pnx", 100, lambda number: 6 * MS * (number % 5 == 4))
    assert "+20.0%" in run("diff", "a.pnx", "b.pnx", "--fail-above", "5", status=3)


def test_diff_says_when_the_steps_are_too_noisy(run):
    save("a.pnx", 6, lambda number: number % 2 * 2 * MS)
    save("b.pnx", 6, lambda number: (1 - number % 2) * 2 * MS)
    assert "vary so much" in run("diff", "a.pnx", "b.pnx", "--fail-above", "5", status=1)


@pytest.fixture
def diff(run):
    def diff(before, after, status):
        for name, programs in ("a.pnx", before), ("b.pnx", after):
            Trace(job(*programs if isinstance(programs, list) else [programs])).save(name)
        return " ".join(run("diff", "a.pnx", "b.pnx", "--fail-above", "5", status=status).split())

    return diff


def evaluate(program):
    for _ in range(5):
        forward(program)


def every(period, work):
    return lambda program, number: number % period == 0 and work(program)


def test_steps_between_the_chosen_ones_do_not_look_idle(run):
    Trace(job(training(100, every(6, evaluate)))).save("a.pnx")
    report = json.loads(run("report", "a.pnx", "--json", "--skip", "2"))
    assert (report["devices"][0]["busy_percent"], report["findings"]) == (100, [])


@pytest.mark.parametrize(
    "extra",
    [
        every(5, evaluate),
        every(5, lambda program: program.download(50 * MS, 64 * MIB, PAGEABLE)),
        every(5, lambda program: program.pause(200 * MS, COMPILER)),
        lambda program, number: program.pause(72 * MS * (number > 90)),
    ],
    ids=["evaluation", "checkpoint", "recompilation", "slow end"],
)
def test_diff_does_not_pass_a_loss_outside_the_usual_steps(diff, extra):
    assert "not spent in usual steps grew from 0 ns" in diff(training(100), training(100, extra), 1)
    diff(training(100, extra), training(100, extra), 0)
    diff(training(100, extra), training(100), 0)


def test_diff_passes_a_late_compilation_and_a_longer_run(diff):
    diff(training(100), training(100, every(60, lambda own: own.pause(900 * MS, COMPILER))), 0)
    diff(training(40, every(10, evaluate)), training(200, every(10, evaluate)), 0)


def test_diff_does_not_pass_a_slower_phase_after_the_steps(diff):
    before, after = training(20), training(20)
    for program, ns in (before, MS), (after, 3 * MS):
        for _ in range(50):
            forward(program, ns=ns)
    assert "grew from 300 ms to 900 ms" in diff(before, after, 1)


def test_diff_does_not_pass_a_slower_host_without_steps(diff):
    before, after = Program(), Program()
    for line in range(1, 31):
        before.kernel(MS, line=line)
        after.kernel(MS, line=line)
        after.pause(10 * MS)
    assert "to the last grew from 30.0 ms to 320 ms" in diff(before, after, 1)


def test_diff_sees_a_rank_that_no_other_waits_for(diff):
    def ranks(pause_ns):
        first, second = Program(0, 0, rank=0), Program(1, 1, rank=1)
        for _ in range(50):
            for program, ns in (first, MS + US), (second, MS):
                forward(program, ns=ns)
                optimize(program)
            second.pause(pause_ns)
        return [first, second]

    assert "from 8.00 ms to 24.0 ms, on rank 1" in diff(ranks(0), ranks(16 * MS), 3)


def test_diff_ignores_that_the_last_step_lacks_the_hosts_time(run):
    for name, count in ("a.pnx", 6), ("b.pnx", 50):
        save(name, count, lambda _: 20 * MS)
    run("diff", "a.pnx", "b.pnx", "--fail-above", "5")


def test_diff_does_not_take_a_batch_for_a_slower_call(diff):
    rows, batches = Program(), Program()
    for program, calls, ns in (rows, 1000, 10 * US), (batches, 10, 500 * US):
        for _ in range(calls):
            program.kernel(ns)
    assert "a call may be more work" in diff(rows, batches, 1)


def test_diff_judges_a_marked_part_that_holds_no_step(diff):
    def marked(ns):
        program = training(30)
        for name in "cudaProfilerStart", "cudaProfilerStop":
            program.pause(MS)
            program.rows["api"].append(span(program.now - 20 * US, 1, name_id=NAMES.index(name)))
            program.kernel(ns, line=80)
        return program

    assert "All GPU work went from 1.00 ms to 5.00 ms" in diff(marked(MS), marked(5 * MS), 3)
