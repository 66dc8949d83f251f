"""`pynvmlx diff`: what got slower or faster between two recordings."""

import argparse
import contextlib
from collections.abc import Iterator
from typing import Any

from pynvmlx._analysis.diff.comparison import compare, sides
from pynvmlx._analysis.steps.finder import find_steps
from pynvmlx._analysis.summary import workers
from pynvmlx._analysis.summary.scan import StepChoice
from pynvmlx._base.errors import Error
from pynvmlx._cli import reading
from pynvmlx._report import diff_json, diff_notes
from pynvmlx._report.text.diff import print_comparison
from pynvmlx._report.text.printing import new_console

_FAILED = 3


def _for_each_side(flag: str, values: list[Any] | None, default: Any) -> list[Any]:
    if values and len(values) > 2:
        raise Error(
            f"{flag} is given once for both recordings, or twice: for BEFORE and for AFTER."
        )
    return (values or [default]) * (2 // len(values or [default]))


@contextlib.contextmanager
def _naming(label: str) -> Iterator[None]:
    try:
        yield
    except Error as error:  # An error about a selection does not say which recording it is.
        raise Error(f"{label}: {error}") from None


def run(arguments: argparse.Namespace) -> int:
    paths, labels = (arguments.before, arguments.after), ("BEFORE", "AFTER")
    ranges, skips = (
        _for_each_side("--range", arguments.range, None),
        _for_each_side("--skip", arguments.skip, 0),
    )
    with reading.progress() as follow, workers.allowed():
        opened, steps = [], []
        captures = _for_each_side("--capture", arguments.capture, None)
        for label, path, capture in zip(labels, paths, captures, strict=True):
            with _naming(label):
                opened.append(follow(reading.open_recording(arguments, [path], capture=capture)))
        for label, batches, choice in zip(
            labels, opened, map(StepChoice, ranges, skips), strict=True
        ):
            with _naming(label):
                steps.append(find_steps(batches, choice))
        options = {"libraries": arguments.libraries, "ranks": arguments.ranks}
        before, after = sides(opened, steps, arguments.by, **options)
    comparison = compare(before, after, arguments.by, arguments.fail_above)
    console = new_console()
    if arguments.json:
        diff_json.write(comparison, paths, console.file, arguments.top)
    else:
        print_comparison(comparison, paths, console, arguments.top)
    verdict = diff_notes.verdict(comparison)
    if verdict == "not_judged":
        raise Error("--fail-above cannot judge these recordings, for the reasons in the output.")
    return _FAILED if verdict == "failed" else 0
