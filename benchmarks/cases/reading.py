"""How long large recordings take to summarise and to export, and in how much memory."""

import collections
import functools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from data import large_recordings, nsys_table
from harness.timing import Cost, alternate, interval, show

import pynvmlx

_MILLION = 1_000_000
_KERNELS_IN_A_RANK = 10_000
# A virtual machine may hand free memory back to its host, and then pays seconds a gigabyte to have
# it again. Only the larger job needs that much, so it is also timed on memory that was just in use.
_WARM = "the same in warm memory"

# The command measures itself, because the peak from wait4 is at least the parent's.
_MEASURED_COMMAND = f"""
import sys
from pynvmlx._cli import main
status = main()
sys.path.append({str(Path(__file__).resolve().parents[1])!r})
from harness.timing import resident_bytes
print(resident_bytes("VmHWM"))
sys.exit(status)
"""


def _command(*words: str | Path, prints: str = "") -> Cost:
    """Run `pynvmlx` in a new interpreter, whose start-up is timed too."""
    start = time.perf_counter()
    child = subprocess.run(
        [sys.executable, "-c", _MEASURED_COMMAND, *words], capture_output=True, text=True
    )
    seconds = time.perf_counter() - start
    if child.returncode or prints not in child.stdout:
        raise RuntimeError(f"{words} failed, or lacks {prints!r}:\n{child.stdout}{child.stderr}")
    return Cost(seconds, int(child.stdout.split()[-1]))


def _report(path: Path, kernels: int) -> Cost:
    """The demo has two kernels, which take turns."""
    return _command("report", "--all", path, prints=f" {kernels // 2:,} ")


def _cpu_seconds(*words: str | Path) -> float:
    before = sum(os.times()[2:4])
    _command(*words)
    return sum(os.times()[2:4]) - before


def _show_costs(label: str, costs: list[Cost]) -> None:
    seconds, peaks = zip(*costs, strict=True)
    show(f"{label}, s", f"{interval(seconds, form='{:.2f}')}, in {max(peaks) / 1e6:,.0f} MB")


def _write_both(kernels: int, stem: Path) -> dict[str, Callable[[], object]]:
    """Store the same kernels as a recording and as a database, and time summing them."""
    trace = large_recordings.repeated(kernels, only_kernels=True)
    ours, theirs = stem.with_suffix(".pnx"), stem.with_suffix(".sqlite")
    trace.save(ours)
    nsys_table.write(trace, theirs)
    exact = trace.summary()[["name", "count", "total_ns", "min_ns", "max_ns"]].tolist()

    def load_and_sum() -> None:
        if pynvmlx.load(ours).summary()["total_ns"].tolist() != [row[2] for row in exact]:
            raise RuntimeError("the recording has other sums than its rows")

    def sum_in_sqlite() -> None:
        if [row[:3] + row[4:] for row in nsys_table.sums(theirs)] != exact:
            raise RuntimeError("SQLite has other sums than we have")

    return {
        "load and summary": load_and_sum,
        _WARM: load_and_sum,
        "pynvmlx report": lambda: _report(ours, kernels),
        "SQLite": sum_in_sqlite,
    }


def summing() -> None:
    """From a file in the page cache to sums by name. Ours include medians, and SQLite's do not."""
    few, many = sizes = _MILLION, 10 * _MILLION
    seconds = collections.defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        ways = {kernels: _write_both(kernels, Path(folder, str(kernels))) for kernels in sizes}
        for number, (label, kernels) in alternate([(w, n) for n in sizes for w in ways[n]], 5):
            if label != "SQLite" or number % 2 == 0:
                if label == _WARM:
                    np.ones(2**31, np.uint8)
                start = time.perf_counter()
                ways[kernels][label]()
                seconds[label, kernels].append(time.perf_counter() - start)
    for label in ways[few]:
        for kernels in sizes:
            show(f"{label} of {kernels:,} kernels, s", interval(seconds[label, kernels]))
        growth = interval(seconds[label, many], over=seconds[label, few], form="{:.2f}")
        show("    ten million over one", growth)
        if label != "SQLite":
            lead = interval(seconds["SQLite", many], over=seconds[label, many], form="{:.2f}")
            show("    SQLite over it, at ten million", lead)


