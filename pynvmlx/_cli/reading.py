"""What the commands that read a recording share."""

import argparse
import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence

from pynvmlx._api import loading
from pynvmlx._base.errors import Error
from pynvmlx._model.batches import ALL_TIME, Batches, Window
from pynvmlx._model.tables import Table, Tables


def open_recording(arguments: argparse.Namespace, paths: object = None) -> loading.Opened:
    """The command's recording, or else `paths`, as the flags for reading ask."""
    try:
        return loading.open_recording(
            paths or arguments.recording,
            arguments.ranks,
            arguments.start,
            arguments.end,
            columns=arguments.columns,
            timezone=arguments.timezone,
            day_first=arguments.day_first,
            keeps_commands=not arguments.no_command_line,
            keeps_source=not arguments.no_source,
        )
    except ValueError as error:
        raise Error(error) from None


class _Followed:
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
    """On a terminal, a line that tells which of the pieces given to the function is being read."""
    if not (sys.stderr and sys.stderr.isatty()):
        yield lambda batches: batches
        return
    from rich.console import Console

    with Console(stderr=True).status("Opening the recording", spinner="line") as status:
        yield lambda batches: _Followed(batches, status.update)
