"""The commands and their flags. No command is imported here, so that each starts quickly."""

import argparse
import re
from pathlib import Path

import pynvmlx
from pynvmlx._analysis import views

_MAX_RANKS = 2**24
_LIBRARIES = "show library frames, not only your own code"


def _ranks(text: str) -> set[int]:
    ranks: set[int] = set()
    for part in text.split(","):
        match = re.fullmatch(r"\s*([0-9]{1,9})(?:-([0-9]{1,9}))?\s*", part)
        if not match or not int(match[1]) <= int(match[2] or match[1]) < _MAX_RANKS:
            raise argparse.ArgumentTypeError(f"{text!r} is not a list of ranks such as 0,2-3")
        ranks.update(range(int(match[1]), int(match[2] or match[1]) + 1))
    return ranks


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 up")
    return int(text)


def _whole(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 0 up")
    return int(text)


def _seconds(text: str) -> float:
    units = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
    match = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]*)?) ?(|s|m|min|h|d)", text)
    if not match or float(match[1]) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a duration such as 90s, 30m, 12h or 7d")
    return float(match[1]) * units[match[2]]


def _add_selection(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("recording", nargs="+", help="a job's folder, a .pnx, or other tools' files")
    _add_reading(command)
    add("--range", metavar="NAME", help="only the steady steps, which are the calls of this range")
    add("--skip", type=_whole, metavar="N", help="only the steady steps after the first N")
    add("--capture", type=_whole, metavar="N", help="only this capture")
    add("--no-command-line", action="store_true", help="leave out the command lines")
    add("--no-source", action="store_true", help="leave out the text of source lines")


def _add_reading(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--ranks", type=_ranks, help="only these ranks, such as 0,2-3")
    add("--start", type=float, metavar="SECONDS", help="skip the recording before this time")
    add("--end", type=float, metavar="SECONDS", help="skip the recording after this time")
    logs = command.add_argument_group("for CSV logs of nvidia-smi")
    add = logs.add_argument
    add("--columns", metavar="FIELDS", help="the --query-gpu fields of a log with no header")
    add("--timezone", metavar="ZONE", help="such as UTC, +09:00 or Asia/Tokyo (default: local)")
    add = logs.add_mutually_exclusive_group().add_argument
    for flag, value, month in (
        ("--day-first", True, "February"),
        ("--month-first", False, "January"),
    ):
        add(flag, dest="day_first", action="store_const", const=value, help=f"01/02 is in {month}")


def _add_record(command: argparse.ArgumentParser) -> None:
    command.usage = "%(prog)s [-o FOLDER] [options] -- COMMAND [ARGUMENT ...]"
    add = command.add_argument
    add(
        "-o",
        "--output",
        default="run",
        metavar="FOLDER",
        help="the folder; %%j is the job id (default: run)",
    )
    add("--run-id", metavar="TEXT", help="commands with the same id share a recording")
    add("--delay", type=float, default=0, metavar="SECONDS", help="start recording after this time")
    add("--duration", type=float, metavar="SECONDS", help="record for this long; the job goes on")
    mode = command.add_mutually_exclusive_group().add_argument
    mode("--standby", action="store_true", help="trace only when `pynvmlx capture` asks")
    mode("--continuous", action="store_true", help="trace in short windows, and when asked")
    mode(
        "--capture-range",
        choices=["cudaProfilerApi"],
        help="trace only between cudaProfilerStart and cudaProfilerStop",
    )
    add(
        "--max-overhead",
        type=_percent,
        metavar="PERCENT",
        help="the most that --continuous may cost (default: 1)",
    )
    add(
        "--keep",
        type=_seconds,
        metavar="DURATION",
        help="delete what is older than this, such as 12h",
    )
    add("--api", action="store_true", help="record all CUDA runtime and driver calls")
    add("--allocations", action="store_true", help="also record allocations and frees")
    add("--no-memory", action="store_true", help="do not follow which lines hold the GPU's memory")
    add("--small-arrays", action="store_true", help="follow even the small arrays of CuPy and JAX")
    add(
        "--graphs",
        choices=("nodes", "whole"),
        default="nodes",
        help="record each node of a CUDA graph, or one row per replay",
    )
    add("--no-stacks", action="store_true", help="do not record Python stacks or their wall time")
    add("--native-stacks", action="store_true", help="also record C, C++ and Fortran stacks")
    add("--operators", action="store_true", help="also record each PyTorch operator as a range")
    add("--hz", type=float, default=10, help="samples per second, or 0 for none (default: 10)")
    add(
        "--metrics",
        metavar="NAMES",
        help="what to sample, such as sm_active,power_draw; +counters adds to the defaults",
    )
    add("--pc-sampling", action="store_true", help="sample where warps stall in kernels, and why")
    add(
        "--timeout",
        type=float,
        default=10,
        metavar="SECONDS",
        help="how long to wait for unfinished work",
    )
    add(
        "--max-bytes",
        type=float,
        default=2**28,
        metavar="N",
        help="memory limit for rows and names that are not yet written",
    )
    add("--detach", action="store_true", help="after --duration, finalize CUPTI if the job is idle")
    add("--no-nvtx", action="store_true", help="do not record other libraries' NVTX ranges")
    add("--no-command-line", action="store_true", help="keep command lines out of the recording")
    add("--no-source", action="store_true", help="keep the text of your lines out of the recording")
    add("-q", "--quiet", action="store_true", help="print no summary at the end")
    add("words", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)


def _add_capture(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("folder", type=Path, help="that of a job under `record --standby` or `--continuous`")
    add(
        "--duration",
        type=_seconds,
        default=5,
        metavar="SECONDS",
        help="how long to trace (default: 5)",
    )
    add("--ranks", type=_ranks, help="only these ranks, such as 0,2-3")
    add(
        "--timeout",
        type=_seconds,
        default=20,
        metavar="SECONDS",
        help="how much longer to wait for the ranks (default: 20)",
    )
    add("-q", "--quiet", action="store_true", help="print only the capture's number, and no report")


def _add_top(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("folder", type=Path, help="the folder that `pynvmlx record` writes")
    add("--ranks", type=_ranks, help="only these ranks, such as 0,2-3")
    add("--once", action="store_true", help="print one screen, with each thread's stack")


def _add_report(command: argparse.ArgumentParser) -> None:
    _add_selection(command)
    which = command.add_mutually_exclusive_group()
    which.add_argument("--by", choices=views.BY, help="only this table, with all its rows")
    which.add_argument("--tree", action="store_true", help="only the call tree")
    which.add_argument("--all", action="store_true", help="all details, and every table")
    command.add_argument("--libraries", action="store_true", help=_LIBRARIES)
    command.add_argument("--top", type=_count, metavar="N", help="at most this many rows per table")
    form = command.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print the report as JSON")
    form.add_argument("--csv", action="store_true", help="print one table as CSV")
    form.add_argument("--html", type=Path, metavar="FILE", help="write a page to open anywhere")


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise argparse.ArgumentTypeError(f"{text!r} is not a port from 0 to 65535")
    return int(text)


def _add_view(command: argparse.ArgumentParser) -> None:
    _add_selection(command)
    add = command.add_argument
    add("--port", type=_port, help="default: 9001, or a free one if that is taken")
    add("--libraries", action="store_true", help=_LIBRARIES)


def _percent(text: str) -> float:
    if not re.fullmatch(r"[0-9]{1,9}(\.[0-9]*)?%?|\.[0-9]+%?", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a percentage such as 5 or 2.5")
    return float(text.removesuffix("%"))


def _add_diff(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("before", help="the recording to compare with")
    add("after", help="the recording that may have changed")
    _add_reading(command)
    twice = "; give it twice if BEFORE and AFTER differ"
    add("--range", action="append", metavar="NAME", help=f"the range that is a step{twice}")
    add(
        "--skip", action="append", type=_whole, metavar="N", help=f"ignore the first N steps{twice}"
    )
    add("--capture", action="append", type=_whole, metavar="N", help=f"only this capture{twice}")
    command.set_defaults(no_command_line=False, no_source=False)
    add("--by", choices=views.BY, help="only this table")
    add("--libraries", action="store_true", help=_LIBRARIES)
    add("--top", type=_count, metavar="N", help="at most this many rows per table")
    add("--fail-above", type=_percent, metavar="PERCENT", help="exit with 3 if this much slower")
    add("--json", action="store_true", help="print the comparison as JSON")


def _add_export(command: argparse.ArgumentParser) -> None:
    _add_selection(command)
    add = command.add_argument
    formats = ".html, .pftrace, .sqlite, .json, .parquet, .csv, .pprof, .folded, .wall.folded, .pnx"
    add("-o", "--output", type=Path, required=True, metavar="FILE", help=formats)
    command.set_defaults(libraries=False)
    add("--table", help="the one table that a .csv holds (default: kernels)")


def build() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="pynvmlx", description=pynvmlx.__doc__)
    parser.add_argument("--version", action="version", version=f"pynvmlx {pynvmlx.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)

    def add(name: str, purpose: str) -> argparse.ArgumentParser:
        # A flag that may be abbreviated today would be ambiguous once another is added.
        return commands.add_parser(name, help=purpose, allow_abbrev=name == "doctor")

    demo = add("demo", "record a small built-in program, and show its report")
    demo.add_argument("--html", type=Path, metavar="FILE", help="default: pynvmlx-demo.html")
    doctor = add("doctor", "check the driver, the libraries and what works here")
    doctor.add_argument("--json", action="store_true", help="print the results as JSON")
    add("query", "print or log GPUs' state, as nvidia-smi --query-gpu does")
    _add_record(add("record", "run a command, and record what it does on the GPU"))
    _add_capture(add("capture", "trace a running job for a few seconds, and report on that"))
    _add_top(add("top", "watch a recording that is being written"))
    _add_report(add("report", "summarize a recording"))
    _add_view(add("view", "serve a recording's page on 127.0.0.1, for a browser or `ssh -L`"))
    _add_diff(add("diff", "show what got slower or faster between two recordings"))
    _add_export(add("export", "write a recording as one file, for a viewer or to copy"))
    return parser
