"""Open a recording as a command's flags ask, and show progress while it is read."""

import argparse
import contextlib
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from pynvmlx._analysis.steps.finder import find_steps
from pynvmlx._analysis.summary.scan import AUTOMATIC, StepChoice
from pynvmlx._api import loading
from pynvmlx._base.errors import Error
from pynvmlx._model.batches import ALL_TIME, Batches, Window
from pynvmlx._model.tables import Table, Tables


def open_recording(
    arguments: argparse.Namespace, paths: object = None, **own: Any
) -> loading.Opened:
    """Open `paths`, or by default the command's `recording` argument. `own` replaces flags."""
    arguments = argparse.Namespace(**vars(arguments) | own)
    try:
        return loading.open_recording(
            paths or arguments.recording,
            arguments.ranks,
            arguments.start,
            arguments.end,
            capture=arguments.capture,
            columns=arguments.columns,
            timezone=arguments.timezone,
            day_first=arguments.day_first,
            keeps_commands=not arguments.no_command_line,
            keeps_source=not arguments.no_source,
        )
    except ValueError as error:
        raise Error(error) from None


def step_choice(arguments: argparse.Namespace) -> StepChoice:
    return StepChoice(arguments.range, arguments.skip or 0)


def narrow_to_steps(arguments: argparse.Namespace, follow: Callable[[Batches], Batches]) -> None:
    """Turn --range and --skip into the --start and --end of the steady steps, for a timeline."""
    if (choice := step_choice(arguments)) == AUTOMATIC:
        return
    recording = open_recording(arguments)
    windows = [each.span for each in find_steps(follow(recording), choice).judged.values()]
    if not windows:
        raise Error("The recording has no steady step to keep.")
    # The times count from the start of the whole recording.
    if arguments.ranks or arguments.start or arguments.capture is not None:
        recording = open_recording(arguments, ranks=None, start=None, capture=None)
    arguments.capture = None
    origin_ns = recording.metadata.start_ns
    arguments.start = (min(start for start, _ in windows) + 1 - origin_ns) / 1e9
    arguments.end = (max(end for _, end in windows) - origin_ns) / 1e9


def page_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """The options of the HTML page that follow from the command's flags."""
    names = [os.path.basename(os.path.abspath(path)) for path in arguments.recording]
    return {
        "title": names[0] + (f" and {len(names) - 1:,} more" if len(names) > 1 else ""),
        "libraries": arguments.libraries,
        # The chosen ranks may have started later than the recording.
        "start_s": (arguments.start or 0)
        if (arguments.ranks, arguments.capture) == (None, None)
        else None,
    }


class _WithProgress:
    def __init__(self, batches: Batches, show: Callable[[str], None]) -> None:
        self._batches, self._show = batches, show
        self._begun: set[int] = set()

    @property
    def metadata(self) -> Tables:
        return self._batches.metadata

    def cuts(self, processes: Sequence[int]) -> list[int]:
        return self._batches.cuts(processes)

    def of_process(self, process: int, window: Window = ALL_TIME) -> Tables:
        self._begun.add(process)
        processes = self.metadata.rows["processes"]
        start, end = processes[["start_ns", "end_ns"]][process].tolist()
        done = f", {(window[0] - start) / (end - start):.0%}" if start < window[0] < end else ""
        self._show(f"Reading process {len(self._begun):,} of {len(processes):,}{done}")
        return self._batches.of_process(process, window)

    def samples_of(self, device: int) -> Table:
        self._show(f"Reading the samples of GPU {device:,}")
        return self._batches.samples_of(device)


@contextlib.contextmanager
def progress() -> Iterator[Callable[[Batches], Batches]]:
    """Yield a wrapper for batches that shows a progress line on a terminal."""
    if not (sys.stderr and sys.stderr.isatty()):
        yield lambda batches: batches
        return
    from rich.console import Console

    with Console(stderr=True).status("Opening the recording", spinner="line") as status:
        yield lambda batches: _WithProgress(batches, status.update)
