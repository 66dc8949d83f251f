"""`pynvmlx export`: write a recording for a viewer, for another tool, or to copy home."""

import argparse
import itertools
import sys
from pathlib import Path

from pynvmlx._api import exporting as _exporting
from pynvmlx._base.errors import Error
from pynvmlx._base.formatting import counted
from pynvmlx._base.secrets import mask_command, mask_source
from pynvmlx._cli import reading, writing
from pynvmlx._formats.pnx import writer
from pynvmlx._formats.pnx.reader import Recording
from pynvmlx._formats.writers.shared.files import replacing
from pynvmlx._model.losses import LossReporter


def _holds_secret(recording: Recording) -> bool:
    """Only the tables are masked, so such a recording's chunks must not be copied as they are."""
    index = recording.index
    commands = {source.facts.command or "" for source in index.sources.values()}
    named = (index.stacks.symbols | recording.symbols.found).values()
    lines = {frame.source or "" for frame in itertools.chain(index.stacks.tree.frames, *named)}
    return any(mask_command(command) != command for command in commands) or any(
        mask_source(line) != line for line in lines
    )


def _extent(path: Path) -> str:
    if not path.is_dir():
        return f"{path.stat().st_size:,} bytes"
    sizes = [file.stat().st_size for file in path.rglob("[!.]*") if file.is_file()]
    return f"a folder of {counted(len(sizes), 'file')}, {sum(sizes):,} bytes"


def _write_page(arguments: argparse.Namespace) -> int:
    """The same as that of `report --html`."""
    from pynvmlx._cli import pages

    options = argparse.Namespace(**vars(arguments) | {"libraries": False})
    pages.export(options, arguments.output)
    return 0


def run(arguments: argparse.Namespace) -> int:
    path = arguments.output
    try:
        export = _exporting.exporter_for(path, arguments.table)
    except ValueError as error:
        raise Error(error) from None
    if (suffix := _exporting.suffix_of(path)) == _exporting.PAGE:
        return _write_page(arguments)
    is_whole = (arguments.ranks, arguments.start, arguments.end) == (None, None, None)
    is_copy = (
        is_whole and not (arguments.no_source or arguments.no_command_line) and suffix == ".pnx"
    )
    remarks = []
    with writing.unwinding_when_terminated(), reading.progress() as follow:
        recording = reading.open_recording(arguments)
        writing.refuse_own_input(path, recording.files)
        if is_copy and isinstance(recording, Recording) and not _holds_secret(recording):
            with replacing(path) as file:
                writer.copy(recording.index, recording.symbols, file)
        else:
            remarks = export(follow(recording), path)
    LossReporter().report(recording.metadata.losses, remarks)
    print(f"Wrote {path} ({_extent(path)}).", file=sys.stderr)
    return 0
