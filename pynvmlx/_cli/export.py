"""`pynvmlx export`: write a recording for a viewer, for another tool, or to copy home."""

import argparse
import functools
import itertools
from pathlib import Path

from pynvmlx._api.exporting import Exporter, export_page, exporter_for, suffix_of
from pynvmlx._base.errors import Error
from pynvmlx._base.secrets import mask_command, mask_source
from pynvmlx._cli import reading, writing
from pynvmlx._formats.pnx import compacting
from pynvmlx._formats.pnx.reader import Recording
from pynvmlx._formats.writers.shared.files import replacing
from pynvmlx._model.losses import LossReporter
from pynvmlx._report import prose


def _holds_secret(recording: Recording) -> bool:
    """Secrets are masked only in tables, so chunks that hold one must not be copied unchanged."""
    index = recording.index
    commands = {source.facts.command or "" for source in index.sources.values()}
    named = (index.stacks.symbols | recording.symbols.found).values()
    lines = {frame.source or "" for frame in itertools.chain(index.stacks.tree.frames, *named)}
    return any(mask_command(command) != command for command in commands) or any(
        mask_source(line) != line for line in lines
    )


def write(arguments: argparse.Namespace, path: Path, export: Exporter) -> int:
    """Read the command's recording and write it to `path`."""
    if not path.parent.exists():  # Opening another tool's large file can take minutes.
        raise Error(f"{path}: No such file or directory")
    with reading.progress() as follow:
        reading.narrow_to_steps(arguments, follow)
    is_page = export is export_page
    if is_page:
        export = functools.partial(export_page, **reading.page_options(arguments))
    is_whole = (arguments.ranks, arguments.start, arguments.end, arguments.capture) == (None,) * 4
    is_unchanged = is_whole and not (arguments.no_source or arguments.no_command_line)
    is_copy = is_unchanged and not is_page and suffix_of(path) == ".pnx"
    remarks = []
    with writing.unwinding_when_terminated(), reading.progress() as follow:
        recording = reading.open_recording(arguments)
        writing.refuse_own_input(path, recording.files)
        if is_copy and isinstance(recording, Recording) and not _holds_secret(recording):
            with replacing(path) as file:
                compacting.copy(recording.index, recording.symbols, file)
        else:
            remarks = export(follow(recording), path)
    LossReporter().report({}, [*prose.losses(recording.metadata), *remarks])
    writing.announce(path)
    return 0


def run(arguments: argparse.Namespace) -> int:
    try:
        export = exporter_for(arguments.output, arguments.table)
    except ValueError as error:
        raise Error(error) from None
    return write(arguments, arguments.output, export)
