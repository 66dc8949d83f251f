"""What the commands that read a recording share."""

import argparse
import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence

from pynvmlx import _loading
from pynvmlx._errors import Error
from pynvmlx._pieces import ALWAYS, Pieces, Stretch
from pynvmlx._tables import Table, Tables


def open_recording(arguments: argparse.Namespace, paths: object = None) -> _loading.Opened:
    """The command's recording, or else `paths`, as the flags for reading ask."""
    try:
        return _loading.open_recording(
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
    def __init__(self, pieces: Pieces, show: Callable[[str], None]) -> None:
        self._pieces, self._show = pieces, show
        self._begun: set[int] = set()

    @property
    def outline(self) -> Tables:
        return self._pieces.outline

    def cuts(self, processes: Sequence[int]) -> list[int]:
        return self._pieces.cuts(processes)

    def of_process(self, process: int, stretch: Stretch = ALWAYS) -> Tables:
        self._begun.add(process)
        processes = self.outline.rows["processes"]
        start, end = processes[["start_ns", "end_ns"]][process].tolist()
        done = f", {(stretch[0] - start) / (end - start):.0%}" if start < stretch[0] < end else ""
        self._show(f"Reading process {len(self._begun):,} of {len(processes):,}{done}")
        return self._pieces.of_process(process, stretch)

    def samples_of(self, device: int) -> Table:
        self._show(f"Reading the samples of GPU {device:,}")
        return self._pieces.samples_of(device)


@contextlib.contextmanager
def progress() -> Iterator[Callable[[Pieces], Pieces]]:
    """On a terminal, a line that tells which of the pieces given to the function is being read."""
    if not (sys.stderr and sys.stderr.isatty()):
        yield lambda pieces: pieces
        return
    from rich.console import Console

    with Console(stderr=True).status("Opening the recording", spinner="line") as status:
        yield lambda pieces: _Followed(pieces, status.update)
