"""What the commands that read a recording share."""

import argparse

from pynvmlx import _loading
from pynvmlx._errors import Error
from pynvmlx._formats.pnx.reader import Recording


def open_recording(arguments: argparse.Namespace) -> Recording:
    try:
        return _loading.open_recording(
            arguments.recording, arguments.ranks, arguments.start, arguments.end
        )
    except ValueError as error:
        raise Error(error) from None
