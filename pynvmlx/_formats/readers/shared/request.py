"""What a reader is asked for, and how it declines."""

import datetime
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from pynvmlx._base.errors import FormatError
from pynvmlx._formats.readers import READERS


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
    *others, last = (reader.description for reader in READERS)
    return UnrelatedFileError(
        f"it is {what}. Give a .pnx file, the folder that `pynvmlx record` wrote, "
        f"{', '.join(others)}, or {last}"
    )
