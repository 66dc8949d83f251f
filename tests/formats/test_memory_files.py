"""Snapshots of memory in selections, in merged stacks, and in Perfetto and pprof."""

import collections
import random

import pytest
from support import exports, loops, memory, perfetto_judge
from support.exports import load
from support.memory import GIB, LATEST
from support.pprof import top
from support.recordings import random_trace, spelled_stacks

from pynvmlx import Trace
from pynvmlx._formats.pnx import memory as memory_reader
from pynvmlx._formats.pnx import reader, writer
from pynvmlx._formats.writers.shared.flat import windows_of


def holders(trace, name=lambda stack: stack):
    """What each stack holds at each snapshot, replayed in the plainest way."""
    stacks, pids, found = spelled_stacks(trace), trace.processes["pid"], {}
    changes = trace.memory_by_stack[["time_ns", "process", "device", "stack_id", "live_bytes"]]
    for time, process, device in trace.memory_totals[["time_ns", "process", "device"]].tolist():
        own = {r[3]: r[4] for r in changes.tolist() if r[0] <= time and r[1:3] == (process, device)}
        sums = collections.Counter()
        for stack, size in own.items():
            sums[name(stacks[stack])] += size
        found[pids[process], trace.devices["uuid"][device], time] = +sums
    return found


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(writer, "_ROWS_A_CHUNK", 4)
    monkeypatch.setattr(reader, "_ROWS_IN_A_BATCH", 40)
    monkeypatch.setattr(memory_reader, "_CHUNKS_AT_ONCE", 2)


@pytest.mark.usefixtures("small_batches")
@pytest.mark.parametrize("seed", range(8))
def test_selection_and_merged_stacks_keep_what_each_stack_holds(seed, tmp_path):
    chance, whole = random.Random(seed), random_trace(seed)
    whole.frames[2:] = whole.frames[1]  # Reading makes one of equal frames, and so of stacks.
    whole.save(path := tmp_path / "whole.pnx")
    start = chance.randrange(1, 900) * (seed % 4 > 0)
    ranks = {whole.processes["start_ns"].argmin(), *chance.sample(range(12), 6)}
    part = load(path, ranks=ranks, start=start / 1e9, end=3000e-9 if seed % 2 else None)
    wanted, found = holders(whole), holders(part)
    first, end = part._data.window
    pids = set(part.processes["pid"])
    assert {key for key in wanted if key[0] in pids and first <= key[2] < end} <= found.keys()
    assert found
    for (*owner, time), held in found.items():
        assert held == wanted[max(key for key in wanted if [*key[:2]] == owner and key[2] <= time)]

    # Batches give the same rows.
    recording = reader.Recording([path], ranks, start, 3000 if seed % 2 else None)
    for name in memory_reader.TABLES:
        batches = [b for n in range(len(pids)) for b in windows_of(recording, n)]
        rows = [row for batch in batches for row in batch.rows[name].tolist()]
        assert sorted(rows) == sorted(getattr(part, name).tolist())


@pytest.mark.parametrize("suffix", [".pnx", ".sqlite", ".json"])
def test_stacks_that_differ_only_in_source_are_summed_without_it(suffix, tmp_path):
    program = memory.Allocating()
    for stack, size in ("main:5", 3 * GIB), ("main:6", GIB), ("main:5", -GIB):
        program.allocate(stack, size)
        program.snapshot()
    trace = Trace(loops.job(program))
    trace.frames["line"] = 5  # The file was edited, and imported again.
    trace.save(source := tmp_path / "source.pnx")
    assert exports.command(source, "-o", tmp_path / f"run{suffix}", "--no-source") == 0
    rows = load(tmp_path / f"run{suffix}").memory_by_stack
    assert rows[["stack_id", "live_bytes"]].tolist() == [(0, 3 * GIB), (0, 4 * GIB), (0, 3 * GIB)]


def test_start_keeps_the_lines_but_not_an_earlier_peak_or_failure(tmp_path):
    program = memory.Allocating()
    program.allocate("main:5", 2 * GIB)
    program.allocate("main:6", 9 * GIB)
    program.fail(70 * GIB).pause(loops.S)
    program.allocate("main:6", -9 * GIB)
    program.snapshot(LATEST)
    program.pause(loops.S)
    program.allocate("main:5", -GIB)
    program.snapshot()
    program.pause(loops.S)
    Trace(loops.job(program)).save(path := tmp_path / "run.pnx")
    for start, end, peak, last in (0.5, None, 2, 1), (1.5, None, 2, 1), (1.2, 1.8, 2, 2):
        part = load(path, start=start, end=end)
        rows = part.summary("memory")[["line", "peak_bytes", "live_bytes", "allocated_bytes"]]
        assert rows[rows["peak_bytes"] > 0].tolist() == [(5, peak * GIB, last * GIB, 0)]
        assert not part.findings()


@pytest.mark.simulated
def test_perfetto_has_counters_and_failed_requests(tmp_path):
    tables = loops.job(memory.crashing(steps=1))
    Trace(tables).export(path := tmp_path / "run.pftrace")
    found, times = perfetto_judge.read(path.read_bytes()), tables.rows["memory_totals"]["time_ns"]
    assert {track[-1]: points for track, points in found.counters.items()} == {
        "Memory, live": [*zip(times, [14.75 * GIB, 11.5 * GIB, 11.5 * GIB], strict=True)],
        "Memory, cached": [(time, 3 * GIB) for time in times],
    }
    (failed,) = (own for own in found.slices.values() if own.category == "oom")
    assert failed[2:5] == ("Out of memory", times[-1], 0)
    assert failed.arguments == {"bytes": 12 * GIB, "stack": "main (/home/app.py:13)"}


@pytest.mark.simulated
def test_pprof_sums_the_ranks_at_their_own_peaks(tmp_path):
    ranks = memory.Allocating(0, 0, earlier=5).train(3), memory.Allocating(1, 1).train(2)
    Trace(loops.job(*ranks)).export(path := tmp_path / "run.pprof")

    def own(index, *flags):
        found = top(path, f"-sample_index={index}", "-lines", *flags)
        return {name.rpartition(":")[2]: figure for name, (figure, _) in found.items()}

    earlier = {"(earlier or not followed)": 5}
    assert own("inuse_space", "-unit=B") == {"5": 4 * GIB, "11": 2 * GIB} | earlier
    assert own("alloc_space", "-unit=B") == {"5": 4 * GIB, "11": 5 * GIB}
    assert own("alloc_objects") == {"5": 2, "11": 5}
    assert own("launches") == {"11": 5, "12": 5}
