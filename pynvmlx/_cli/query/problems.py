"""Exit statuses, and messages on standard error."""

import contextlib
import os
import select
import sys

from pynvmlx._base.errors import Error

# These are nvidia-smi's exit statuses. Those below 255 are also NVML's return codes.
BAD_ARGUMENT, NOT_FOUND, NO_LIBRARY, OTHER_FAILURE = 2, 6, 12, 255


class QueryError(Error):
    """Ends the command with its message and this exit status."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


def remark(message: str) -> None:
    """Print to standard error unless that would block: it may be the pipe that has stalled."""
    if sys.stderr is None:
        return
    with contextlib.suppress(OSError):
        if select.select([], [sys.stderr], [], 1)[1]:
            os.write(sys.stderr.fileno(), f"pynvmlx: {message}\n".encode(errors="backslashreplace"))
