"""The messages and exit statuses of `record`."""

import contextlib
import os
import sys

from pynvmlx._base.errors import Error

# As in env and timeout, high statuses are ours, and the low ones are left to the command.
OUR_FAILURE, NOT_EXECUTABLE, NOT_FOUND = 125, 126, 127


class StartError(Error):
    """The job was not started."""

    def __init__(self, message: str, status: int = OUR_FAILURE) -> None:
        super().__init__(message)
        self.status = status


def remark(message: str) -> None:
    """Print to standard error. A job must not fail because that is closed or full."""
    if sys.stderr is None:  # Descriptor 2 may be one of our own files by now.
        return
    with contextlib.suppress(OSError):
        os.write(2, os.fsencode(f"pynvmlx: {message}\n"))
