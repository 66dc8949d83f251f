"""`pynvmlx diff`: what got slower or faster between two recordings."""

import argparse

from pynvmlx._analysis.diff.comparison import compare, side
from pynvmlx._base.errors import Error
from pynvmlx._cli import reading
from pynvmlx._model.batches import Batches
from pynvmlx._report import diff_json, diff_notes
from pynvmlx._report.text.diff import print_comparison
from pynvmlx._report.text.printing import new_console

_FAILED = 3


def _open(arguments: argparse.Namespace, label: str, path: str) -> Batches:
    try:
        return reading.open_recording(arguments, [path])
    except Error as error:  # An error about a selection does not say which recording it is.
        raise Error(f"{label}: {error}") from None


def run(arguments: argparse.Namespace) -> int:
    paths = arguments.before, arguments.after
    with reading.progress() as follow:
        opened = _open(arguments, "BEFORE", paths[0]), _open(arguments, "AFTER", paths[1])
        before, after = (
            side(
                follow(batches), arguments.by, libraries=arguments.libraries, ranks=arguments.ranks
            )
            for batches in opened
        )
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
