"""How `record` speaks to the user, and fails."""

import contextlib
import os
import sys

from pynvmlx._base.errors import Error

# The statuses of env and timeout, which leave the low ones to the command.
OUR_FAILURE, NOT_EXECUTABLE, NOT_FOUND = 125, 126, 127


class StartError(Error):
    """The job was not started."""

    def __init__(self, message: str, status: int = OUR_FAILURE) -> None:
        super().__init__(message)
        self.status = status


def remark(message: str) -> None:
    """A job must not fail because its standard error is closed or full."""
    if sys.stderr is None:  # Its number may be a file of ours by now.
        return
    with contextlib.suppress(OSError):
        os.write(2, os.fsencode(f"pynvmlx: {message}\n"))
