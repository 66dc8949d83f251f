"""The `pynvmlx` command. Each subcommand is a module with a `run(arguments)`."""

import argparse
import errno
import importlib
import io
import os
import stat
import sys
import warnings
from collections.abc import Sequence

import pynvmlx
from pynvmlx._base.errors import NotCompiledError
from pynvmlx._cli import parser

# Without compiled code, these commands exit with the same status as for a missing driver.
_MEASURING = {"query": 12, "record": 125}
_WITH_A_FOLDER = "capture", "demo", "query", "record", "top"


def _arguments(words: Sequence[str]) -> argparse.Namespace:
    if words and words[0] == "query":  # It parses its own flags, by nvidia-smi's rules.
        return argparse.Namespace(command="query", words=words[1:])
    arguments = parser.build().parse_args(words)
    if sys.platform == "win32" and hasattr(arguments, "recording"):
        from pynvmlx._cli import windows

        arguments.recording = windows.expanded(arguments.recording)
    return arguments


def _escape_what_cannot_be_encoded() -> None:
    """On Windows, redirected output uses a code page that lacks most characters."""
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")


def _run(arguments: argparse.Namespace) -> int:
    name = arguments.command
    if name in _MEASURING:
        try:  # Check this first, as the commands' modules import only on Linux.
            importlib.import_module("pynvmlx._native")
        except NotCompiledError:
            from pynvmlx._base.uncompiled import refusal

            print(f"pynvmlx: {refusal(f'`pynvmlx {name}`')}", file=sys.stderr)
            return _MEASURING[name]
    # NumPy's BLAS would start a spinning thread on every core. A job must not inherit this.
    if name != "record":
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    module = f"{name}.command" if name in _WITH_A_FOLDER else name
    status: int = importlib.import_module(f"{__name__}.{module}").run(arguments)
    return status


def _flush_or_discard() -> None:
    """Discard output that cannot be flushed, or Python would report the error again at exit."""
    try:
        if sys.stdout:
            sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)


def _is_closed_pipe(error: Exception) -> bool:
    """Windows reports a write to a closed pipe as EINVAL."""
    if sys.platform == "win32" and isinstance(error, OSError) and error.errno == errno.EINVAL:
        return error.filename is None and stat.S_ISFIFO(os.fstat(1).st_mode)
    return isinstance(error, BrokenPipeError)


def _message(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename is not None:
        return f"{error.filename}: {error.strerror}"
    return str(error)


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _arguments(sys.argv[1:] if argv is None else argv)
    try:
        _escape_what_cannot_be_encoded()
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print(message, file=sys.stderr)
            status = _run(arguments)
        if sys.stdout:  # A daemon may have none.
            sys.stdout.flush()
    except (pynvmlx.Error, ImportError, OSError) as error:
        is_closed_pipe = _is_closed_pipe(error)
        _flush_or_discard()
        if is_closed_pipe:
            return 141
        print(f"pynvmlx: {_message(error)}", file=sys.stderr)
        return 1
    except MemoryError:
        print("pynvmlx: Out of memory. --start and --end read a part at a time.", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return status
