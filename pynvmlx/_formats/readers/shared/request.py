"""The arguments of a reader, and the error for a file that is not a profile."""

import datetime
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from pynvmlx._base.errors import FormatError
from pynvmlx._formats.readers import READERS


class LogOptions(NamedTuple):
    """The user's options for what a CSV log may not state itself."""

    columns: tuple[str, ...] | None = None
    #: None means the local time zone.
    timezone: datetime.tzinfo | None = None
    day_first: bool | None = None


class Request(NamedTuple):
    path: Path
    log: LogOptions = LogOptions()
    #: True if the file is the whole job.
    is_alone: bool = True
    #: The rank to use if the file states none.
    rank: int = -1
    #: A reader may leave out the rows of other ranks than these.
    ranks: Collection[int] | None = None

    def wants(self, rank: int) -> bool:
        return self.ranks is None or rank in self.ranks


class UnrelatedFileError(FormatError):
    """The file is not a profile or a log. In a folder, it does not count as damage."""


def unrelated(what: str) -> UnrelatedFileError:
    *others, last = (reader.description for reader in READERS)
    return UnrelatedFileError(
        f"it is {what}. Give a .pnx file, the folder that `pynvmlx record` wrote, "
        f"{', '.join(others)}, or {last}"
    )
