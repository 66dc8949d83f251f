"""Who holds the memory, and the findings about it."""

import json
import random

import numpy as np
import pytest
from support.loops import MIB, MS, CutAt, S, job
from support.made_up import EPOCH
from support.memory import GIB, LATEST, Allocating
from support.twins import COMPILER

from pynvmlx import Trace
from pynvmlx._analysis.memory import history
from pynvmlx._analysis.summary.job import findings_of, summarize
from pynvmlx._cli import main
from pynvmlx._model.tables import Job

FIGURES = ["name", "peak_bytes", "live_bytes", "allocated_bytes", "count"]


def found(program, status=None):
    tables = job(program)
    tables.job = None if status is None else Job(status=status)
    return {finding.kind: finding for finding in Trace(tables).findings()}


def test_lines_hold_what_they_did_at_the_peak_of_the_whole():
    program = Allocating(earlier=7)
    program.allocate("main:1", 100)
    program.snapshot()
    program.allocate("main:1", -90)
    program.allocate("main:2 > /lib/torch.py:empty:9", 80)
    program.allocate("main:2 > /lib/torch.py:zeros:19", 40)
    program.allocate("/lib/torch.py:worker:3", 5)
    program.snapshot()
    program.allocate("main:2 > /lib/torch.py:empty:9", -80)
    program.earlier = 3
    program.snapshot(LATEST)
    trace = Trace(job(program))
    assert trace.summary("memory")[FIGURES].tolist() == [
        ("app.py:2", 120, 40, 120, 2),
        ("app.py:1", 10, 10, 100, 1),
        ("(earlier or not followed)", 7, 3, -1, -1),
        ("(no user frame)", 5, 5, 5, 1),
    ]
    assert trace.summary("memory-function")[FIGURES][0].tolist() == ("main", 130, 50, 220, 3)


def test_modules_hold_their_childrens_memory_and_equal_layers_are_one_row():
    program = Allocating()
    for layer in range(3):
        program.allocate(f"main:1 > [Net Net] > [Net.layers.{layer} Block]", 10)
    program.allocate("main:1 > [Net Net]", 4)
    program.allocate("main:2", 50)
    program.snapshot()
    rows = Trace(job(program)).summary("memory-module")[["name", "peak_bytes", "instances"]]
    assert rows.tolist() == [("(no module)", 50, 1), ("Net", 34, 1), ("layers.*", 30, 3)]


@pytest.mark.parametrize("seed", range(6))
def test_peak_is_exact_in_batches_and_in_a_long_run(seed, monkeypatch):
    monkeypatch.setattr(history, "_MAX_SNAPSHOTS", 8)
    chance, program, live, states = random.Random(seed), Allocating(), np.zeros(9, int), []
    for _ in range(200):
        for line in chance.sample(range(1, 9), 3):
            change = chance.randrange(-live[line], 10**6)
            program.allocate(f"main:{line}", change)
            live[line] += change
        program.pause(chance.randrange(MS, 9 * MS))
        program.snapshot()
        states.append(live.copy())
    cuts = [EPOCH + chance.randrange(S, program.now) for _ in range(12)]
    summary = summarize(CutAt(job(program), cuts), "memory")
    rows = np.sort(summary.tables["memory"], order="line")
    assert rows["peak_bytes"].tolist() == max(states, key=sum)[1:].tolist()
    assert rows["live_bytes"].tolist() == live[1:].tolist()
    assert len(summary.memory[0].snapshots) <= 8


