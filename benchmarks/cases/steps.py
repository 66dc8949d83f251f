"""How often `diff` is right about steps, and what finding them adds to a report."""

import collections
import contextlib
import io
import itertools
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

from data import large_recordings
from harness.timing import alternate, interval, show

from pynvmlx._analysis.steps.finder import StepFinder
from pynvmlx._cli import main

_EQUAL_PAIRS, _PLANTED_PAIRS = 50, 10
_LIMIT_PERCENT = "5"
_VERDICTS = {0: "passed", 1: "not judged", 3: "failed"}
_KERNELS = 10_000_000

_JOB = f"""
import sys
sys.path.append({str(Path(__file__).resolve().parents[1])!r})
from harness import workloads
workloads.waiting_loop(*map(float, sys.argv[1:])).run()
"""


def _status(*words: str | Path) -> int:
    with contextlib.redirect_stdout(io.StringIO()):
        return main(list(map(str, words)))


def verdicts() -> None:
    """Each recording is a process of its own, and is compared with an equal run just before it."""
    planted = {"GPU": (0.1, 0.0), "host": (0.0, 0.1)}
    found: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    with tempfile.TemporaryDirectory() as folder:
        paths = (Path(folder, str(number)) for number in itertools.count())

        def record(*losses: float) -> Path:
            path = next(paths)
            words = ["record", "-q", "-o", str(path), "--", sys.executable, "-c", _JOB]
            subprocess.run([sys.executable, "-m", "pynvmlx", *words, *map(str, losses)], check=True)
            return path

        before = record()
        for number in range(_EQUAL_PAIRS):
            runs = {f"a tenth lost on the {where}": losses for where, losses in planted.items()}
            for label, losses in [*runs.items()] * (number < _PLANTED_PAIRS) + [("equal", ())]:
                after = record(*losses)
                status = _status("diff", before, after, "--fail-above", _LIMIT_PERCENT)
                found[label][_VERDICTS[status]] += 1
            before = after
    for label, counts in found.items():
        show(label, ", ".join(f"{counts[each]} {each}" for each in _VERDICTS.values()))


def cost() -> None:
    """A report in which the step finder gets no rows is the control."""
    seconds = collections.defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        for label, only_kernels in ("by their range", False), ("by their period", True):
            path = Path(folder, f"{label}.pnx")
            large_recordings.repeated(_KERNELS, only_kernels=only_kernels).save(path)
            for _, finds in alternate([False, True], 5):
                add = StepFinder.add if finds else lambda *_: None
                start = time.perf_counter()
                with mock.patch.object(StepFinder, "add", add):
                    if _status("report", path):
                        raise RuntimeError("the report failed")
                seconds[label, finds].append(time.perf_counter() - start)
            ratio = interval(seconds[label, True], over=seconds[label, False], form="{:.2f}")
            show(f"report with steps found {label} / without", ratio)
