"""The `pynvmlx` command. Each subcommand is a module with a `run(arguments)`."""

import argparse
import importlib
import os
import sys
import warnings
from collections.abc import Sequence

import pynvmlx


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="pynvmlx", description=pynvmlx.__doc__)
    parser.add_argument("--version", action="version", version=f"pynvmlx {pynvmlx.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("demo", help="sample and trace a small built-in workload")
    doctor = commands.add_parser("doctor", help="show what was found here, and what works")
    doctor.add_argument("--json", action="store_true", help="print the findings as JSON")
    commands.add_parser("query", help="print or log GPUs' state, as nvidia-smi --query-gpu does")
    return parser


def _arguments(words: Sequence[str]) -> argparse.Namespace:
    if words and words[0] == "query":  # Its flags follow nvidia-smi's rules, so it reads them.
        return argparse.Namespace(command="query", words=words[1:])
    return _parser().parse_args(words)


def _flush_or_discard() -> None:
    """Python would try once more as it exits, and print that error too."""
    try:
        if sys.stdout:
            sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)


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
        print(f"pynvmlx: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return status
