"""Exit statuses, and remarks on standard error."""

import contextlib
import os
import select
import sys

from pynvmlx._base.errors import Error

# As nvidia-smi numbers them. Those under 255 are NVML's statuses too.
BAD_ARGUMENT, NOT_FOUND, NO_LIBRARY, OTHER_FAILURE = 2, 6, 12, 255


class QueryError(Error):
    """Ends the command with its message and this exit status."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


def remark(message: str) -> None:
    """Say something if standard error takes it: it may be the very pipe that has stalled."""
    if sys.stderr is None:
        return
    with contextlib.suppress(OSError):
        if select.select([], [sys.stderr], [], 1)[1]:
            os.write(sys.stderr.fileno(), f"pynvmlx: {message}\n".encode(errors="backslashreplace"))
