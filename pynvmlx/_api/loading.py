"""Open recordings, and other tools' files."""

import datetime
import functools
import operator
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Protocol, SupportsIndex

from pynvmlx._api.trace import Trace
from pynvmlx._base import checks
from pynvmlx._base.secrets import mask_command, mask_source
from pynvmlx._formats.job.opening import Converted, OneFile, open_job
from pynvmlx._formats.readers.shared.log_options import log_options
from pynvmlx._model.batches import Batches
from pynvmlx._model.losses import LossReporter
from pynvmlx._model.tables import Tables

Location = str | os.PathLike[str]


class Opened(Batches, Protocol):
    """A job in files of any format."""

    @property
    def files(self) -> list[Path]:
        """The files that are read."""

    def whole(self) -> Tables:
        """Read all the selected rows into memory."""


def _paths(path: Any) -> list[Path]:
    is_several = isinstance(path, Iterable) and not isinstance(path, str | bytes)
    paths = [checks.path(each) for each in (path if is_several else [path])]
    if not paths:
        raise ValueError("path is an empty list; name at least one recording")
    return paths


def _ranks(ranks: Any) -> set[int] | None:
    if ranks is None:
        return None
    try:
        return set(map(operator.index, ranks if isinstance(ranks, Iterable) else [ranks]))
    except TypeError:
        raise TypeError(f"ranks must be a number or several numbers, not {ranks!r}") from None


def redact(metadata: Tables, *, keeps_commands: bool, keeps_source: bool) -> None:
    """Mask or drop text in place, since every batch shares the metadata's job and tables."""

    def redacting(mask: Callable[[str], str], is_kept: bool) -> Callable[[str | None], str | None]:
        return functools.cache(lambda text: mask(text) if is_kept and text is not None else None)

    command, source = (
        redacting(mask_command, keeps_commands),
        redacting(mask_source, keeps_source),
    )
    processes, frames = metadata.rows["processes"], metadata.rows["frames"]
    processes["command"] = list(map(command, processes["command"]))
    frames["source"] = list(map(source, frames["source"]))
    if metadata.job:
        metadata.job.command = command(metadata.job.command)


def open_recording(
    path: Any,
    ranks: Any = None,
    start: Any = None,
    end: Any = None,
    *,
    capture: Any = None,
    columns: Any = None,
    timezone: Any = None,
    day_first: Any = None,
    keeps_commands: bool = True,
    keeps_source: bool = True,
) -> Opened:
    """Open without reading rows. Secrets in older recordings and other tools' files are masked."""
    start_ns = None if start is None else checks.nanoseconds("start", start, allow_zero=True)
    end_ns = None if end is None else checks.nanoseconds("end", end)
    if start_ns is not None and end_ns is not None and end_ns <= start_ns:
        raise ValueError(f"end must be later than start, but is {end!r} against {start!r}")
    if capture is not None and (start, end) != (None, None):
        raise ValueError("A capture has its own start and end, so choose one or the other.")
    capture = None if capture is None else operator.index(capture)
    log = log_options(columns, timezone, day_first)
    opened = open_job(_paths(path), _ranks(ranks), start_ns or None, end_ns, log, capture)
    redact(opened.metadata, keeps_commands=keeps_commands, keeps_source=keeps_source)
    return opened


def load(
    path: Location | Iterable[Location],
    ranks: SupportsIndex | Iterable[SupportsIndex] | None = None,
    start: float | None = None,
    end: float | None = None,
    *,
    capture: SupportsIndex | None = None,
    columns: str | Iterable[str] | None = None,
    timezone: str | datetime.tzinfo | None = None,
    day_first: bool | None = None,
) -> Trace:
    """Read a file, a job's folder, or a list of these as one job.

    A file is a .pnx, an SQLite file of nvprof or Nsight Systems, a trace of torch.profiler or
    jax.profiler, or a CSV log of nvidia-smi. It is known by its content, and may be gzipped.

    Args:
        ranks: Read only the processes of these ranks.
        start, end: Read only the rows that overlap this time, in seconds from the start of the
            recording. Those rows are kept whole.
        capture: Read only the capture with this number.
        columns: The fields of a log that has no header, as they followed `--query-gpu=`.
        timezone: That of a log's timestamps, such as "UTC", "+09:00" or "Asia/Tokyo". By default
            it is this machine's.
        day_first: Whether 01/02/2026 in a log is in February. It is needed only if no date tells.

    What looks like a secret in a command line or a source line is masked.
    What is cut short or damaged gives a `LossWarning`, and is counted in `Trace.losses`.
    """
    opened = open_recording(
        path,
        ranks,
        start,
        end,
        capture=capture,
        columns=columns,
        timezone=timezone,
        day_first=day_first,
    )
    tables = opened.whole()
    # For another tool's file, a count of damaged parts says little without the reason.
    has_reasons = tables.losses["damaged"] and isinstance(opened, OneFile | Converted)
    LossReporter().report(tables.losses, [" ".join(tables.notes)] if has_reasons else ())
    return Trace(tables)
