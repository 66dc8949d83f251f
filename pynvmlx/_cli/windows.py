"""Wildcard expansion and broken-pipe detection, which Windows leaves to the program."""

import errno
import glob
import os
import stat
from collections.abc import Iterable


def expanded(paths: Iterable[str]) -> list[str]:
    """Replace each pattern such as `rank*.json` by the files that it matches, if any."""
    return [
        match
        for path in paths
        # On Windows a bracket is an ordinary character in a name, and * and ? cannot occur in one.
        for match in sorted(glob.glob(path.replace("[", "[[]"))) or [path]
    ]


def is_closed_pipe(error: Exception) -> bool:
    """Windows reports a write to a closed pipe as EINVAL."""
    if isinstance(error, OSError) and error.errno == errno.EINVAL and error.filename is None:
        return stat.S_ISFIFO(os.fstat(1).st_mode)
    return isinstance(error, BrokenPipeError)
