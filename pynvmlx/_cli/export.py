"""`pynvmlx export`: write a recording as one file, for a viewer or to copy home."""

import argparse
import sys

from pynvmlx._cli import reading
from pynvmlx._errors import Error
from pynvmlx._formats import exporting
from pynvmlx._formats.pnx import writer
from pynvmlx._losses import LossReporter


def run(arguments: argparse.Namespace) -> int:
    path = arguments.output
    try:
        write = exporting.writer_for(path)
    except ValueError as error:
        raise Error(error) from None
    is_whole = (arguments.ranks, arguments.start, arguments.end) == (None, None, None)
    with reading.progress() as follow:
        recording = reading.open_recording(arguments)
        if path.exists() and any(path.samefile(original) for original in recording.index.files):
            raise Error(f"{path} is a part of the recording that is read. Choose another name.")
        if arguments.no_source:
            recording.drop_source()
        with exporting.replacing(path) as file:
            if write is writer.write and is_whole and not arguments.no_source:
                writer.copy(recording.index, recording.symbols, file)
            else:
                write(follow(recording), file)
    LossReporter().report(recording.outline.losses)
    print(f"Wrote {path} ({path.stat().st_size:,} bytes).", file=sys.stderr)
    return 0