def test_view_is_of_the_fullest_process_and_accounts_for_its_gpu(tmp_path, capsys):
    small = Allocating(0, 0).train()
    large = Allocating(1, 1, earlier=GIB, cached=GIB // 2, others=10 * GIB).train()
    Trace(job(small, large)).save(path := str(tmp_path / "a.pnx"))
    assert main(["report", path, "--by", "memory"]) == 0
    assert (
        "Process 1, which holds the most, at its peak on GPU 1: 4.00 GiB live, 512 MiB cached by "
        "the pool, 1.00 GiB in CUDA's context and libraries, 10.0 GiB in other processes, 64.5 GiB "
        "free."
    ) in " ".join(capsys.readouterr().out.split())
    assert main(["report", path, "--json", "--skip", "5"]) == 0
    (uses,) = json.loads(capsys.readouterr().out)["job"]["memory"]
    assert sum(size for key, size in uses.items() if key.endswith("_bytes")) == 80 * GIB


def test_crash_names_the_line_that_holds_the_memory_and_its_growth():
    program = Allocating().train(1200, lambda _: 64 * MIB).fail(GIB)
    oom, leak = found(program, status=1).values()
    assert oom.title == "Out of memory: app.py:12 holds 75.0 GiB, and grows 64.0 MiB a step"
    assert oom.evidence.startswith("A request for 1.00 GiB at app.py:13 failed on GPU 0, with 77.0")
    assert (oom.line, leak.line, "is full after" in leak.evidence) == (12, 12, False)


def test_leak_says_when_the_gpu_is_full():
    leak = found(Allocating().train(32, lambda _: 64 * MIB))["leak"]
    assert leak.title == "Memory leak: app.py:12 grows 64.0 MiB a step"
    assert leak.evidence.endswith("full after about 1,184 more steps, or 23.7 s.")


@pytest.mark.parametrize(
    "kept",
    [
        lambda number: 64 * MIB * (number < 40),
        lambda number: 512,
        lambda number: 64 * MIB if number % 20 < 19 else -19 * 64 * MIB,
    ],
    ids=["cache that fills", "list of losses", "cache of each request"],
)
def test_what_is_no_leak_raises_nothing(kept):
    assert found(Allocating().train(60, kept)) == {}


def test_run_with_too_few_snapshots_is_not_said_to_have_no_leak():
    assert "6 steady steps" in Trace(job(Allocating().train(20))).findings().unchecked["leak"]


def test_results_that_replace_their_inputs_are_no_leak():
    program = Allocating()

    def kept(number):
        program.allocate("main:5", -64 * MIB)
        return 64 * MIB

    assert found(program.train(30, kept)) == {}


def test_caught_failure_is_told_as_such():
    caught = "Out of memory, which the program caught: app.py:13 asked for 90.0 GiB"
    assert found(Allocating().train().fail(90 * GIB), status=0)["oom"].title == caught
    assert found(Allocating().fail(90 * GIB).train(), status=1)["oom"].title == caught
    assert "caught" not in found(Allocating().train().fail(90 * GIB), status=1)["oom"].title


def test_failure_of_an_autotuner_is_no_finding():
    assert found(Allocating().fail(90 * GIB, f"main:3 > {COMPILER}").train()) == {}


def test_failure_blames_other_processes_or_the_pool_where_they_hold_the_memory():
    oom = found(Allocating(others=76 * GIB).train().fail(2 * GIB))["oom"]
    assert oom.title == "Out of memory: other processes hold 76.0 GiB"
    assert list(found(Allocating(cached=76 * GIB).train().fail(GIB))) == ["oom", "fragmentation"]


def test_findings_do_not_depend_on_batches():
    program = Allocating().train(100, lambda _: 64 * MIB).fail(GIB)
    tables, cuts = job(program), range(EPOCH + S, EPOCH + program.now, 77 * MS)
    assert findings_of(CutAt(tables, cuts)) == Trace(tables).findings()


def test_diff_shows_the_peak_and_fails_on_it_only_when_asked(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Trace(job(Allocating().train(30))).save("a.pnx")
    Trace(job(Allocating().train(90, lambda number: GIB * (number == 0)))).save("b.pnx")

    def run(*words):
        return main(["diff", *words, "--fail-above", "5"]), capsys.readouterr().out

    status, text = run("a.pnx", "b.pnx")
    assert (status, "Peak memory: +33.3%, from 3.00 GiB to 4.00 GiB." in text) == (0, True)
    status, text = run("a.pnx", "b.pnx", "--by", "memory", "--json")
    report = json.loads(text)
    assert (status, report["total"]["change_bytes"]) == (3, GIB)
    assert (report["memory"][0]["name"], report["memory"][0]["change_bytes"]) == ("do(12)", GIB)
    assert run("b.pnx", "a.pnx", "--by", "memory")[0] == 0
    plain = Allocating()
    plain.kernel(MS)
    Trace(job(plain)).save("c.pnx")
    assert run("a.pnx", "c.pnx", "--by", "memory")[0] == 1


def test_one_spike_does_not_hide_a_leak():
    program = Allocating()
    for step in range(600):
        spike = 30 * GIB * (step == 150)
        program.allocate("main:12", 64 * MIB)
        program.allocate("main:11", spike)
        program.kernel(10 * MS, line=11)
        program.snapshot()
        program.allocate("main:11", -spike)
        program.kernel(10 * MS, line=12, name_id=1)
    assert found(program)["leak"].title.endswith("app.py:12 grows 64.0 MiB a step")


def test_failure_on_a_gpu_with_room_is_at_the_pools_limit_and_not_the_neighbours_fault():
    finding = found(Allocating(others=10 * GIB).train().fail(GIB), 1)["oom"]
    assert "other processes hold" not in finding.title
    assert "the pool was at its own limit" in finding.evidence


def test_small_cache_beside_a_large_neighbour_is_no_fragmentation():
    program = Allocating(cached=MIB, others=73 * GIB)
    program.allocate("main:5", MIB)
    program.kernel(10 * MS, line=5)
    program.snapshot()
    assert found(program, 0) == {}