def long_job() -> None:
    """`pynvmlx report` of 6.7 hours as `record` wrote them, as exported, and as saved."""
    seconds = collections.defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{name}.pnx") for name in ("recorded", "exported", "saved")]
        recorded, exported, saved = paths
        large_recordings.save_as_long_job(2 * _MILLION, 6.7, recorded)
        pynvmlx.load(recorded).save(saved)
        show("export, CPU s", f"{_cpu_seconds('export', recorded, '-o', exported):.2f}")
        for _, path in alternate(paths, 5):
            seconds[path].append(_cpu_seconds("report", path))
        for path in paths:
            label = f"{path.stem}, {path.stat().st_size / 1e6:.0f} MB, CPU s"
            show(label, interval(seconds[path], form="{:.2f}"))
            if path != saved:
                show("    over saved", interval(seconds[path], over=seconds[saved], form="{:.2f}"))


def _costs_by_ranks(
    counts: list[int], save: Callable[[Path, int], None], run: Callable[[Path, int], Cost]
) -> dict[int, list[Cost]]:
    costs: dict[int, list[Cost]] = {count: [] for count in counts}
    with tempfile.TemporaryDirectory() as folder:
        for count in counts:
            save(Path(folder, str(count)), count)
        for _, count in alternate(counts, 3):
            costs[count].append(run(Path(folder, str(count)), count))
    return costs


def ranks() -> None:
    """`pynvmlx report` of jobs in which every rank has 10,000 kernels, with their ranges."""
    trace = large_recordings.repeated(_KERNELS_IN_A_RANK)
    rank_bytes = sum(table.nbytes for table in trace._data.rows.values())
    costs = _costs_by_ranks(
        [100, 1000],
        functools.partial(large_recordings.save_as_ranks, trace),
        lambda path, count: _report(path, count * _KERNELS_IN_A_RANK),
    )
    for count, each in costs.items():
        _show_costs(f"{count:,} ranks, whose rows are {count * rank_bytes / 1e6:,.0f} MB", each)


def hang() -> None:
    """`pynvmlx report` of jobs in which one rank never entered a collective."""
    costs = _costs_by_ranks(
        [250, 1000],
        large_recordings.save_as_hang,
        lambda path, _: _command("report", path, prints="Hang: rank 0 never entered"),
    )
    for count, each in costs.items():
        _show_costs(f"{count:,} ranks", each)


def ranks_on_cores() -> None:
    """`pynvmlx report` on one core and on all, of a few large ranks and of many small ones."""
    everywhere = os.sched_getaffinity(0)
    for count, kernels in (16, 500_000), (1000, _KERNELS_IN_A_RANK):
        seconds = collections.defaultdict(list)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "run")
            large_recordings.save_as_ranks(large_recordings.repeated(kernels), path, count)
            for _, cores in alternate([1, len(everywhere)], 3):
                os.sched_setaffinity(0, sorted(everywhere)[:cores])
                try:
                    seconds[cores].append(_command("report", path).seconds)
                finally:
                    os.sched_setaffinity(0, everywhere)
        for cores, each in seconds.items():
            show(f"{count:,} ranks of {kernels:,} on {cores}, s", interval(each, form="{:.2f}"))
        show("    speed-up", interval(seconds[1], over=seconds[len(everywhere)], form="{:.2f}"))


def exporting() -> None:
    """`pynvmlx export` to Perfetto of a million kernels, with their ranges, copies and samples."""
    trace = large_recordings.repeated(_MILLION)
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "run.pnx"), Path(folder, "run.pftrace")
        trace.save(source)
        costs = [_command("export", source, "-o", target) for _ in range(3)]
        _show_costs(f"{len(trace.kernels):,} kernels and {len(trace.ranges):,} ranges", costs)
        for path in source, target:
            show(f"the {path.suffix}, MB", f"{path.stat().st_size / 1e6:.1f}")


def exporting_threads() -> None:
    """`pynvmlx export` of 30,000 threads to Perfetto, against the page."""
    seconds = collections.defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        large_recordings.on_threads(30_000).save(source := Path(folder, "run.pnx"))
        for _, suffix in alternate([".pftrace", ".html"], 3):
            seconds[suffix].append(_cpu_seconds("export", source, "-o", source.with_suffix(suffix)))
    for suffix, each in seconds.items():
        show(f"{suffix}, CPU s", interval(each, form="{:.2f}"))
    show("    ratio", interval(seconds[".pftrace"], over=seconds[".html"], form="{:.2f}"))
