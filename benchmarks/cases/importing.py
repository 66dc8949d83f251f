"""How long other tools' files take to load and summarise, against the programs made for them.

`tools/install-judges` installs those, and prints the variables that name them. PYNVMLX_KERNELS is
the number of kernels that they get, and we also get ten times as many. PYNVMLX_ROUNDS is the number
of runs of each. The JSON takes a kilobyte a kernel in the temporary folder.
"""

import collections
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from data import large_recordings, other_formats
from harness.timing import Cost, alternate, interval, show

import pynvmlx

_LOAD, _REPORT = "load and summary", "pynvmlx report"

# A child inherits its parent's peak memory, so a small process starts it.
_MEASURER = """
import resource, subprocess, sys, time
start = time.perf_counter()
status = subprocess.call(sys.argv[1:])
print()
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)
sys.exit(status)
"""
_OUR_TOTAL = "import sys, pynvmlx; print(pynvmlx.load(sys.argv[1]).summary()['total_ns'].sum())"
# HTA's kernel breakdown does more than sum the kernels, so only its loading is timed.
_HTA_COUNT = """
import sys
from hta.trace_analysis import TraceAnalysis
events = TraceAnalysis(trace_dir=sys.argv[1]).t.get_trace(0)
print(events[events["stream"] > 0].groupby("name")["dur"].agg(["count", "sum"])["count"].sum())
"""


class _Way(NamedTuple):
    """A command to time, including its start-up, and a check of its output."""

    words: list[str | Path]
    is_right: Callable[[str], bool]

    def run(self, folder: str) -> Cost:
        child = subprocess.run(
            [sys.executable, "-S", "-c", _MEASURER, *self.words],
            env=os.environ | {"HOME": folder, "TMPDIR": folder},
            capture_output=True,
            text=True,
        )
        printed, _, cost = child.stdout.rstrip().rpartition("\n")
        if child.returncode or not self.is_right(printed):
            raise RuntimeError(f"{self.words} failed, or is wrong:\n{child.stdout}{child.stderr}")
        return Cost(float(cost.split()[0]), int(cost.split()[1]))


def _prints(number: int) -> Callable[[str], bool]:
    return lambda text: text.split()[-1:] == [str(number)]


def _ours(path: Path, sums: Any) -> dict[str, _Way]:
    total = _prints(sums["total_ns"].sum())
    report: list[str | Path] = [sys.executable, "-m", "pynvmlx", "report", "--all", path]
    return {
        _LOAD: _Way([sys.executable, "-c", _OUR_TOTAL, path], total),
        _REPORT: _Way(report, lambda text: f" {sums['count'][0]:,} " in text),
    }


def _nsys(program: str, path: Path, sums: Any) -> _Way:
    def is_right(text: str) -> bool:
        rows = json.loads(text[text.index("\n[") :])
        return [row["Total Time (ns)"] for row in rows] == list(sums["total_ns"])

    return _Way([program, "stats", "-r", "cuda_gpu_kern_sum", "-f", "json", path], is_right)


def _hta(python: str, path: Path, sums: Any) -> _Way:
    """The tool rounds times to microseconds, so only its count can be checked."""
    return _Way([python, "-c", _HTA_COUNT, path.parent], _prints(sums["count"].sum()))


class _Peer(NamedTuple):
    label: str
    variable: str
    way: Callable[[str, Path, Any], _Way]


def _show_ratios(label: str, above: list[Cost], below: list[Cost]) -> None:
    times, peaks = (
        interval([cost[at] for cost in above], over=[cost[at] for cost in below], form="{:.2f}")
        for at in (0, 1)
    )
    show(f"    {label}", f"{times} in time, {peaks} in memory")


def _compare(name: str, write: Callable[[pynvmlx.Trace, Path], None], peer: _Peer) -> None:
    few = int(os.environ.get("PYNVMLX_KERNELS", 1_000_000))
    many, rounds = 10 * few, int(os.environ.get("PYNVMLX_ROUNDS", 3))
    ways: dict[tuple[str, int], _Way] = {}
    costs = collections.defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        for kernels in few, many:
            trace = large_recordings.repeated(kernels, only_kernels=True)
            (path := Path(folder, str(kernels), name)).parent.mkdir()
            write(trace, path)
            sums = trace.summary()
            del trace
            show(f"the file of {kernels:,} kernels, MB", f"{path.stat().st_size / 1e6:,.0f}")
            ways |= {(label, kernels): way for label, way in _ours(path, sums).items()}
            if kernels == few and (program := os.environ.get(peer.variable)):
                ways[peer.label, few] = peer.way(program, path, sums)
        for _, key in alternate(list(ways), rounds):
            costs[key].append(ways[key].run(folder))
    for label, kernels in sorted(ways):
        seconds, peaks = zip(*costs[label, kernels], strict=True)
        figure = f"{interval(seconds, form='{:.2f}')}, in {max(peaks) / 1e6:,.0f} MB"
        show(f"{label} of {kernels:,} kernels, s", figure)
        if kernels == many:
            _show_ratios("ten times the size over one", costs[label, many], costs[label, few])
        elif label != peer.label and (peer.label, few) in ways:
            _show_ratios(f"{peer.label} over it", costs[peer.label, few], costs[label, few])
    if (peer.label, few) not in ways:
        show(peer.label, f"left out, as {peer.variable} is not set")


def from_nsys() -> None:
    """pynvmlx also matches each kernel to its launch. `nsys stats` reads only the kernels."""
    _compare("run.sqlite", other_formats.write_nsys, _Peer("nsys stats", "PYNVMLX_NSYS", _nsys))


def against_json() -> None:
    """CPU time of `pynvmlx.load` and of `json.load` in one process, on kernels and their calls."""
    kernels, seconds = 200_000, collections.defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "run.json")
        other_formats.write_kineto(large_recordings.repeated(kernels, only_kernels=True), path)
        show(f"the file of {kernels:,} kernels, MB", f"{path.stat().st_size / 1e6:,.0f}")
        ways: dict[str, Callable[[], object]] = {
            "pynvmlx.load": lambda: pynvmlx.load(path),
            "json.load": lambda: json.loads(path.read_text()),
        }
        for _, label in alternate(list(ways), 5):
            start = time.process_time()
            result = ways[label]()
            seconds[label].append(time.process_time() - start)
            del result
    for label, each in seconds.items():
        show(f"{label}, CPU s", interval(each, form="{:.2f}"))
    show("    ratio", interval(seconds["pynvmlx.load"], over=seconds["json.load"], form="{:.2f}"))


def from_kineto() -> None:
    peer = _Peer("HolisticTraceAnalysis", "PYNVMLX_HTA_PYTHON", _hta)
    _compare("run.json", other_formats.write_kineto, peer)
