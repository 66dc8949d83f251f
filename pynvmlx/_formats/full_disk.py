"""Add the folder's name to a "disk full" error, since the system's error names none."""

import contextlib
import errno
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def naming(folder: Path | str, kind: str, advice: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        message = f"This {kind} is full ({os.strerror(error.errno)}). Free some space, or {advice}."
        raise OSError(error.errno, message, str(folder)) from None


def naming_the_temporary_folder() -> contextlib.AbstractContextManager[None]:
    return naming(tempfile.gettempdir(), "temporary folder", "name another in TMPDIR")
