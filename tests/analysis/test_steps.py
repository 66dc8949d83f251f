"""Finding steps, and telling the steady ones from the rest."""

import json
import random

import numpy as np
import pytest
from support import loops
from support.loops import MIB, MS, PAGEABLE, US, CutAt, Program
from support.made_up import EPOCH, NCCL, span

import pynvmlx
from pynvmlx import Trace
from pynvmlx._analysis.steps import finder
from pynvmlx._analysis.summary.scan import AUTOMATIC
from pynvmlx._cli import main

NAMES = [*loops.NAMES, "step", "epoch", "cudaProfilerStart", "cudaProfilerStop"]
OPTIMIZER = "main:40 > /lib/torch/optim/adam.py:Adam.step:1"


def forward(program, layers=4, ns=MS):
    program.kernel(ns, line=11)
    for _ in range(layers):
        program.kernel(ns, line=12, name_id=1)
    program.kernel(ns, line=13, name_id=2)


def optimize(program):
    for _ in range(2):
        program.kernel(MS, stack=OPTIMIZER)


def in_range(program, name, work):
    start = program.now - loops.LATENCY
    work(program)
    ranges = program.rows["ranges"]
    length = program.now - loops.LATENCY - 1 - start
    ranges.append(span(start, length, id=start + len(ranges), name_id=NAMES.index(name)))


def job(*programs):
    return loops.job(*programs, names=NAMES)


def steps_of(program):
    return Trace(job(program)).summary("step")


def kinds(program):
    rows = steps_of(program)
    return {number: kind for number, kind in enumerate(rows["kind"], 1) if kind != "steady"}


def training(count, extra=lambda program, number: None):
    program = Program()
    for number in range(1, count + 1):
        extra(program, number)
        forward(program)
        optimize(program)
    return program


def test_period_is_the_outer_loop_and_not_its_layers_or_its_logging():
    program = Program()
    for number in range(60):
        forward(program, layers=30)
        program.pause(3 * MS)
        if number % 10 == 0:
            program.download(US, 4, PAGEABLE)
    rows = steps_of(program)
    assert (len(rows), set(rows["kind"])) == (60, {"steady"})
    assert np.median(rows["wall_ns"]) == 35 * MS
    assert rows[2][["launches", "computing_ns", "idle_ns"]].tolist() == (32, 32 * MS, 3 * MS)


def test_step_is_a_token_in_decoding():
    program, chance = Program(), random.Random(0)
    tokens = [chance.randrange(5, 40) for _ in range(8)]
    for count in tokens:
        program.kernel(MS, line=20)
        for _ in range(count):
            forward(program)
    assert len(steps_of(program)) == sum(tokens)


def test_step_is_an_update_with_gradient_accumulation_and_varying_work():
    program, chance = Program(), random.Random(0)
    for _ in range(12):
        for _ in range(4):
            forward(program, layers=chance.randrange(2, 30), ns=chance.randrange(MS, 2 * MS))
        optimize(program)
    assert len(steps_of(program)) == 12


def test_two_optimizers_make_one_step():
    program = Program()
    for _ in range(20):
        for line, layers in (21, 3), (22, 20):
            program.kernel(MS, line=line)
            forward(program, layers)
            optimize(program)
    assert len(steps_of(program)) == 20


def test_forward_pass_in_an_optimizers_closure_is_not_the_optimizers():
    program = Program()
    for _ in range(7):
        program.kernel(MS, line=9)
        for name_id in 0, 1, 1:
            program.kernel(MS, stack=f"{OPTIMIZER} > training_step:21", name_id=name_id)
            program.kernel(MS, line=9, name_id=2)
        optimize(program)
    assert steps_of(program)["launches"].tolist() == [9] * 7


@pytest.mark.parametrize("count", [1, 2])
def test_training_of_too_few_steps_has_none_though_its_layers_repeat(count):
    program = Program()
    for _ in range(count):
        forward(program, layers=40)
        optimize(program)
    assert len(steps_of(program)) == 0


def test_range_of_a_step_is_preferred_to_that_of_an_epoch():
    def epoch(program):
        for _ in range(10):
            in_range(program, "step", forward)

    program = Program()
    for _ in range(12):
        in_range(program, "epoch", epoch)
    assert steps_of(program)["wall_ns"][1:].tolist() == [6 * MS] * 119


def test_steps_that_are_not_steady_say_why():
    def extra(program, number):
        if number in (1, 2):
            program.pause(20 * MS)
        elif number == 10:
            for _ in range(5):
                forward(program)
        elif number == 15:
            program.download(10 * MS, 64 * MIB, PAGEABLE)
        elif number == 20:
            program.pause(50 * MS, "main:50 > /lib/triton/compiler/compiler.py:compile:1")
        elif number == 25:
            program.pause(30 * MS, "main:51")

    program = Program()
    program.kernel(US, line=5)
    for number in range(1, 31):
        extra(program, number)
        forward(program)
        optimize(program)
    expected = {1: "warm-up", 2: "warm-up", 10: "evaluation", 15: "checkpoint", 20: "compiling"}
    assert kinds(program) == expected
    differences = steps_of(program)["difference"]
    assert differences[9] == "30.0 ms more computing, 30 more launches"
    assert differences[14] == "10.0 ms more copies, 1 more launch, 64.0 MiB more copied to the host"
    assert differences[24] == "30.0 ms more idle time at app.py:51"
    assert differences[25] is None


