"""Open a recording as a command's flags ask, and show progress while it is read."""

import argparse
import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from pynvmlx._analysis.steps.finder import find_steps
from pynvmlx._analysis.summary.scan import AUTOMATIC, StepChoice
from pynvmlx._api import loading
from pynvmlx._base.errors import Error
from pynvmlx._base.progress import report
from pynvmlx._cli import progress_line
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
    """Reports the share of the processes' time that has been read. A command may read it again."""

    def __init__(self, batches: Batches) -> None:
        self._batches = batches
        self._spans = batches.metadata.rows["processes"][["start_ns", "end_ns"]].tolist()
        self._read_until: dict[int, int] = {}
        self._passes, self._done = 1, 0.0

    @property
    def metadata(self) -> Tables:
        return self._batches.metadata

    def cuts(self, processes: Sequence[int]) -> list[int]:
        return self._batches.cuts(processes)

    def of_process(self, process: int, window: Window = ALL_TIME) -> Tables:
        if window[0] < self._read_until.get(process, window[0]):
            self._read_until.clear()
            self._passes, self._done = self._passes + 1, 0.0
        again = f" (pass {self._passes})" * (self._passes > 1)
        report(f"Reading the rows{again}", self._done, len(self._spans))
        start, end = self._spans[process]
        own_ns = max(min(window[1], end + 1) - max(window[0], start), 0)
        self._done += own_ns / max(end + 1 - start, 1)
        self._read_until[process] = window[1]
        return self._batches.of_process(process, window)

    def samples_of(self, device: int) -> Table:
        report("Reading the samples", device, len(self.metadata.rows["devices"]))
        return self._batches.samples_of(device)


@contextlib.contextmanager
def progress() -> Iterator[Callable[[Batches], Batches]]:
    """Show progress on a terminal. Yield a wrapper that reports how far batches are read."""
    with progress_line.shown("Opening the recording"):
        yield _WithProgress
