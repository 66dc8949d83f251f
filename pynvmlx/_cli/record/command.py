"""`pynvmlx record`: run a command, and record what it and its children do on the GPU."""

import argparse
import os
import shlex
import sys
import time
from typing import BinaryIO

from pynvmlx._base import launchers
from pynvmlx._base.errors import Error, LibraryNotFoundError
from pynvmlx._base.secrets import mask_command
from pynvmlx._cli import parser
from pynvmlx._cli.record import child, folder, forwarding, settings, signals, summary, symbols
from pynvmlx._cli.record.problems import OUR_FAILURE, StartError, remark
from pynvmlx._formats.pnx import chunks
from pynvmlx._native import discovery


def _check_libraries(program: str, words: list[str]) -> None:
    try:
        discovery.load_cuda()
    except LibraryNotFoundError:
        if not forwarding.may_run_elsewhere(program, words):
            raise
        remark("This host has no CUDA driver, so the hosts of the job will look for CUPTI.")
    else:
        discovery.load_cupti()


def _write(log: BinaryIO, data: bytes) -> None:
    while data:
        data = data[log.write(data) :]


def _open_log(
    log: BinaryIO, source: int, rank: int, arguments: argparse.Namespace, words: list[str]
) -> None:
    facts = {
        "role": "launcher",
        "rank": rank,
        "created_ns": time.time_ns(),
        "command": None if arguments.no_command_line else mask_command(shlex.join(words)),
        "flags": settings.flags(arguments, parser.build().parse_args(["record"])),
        "partial": arguments.delay > 0
        or arguments.duration is not None
        or settings.mode(arguments) > 0,
        "keeps_source": int(not arguments.no_source),
    }
    try:
        _write(log, chunks.FILE_HEADER + chunks.pack_object("facts", source, facts))
    except OSError as error:
        raise folder.unwritable(os.path.dirname(log.name), error) from None


def _symbol_chunks(symbolizer: symbols.Symbolizer, source: int) -> bytes:
    """Symbolize native frames. If this fails, they are symbolized when the recording is read."""
    try:
        with signals.interruptible():
            return symbolizer.chunks(source)
    except KeyboardInterrupt:
        pass
    except Exception as error:  # `record` must still exit with the job's status.
        remark(f"Symbolizing native frames failed: {error}")
    return b""


def _record(
    arguments: argparse.Namespace, given: child.InheritedState
) -> tuple[folder.LauncherFile, folder.Run, int]:
    words = arguments.words[1:] if arguments.words[:1] == ["--"] else arguments.words
    if not words:
        raise StartError("Name the command to record: pynvmlx record -o run -- python train.py")
    options, environment = settings.options(arguments), child.own_environment()
    program = child.find(words[0])
    added = settings.hooks(environment, with_nvtx=not arguments.no_nvtx)
    _check_libraries(program, words)

    run = folder.identify(environment, arguments.run_id)
    job_id = launchers.job_id(environment) or arguments.run_id or "local"
    wanted = folder.expand(arguments.output, job_id)
    launcher = folder.create_launcher_file(wanted, run)
    with launcher.file as log:
        source = chunks.new_source()
        _open_log(log, source, run.rank, arguments, words)
        if launcher.folder != wanted and run.rank <= 0:
            remark(f"{wanted} holds something else, so this run is recorded in {launcher.folder}.")
        added |= settings.variables(options, launcher.folder, run.id)
        words = forwarding.forward(program, words, environment, added)
        symbolizer = None
        # A program without Python has the native stacks of its allocations by default.
        if arguments.native_stacks or not arguments.no_stacks:
            symbolizer = symbols.Symbolizer(
                launcher.folder, environment, keeps_source=not arguments.no_source
            )
        started_ns = time.monotonic_ns()
        status, was_interrupted = child.run(program, words, environment | added, given)
        ending = {"status": status, "wall_ns": time.monotonic_ns() - started_ns}
        ending["interrupted"] = was_interrupted
        try:
            _write(log, chunks.pack_object("facts", source, ending))
            named = _symbol_chunks(symbolizer, source) if symbolizer else b""
            _write(log, named + chunks.pack_end(source))
            log.close()
        except OSError as error:
            remark(
                f"The recording in the folder {launcher.folder} is incomplete: {error.strerror}."
            )
    return launcher, run, status


def run(arguments: argparse.Namespace) -> int:
    given = child.take_over()
    try:
        launcher, run, status = _record(arguments, given)
    except (Error, ValueError, TypeError) as error:
        remark(str(error))
        return error.status if isinstance(error, StartError) else OUR_FAILURE
    try:
        if not arguments.quiet:
            with signals.interruptible():
                summary.show(launcher, run)
    except KeyboardInterrupt:
        pass
    except Exception as error:  # `record` must still exit with the job's status.
        remark(f"The summary failed: {error}")
        sys.stderr = None  # If Python cannot flush it at exit, the status becomes 120.
    return signals.exit_like(status)