def test_parts_of_a_step_leave_out_what_is_hidden():
    program = Program()
    for _ in range(10):
        program.kernel(4 * MS)
        program.now -= MS
        program.kernel(3 * MS, name_id=NCCL, line=11)
        program.now -= MS
        program.upload(2 * MS, MIB, PAGEABLE)
        program.pause(5 * MS)
    parts = steps_of(program)[5][["computing_ns", "communication_ns", "copy_ns", "idle_ns"]]
    assert parts.tolist() == (4 * MS, 2 * MS, MS, 5 * MS)


def test_cut_recording_ends_with_a_partial_step():
    program = Program()
    for _ in range(10):
        forward(program)
    program.kernel(MS, line=11)
    assert kinds(program) == {11: "partial"}


def test_profiler_start_and_stop_mark_the_steps_to_judge():
    def extra(program, number):
        if name := {4: "cudaProfilerStart", 9: "cudaProfilerStop"}.get(number):
            program.rows["api"].append(span(program.now - 20 * US, 1, name_id=NAMES.index(name)))

    assert kinds(training(10, extra)) == dict.fromkeys([1, 2, 3, 9, 10], "skipped")


def test_warm_up_raises_no_finding():
    def extra(program, number):
        program.pause(20 * MS * (number <= 8))

    assert list(Trace(job(training(40, extra))).findings()) == []
    assert Trace(job(training(40, lambda program, _: program.pause(20 * MS)))).findings()


@pytest.mark.parametrize("seed", range(12))
def test_batches_make_no_difference(seed, monkeypatch):
    monkeypatch.setattr(finder, "_LAUNCHES_TO_CHOOSE", 150)
    chance, program = random.Random(seed), Program()
    for _ in range(60):
        program.pause(chance.randrange(MS), "main:7")
        in_range(program, "step", forward) if seed % 3 == 0 else forward(program)
        if seed % 3 == 1:
            optimize(program)
    tables = job(program)
    whole = Trace(tables).summary("step")
    cuts = [EPOCH + chance.randrange(loops.S, program.now) for _ in range(15)]
    assert len(whole) == 60
    assert finder.find_steps(CutAt(tables, cuts), AUTOMATIC).rows.tolist() == whole.tolist()


class TestCommands:
    @pytest.fixture
    def run(self, tmp_path, monkeypatch, capsys):
        monkeypatch.chdir(tmp_path)

        def run(*words, status=0):
            assert main(list(words)) == status
            return "".join(capsys.readouterr())

        return run

    @staticmethod
    def save(name, count=30, extra_ns=lambda number: 0):
        program = Program()
        program.kernel(100 * MS, line=5)
        for number in range(count):
            in_range(program, "step", forward)
            program.pause(extra_ns(number))
        Trace(job(program)).save(name)

    def test_chosen_steps_are_all_that_is_reported_or_exported(self, run):
        self.save("a.pnx")
        whole = json.loads(run("report", "a.pnx", "--json"))["job"]
        assert (whole["steps"], whole["step_ns"], whole["launches"]) == (30, 6 * MS, 181)
        part = json.loads(run("report", "a.pnx", "--json", "--range", "step", "--skip", "5"))
        assert (part["job"]["steps"], part["job"]["launches"]) == (30, 150)
        assert part["devices"][0]["busy_percent"] == pytest.approx(100, abs=0.01)
        run("export", "a.pnx", "-o", "b.pnx", "--skip", "5")
        assert len(pynvmlx.load("b.pnx").kernels) == 150

    def test_wrong_choice_says_what_there_is(self, run):
        self.save("a.pnx")
        assert "The nearest are 'step'." in run("report", "a.pnx", "--range", "stpe", status=1)
        assert "has 30 steps" in run("report", "a.pnx", "--skip", "30", status=1)
        flags = "--range", "step", "--range", "epoch"
        assert "AFTER: No range named 'epoch'" in run("diff", "a.pnx", "a.pnx", *flags, status=1)

    @pytest.mark.parametrize(("loss", "status"), [(0, 0), (600 * US, 3)])
    def test_diff_sees_a_tenth_on_the_host_through_noise_and_pauses(self, run, loss, status):
        for seed in range(5):
            chance = random.Random(seed)

            def noise(number, chance=chance):
                return round(chance.expovariate(1 / (100 * US))) + 500 * MS * (
                    chance.random() < 0.003
                )

            self.save("a.pnx", 100, noise)
            self.save("b.pnx", 130, lambda number, noise=noise: noise(number) + loss)
            run("diff", "a.pnx", "b.pnx", "--fail-above", "5", status=status)

    def test_diff_counts_slowness_that_comes_every_few_steps(self, run):
        self.save("a.pnx", 100)
        self.save("b.pnx", 100, lambda number: 6 * MS * (number % 5 == 4))
        assert "+20.0%" in run("diff", "a.pnx", "b.pnx", "--fail-above", "5", status=3)

    def test_diff_says_when_the_steps_are_too_noisy(self, run):
        self.save("a.pnx", 6, lambda number: number % 2 * 2 * MS)
        self.save("b.pnx", 6, lambda number: (1 - number % 2) * 2 * MS)
        assert "vary so much" in run("diff", "a.pnx", "b.pnx", "--fail-above", "5", status=1)
