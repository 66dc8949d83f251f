"""Ask the ranks for a capture, wait for them, and print its report."""

import argparse
import collections
import os
import shlex
import sys
import time
from collections.abc import Collection, Sequence

from pynvmlx._analysis.summary.job import summarize_briefly
from pynvmlx._api.loading import redact
from pynvmlx._base import checks
from pynvmlx._base.errors import Error
from pynvmlx._base.formatting import as_runs, numbered, printable
from pynvmlx._cli import progress_line, writing
from pynvmlx._cli.capture import request
from pynvmlx._formats.pnx.following import Follower
from pynvmlx._formats.pnx.reader import Recording
from pynvmlx._formats.pnx.sources import Source
from pynvmlx._report.text.printing import new_console
from pynvmlx._report.text.short import print_short_report

_POLL_S, _LONGEST_S = 0.1, 24 * 3600

_DONE, _ENDED = "done", "ended before the capture began"
_SILENT = "did not answer: the process was killed or stopped, or its host cannot see the folder"
_ATTACHING = "could not begin: CUPTI does not answer. `pynvmlx top --once` shows the threads"
_TRACING = "began, but did not finish: work on the GPU may hang, or the process was killed"
_WAITING = _SILENT, _ATTACHING, _TRACING


def _state(source: Source, number: int) -> str:
    own = next((each for each in source.intervals.values() if each.capture == number), None)
    if own is None or (source.has_ended and own.start_ns < 0 and not own.problem):
        return _ENDED if source.has_ended else _SILENT
    if own.problem:
        return f"cannot be traced. {own.problem.removesuffix('.')}"
    return _DONE if own.end_ns >= 0 else _TRACING if own.start_ns >= 0 else _ATTACHING


def _named(sources: Sequence[Source]) -> str:
    ranks = {source.facts.rank for source in sources} - {-1}
    names = [numbered("Rank", ranks)] * bool(ranks)
    others = (source.facts for source in sources if source.facts.rank < 0)
    return " and ".join(names + [f"Process {facts.pid} on {facts.host}" for facts in others])


def _asked(job: Follower, ranks: Collection[int] | None) -> list[Source]:
    """Return the processes that are to answer, or raise why none can."""
    launchers, processes = job.having("launcher"), job.having("process")
    if launchers and all(launcher.has_ended for launcher in launchers):
        raise Error("The job has ended. `pynvmlx report` shows what was recorded.")
    flags = {flag for launcher in launchers for flag in launcher.facts.flags or ()}
    if launchers and not flags & {"--standby", "--continuous"}:
        raise Error(
            "The job was not started with `record --standby` or `--continuous`, so it takes no "
            "captures. `pynvmlx report --start SECONDS` shows the latest part of what it traces."
        )
    if not (
        running := [each for each in processes if not each.has_ended and each.facts.has_windows]
    ):
        notes = [note for process in processes for note in process.facts.notes]
        raise Error(" ".join(["No process of the job is using CUDA at the moment.", *notes[:1]]))
    if os.geteuid() not in {process.path.stat().st_uid for process in running}:
        raise Error("The job is another user's, and it answers only to that user.")
    if any(own.capture == 0 and own.end_ns < 0 for p in running for own in p.intervals.values()):
        raise Error("The job is still tracing its start, as `record --duration` asked. Try later.")
    if ranks is None:
        return running
    present = {process.facts.rank for process in running} - {-1}
    if absent := set(ranks) - present:
        has = f"Its running ranks are {as_runs(present)}" if present else "It has no ranks"
        raise Error(f"These ranks are not running in the job: {as_runs(absent)}. {has}.")
    return [process for process in running if process.facts.rank in ranks]


def _wait(
    job: Follower, asked: list[Source], number: int, duration_s: float, timeout_s: float
) -> None:
    start = time.monotonic()
    with progress_line.shown("Asking the job") as show:
        while (elapsed := time.monotonic() - start) < duration_s + timeout_s:
            job.update()
            states = collections.Counter(_state(source, number) for source in asked)
            has_ended = all(launcher.has_ended for launcher in job.having("launcher"))
            if has_ended or not any(states[each] for each in _WAITING):
                break
            show(
                f"Capture {number}: {min(elapsed / duration_s, 1):.0%}. Of {len(asked):,} "
                f"processes, {states[_TRACING]:,} are tracing and {states[_DONE]:,} are done."
            )
            time.sleep(_POLL_S)
    job.update()


def run(arguments: argparse.Namespace) -> int:
    if os.name != "posix":
        raise Error(
            "`pynvmlx capture` must run as the job's user, on a host that shares its folder."
        )
    if arguments.duration > _LONGEST_S:
        raise Error("A capture lasts at most a day.")
    job = Follower(arguments.folder)
    asked = _asked(job, arguments.ranks)
    taken = (own.capture for source in job.having("process") for own in source.intervals.values())
    number = max(taken, default=0) + 1 or 1
    duration_ns = checks.nanoseconds("--duration", arguments.duration)
    lasts_ns = duration_ns + checks.nanoseconds("--timeout", arguments.timeout)
    with (
        writing.unwinding_when_terminated(),
        request.asking(arguments.folder, number, duration_ns, lasts_ns, arguments.ranks),
    ):
        _wait(job, asked, number, arguments.duration, arguments.timeout)

    by_state = collections.defaultdict(list)
    for source in asked:
        by_state[_state(source, number)].append(source)
    for state, sources in by_state.items():
        if state != _DONE:
            print(printable(f"pynvmlx: {_named(sources)} {state}."), file=sys.stderr)
    if not by_state.keys() & {_DONE, _TRACING}:
        raise Error("Nothing was captured.")
    if arguments.quiet:
        print(number)
    else:
        recording = Recording(job, capture=number)
        redact(recording.metadata, keeps_commands=True, keeps_source=True)
        if about := recording.metadata.job:
            about.is_running = about.status is None
        print_short_report(summarize_briefly(recording), new_console())
        again = f"pynvmlx report {shlex.quote(str(arguments.folder))} --capture {number}"
        print(f"pynvmlx: This was capture {number}. For more: {again}", file=sys.stderr)
    return 0
