"""The `pynvmlx` command. Each subcommand is a module with a `run(arguments)`."""

import argparse
import importlib
import os
import sys
import warnings
from collections.abc import Sequence

import pynvmlx
from pynvmlx._cli import parser


def _arguments(words: Sequence[str]) -> argparse.Namespace:
    if words and words[0] == "query":  # Its flags follow nvidia-smi's rules, so it reads them.
        return argparse.Namespace(command="query", words=words[1:])
    return parser.build().parse_args(words)


def _flush_or_discard() -> None:
    """Python would try once more as it exits, and print that error too."""
    try:
        if sys.stdout:
            sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)


def _message(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename is not None:
        return f"{error.filename}: {error.strerror}"
    return str(error)


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _arguments(sys.argv[1:] if argv is None else argv)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print(message, file=sys.stderr)
            command = importlib.import_module(f"{__name__}.{arguments.command}")
            status: int = command.run(arguments)
        if sys.stdout:  # A daemon may have none.
            sys.stdout.flush()
    except BrokenPipeError:
        _flush_or_discard()
        return 141
    except (pynvmlx.Error, ImportError, OSError) as error:
        _flush_or_discard()
        print(f"pynvmlx: {_message(error)}", file=sys.stderr)
        return 1
    except MemoryError:
        print("pynvmlx: Out of memory. --start and --end read a part at a time.", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return status
