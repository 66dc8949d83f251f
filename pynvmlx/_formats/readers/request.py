"""What a reader is asked for, and how it declines."""

import datetime
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from pynvmlx._base.errors import FormatError


class LogOptions(NamedTuple):
    """What a CSV log may not say of itself."""

    columns: tuple[str, ...] | None = None
    #: None is this machine's.
    timezone: datetime.tzinfo | None = None
    day_first: bool | None = None


class Request(NamedTuple):
    path: Path
    log: LogOptions = LogOptions()
    #: Whether the file is the whole job.
    is_alone: bool = True
    #: For a file that does not tell its own.
    rank: int = -1
    #: A reader may leave out the rows of other ranks than these.
    ranks: Collection[int] | None = None

    def wants(self, rank: int) -> bool:
        return self.ranks is None or rank in self.ranks


class UnrelatedFileError(FormatError):
    """The file is no profile or log at all, which in a folder is no damage."""


def unrelated(what: str) -> UnrelatedFileError:
    return UnrelatedFileError(
        f"it is {what}. Give a .pnx file, the folder that `pynvmlx record` wrote, an SQLite file "
        "of nvprof or Nsight Systems, a trace of torch.profiler or jax.profiler, or a CSV log of "
        "nvidia-smi"
    )
