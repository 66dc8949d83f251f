"""Finding steps, and telling the steady ones from the rest."""

import random

import numpy as np
import pytest
from support import loops
from support.loops import MIB, MS, PAGEABLE, US, CutAt, Program
from support.made_up import EPOCH, NCCL, span
from support.stepped import NAMES, OPTIMIZER, forward, in_range, job, optimize, training

import pynvmlx
from pynvmlx import Trace
from pynvmlx._analysis.steps import finder, markers
from pynvmlx._analysis.summary.scan import AUTOMATIC, StepChoice
from pynvmlx._model.batches import InMemory


def steps_of(program):
    return Trace(job(program)).summary("step")


def kinds(program):
    rows = steps_of(program)
    return {number: kind for number, kind in enumerate(rows["kind"], 1) if kind != "steady"}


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
    assert finder.find_steps(CutAt(tables, cuts), AUTOMATIC).rows.tolist() == [
        row[:-2] for row in whole.tolist()
    ]


@pytest.mark.parametrize("marker", ["range", "optimizer", "period"])
def test_later_steps_of_a_long_run_share_rows(marker, monkeypatch):
    monkeypatch.setattr(markers, "SINGLE_STEPS", 8)
    monkeypatch.setattr(finder, "_LAUNCHES_TO_CHOOSE", 150)
    program = Program()
    for _ in range(203):
        in_range(program, "step", forward) if marker == "range" else forward(program, layers=2)
        optimize(program) if marker == "optimizer" else program.pause(2 * MS * (marker == "period"))
    cuts = np.linspace(EPOCH + loops.S, EPOCH + program.now, 40).astype(int).tolist()
    steps = finder.find_steps(CutAt(job(program), cuts), AUTOMATIC)
    assert (steps.source, steps.count, steps.steady_count) == (marker, 203, 203)
    assert (len(steps.rows), steps.step_ns) == (27, 6 * MS)
    assert steps.rows["name"][[7, 8, -1]].tolist() == [
        "step 8",
        "steps 9 to 10",
        "steps 193 to 203",
    ]
    assert steps.rows["launches"].sum() == len(program.rows["kernels"])


def test_optimizer_is_followed_from_the_start_whatever_comes_first(monkeypatch):
    monkeypatch.setattr(finder, "_LAUNCHES_TO_CHOOSE", 100)
    program = Program()
    for _ in range(30):
        forward(program)
    for _ in range(12):
        for _ in range(16):
            forward(program)
        optimize(program)
    cuts = np.linspace(EPOCH + loops.S, EPOCH + program.now, 60).astype(int).tolist()
    steps = finder.find_steps(CutAt(job(program), cuts), AUTOMATIC)
    assert (steps.source, steps.count, steps.step_ns) == ("optimizer", 12, 98 * MS)


@pytest.mark.parametrize("name", ["epoch", "layer"])
def test_range_of_another_size_than_an_update_is_not_the_step(name):
    def epoch(program):
        for _ in range(10):
            for _ in range(12):
                in_range(program, name, forward) if name == "layer" else forward(program)
            optimize(program)

    program = Program()
    for _ in range(3):
        in_range(program, name, epoch) if name == "epoch" else epoch(program)
    assert len(steps_of(program)) == 30


def test_loading_weights_is_no_loop_of_steps():
    program = Program()
    for _ in range(200):
        program.upload(10 * US, MIB, PAGEABLE)
    for line in range(50, 70):
        program.kernel(100 * MS, line=line)
    assert len(steps_of(program)) == 0


def test_varying_repeats_of_one_kernel_are_a_part_of_the_step():
    program, chance = Program(), random.Random(1)
    for _ in range(50):
        program.kernel(MS, line=11)
        for _ in range(chance.randrange(3, 30)):
            program.kernel(MS, line=12)
    assert len(steps_of(program)) == 50


def test_users_own_function_is_no_optimizer():
    program = Program()
    for line in [1, 2, 3] * 20:
        program.kernel(MS, stack=f"main:3 > /home/shape_optimizer.py:step:{line}")
    assert len(steps_of(program)) == 20


@pytest.mark.parametrize(("replays", "steps"), [(1, 0), (20, 20)])
def test_ranges_within_a_replay_are_no_steps(replays, steps):
    program = Program()
    for _ in range(replays):
        launched = program.now - loops.LATENCY
        for _ in range(12):
            ranges = program.rows["ranges"]
            ranges.append(span(launched, 0, id=len(ranges) + 1, name_id=NAMES.index("layer")))
            program.kernel(MS, launch_ns=EPOCH + launched)
    assert len(steps_of(program)) == steps
    with pytest.raises(pynvmlx.Error, match="replayed by a graph"):
        finder.find_steps(InMemory(job(program)), StepChoice("layer"))


def test_calls_that_overlap_on_two_threads_are_each_a_step():
    program = Program()
    for number in range(20):
        own = {"id": number + 1, "name_id": NAMES.index("step"), "thread": 100 + number % 2}
        program.rows["ranges"].append(span(program.now - 10 * US, 9 * MS, **own))
        forward(program)
    steps = finder.find_steps(InMemory(job(program)), StepChoice("step"))
    assert (steps.count, steps.step_ns) == (20, 6 * MS)


def test_long_slow_start_is_not_all_warm_up():
    program = training(100, lambda program, number: program.pause(30 * MS * (number <= 45)))
    assert list(kinds(program)) == list(range(1, 11))
    assert [finding.kind for finding in Trace(job(program)).findings()] == ["idle"]


def test_findings_cover_a_phase_after_the_steps():
    program = training(100)
    for _ in range(200):
        program.kernel(100 * US, line=60)
        program.pause(20 * MS, "main:61")
    assert loops.stakes(Trace(job(program)).findings()) == {"idle": 199 * 20 * MS}
