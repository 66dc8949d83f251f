"""Lay out the screen of `pynvmlx top`."""

import collections
from collections.abc import Iterator, Sequence

import numpy as np

from pynvmlx._analysis.summary.code import call_forms
from pynvmlx._base.formatting import MISSING, clock_time, counted, duration, numbered, percent, size
from pynvmlx._cli.top.status import Status
from pynvmlx._model.frames import Frame
from pynvmlx._model.tables import Tables
from pynvmlx._report.text.layout import Layout, Line, Section

_TOP_LINES, _LIBRARY_FRAMES = 5, 3
#: A step time that is older than this is shown with its age.
_FRESH_NS = 10 * 10**9
#: The table's title and headers, a blank line after each block, and the live view's hint on keys.
_OTHER_LINES = 6
_HEADERS = "Rank", "State", "Step", "GPU", "Memory", "Live", "Current line"


def _state(status: Status) -> str:
    if status.has_ended:
        return "ended"
    if status.silent_s is not None:
        return f"silent {clock_time(1e9 * status.silent_s)}"
    return "tracing" if status.is_tracing else "standby"


def _step(status: Status) -> str:
    if status.traced is None:
        return "..."
    if status.traced.step_ns < 0:
        return MISSING
    age_ns = status.end_ns - status.traced.end_ns
    return duration(status.traced.step_ns) + f" ({clock_time(age_ns)} ago)" * (age_ns > _FRESH_NS)


def _row(status: Status) -> Sequence[str]:
    return (
        str(status.rank) if status.rank >= 0 else f"pid {status.pid}",
        _state(status),
        _step(status),
        MISSING if np.isnan(status.utilization) else f"{status.utilization:.0f}%",
        MISSING if np.isnan(status.memory_used) else size(status.memory_used),
        size(status.live_bytes),
        status.line,
    )


def _head(metadata: Tables, statuses: Sequence[Status]) -> str:
    job, hosts = metadata.job, len({status.host for status in statuses})
    text = "No process has started CUDA yet."
    if statuses:
        who = f"{counted(len(statuses), 'process', 'processes')} on {counted(hosts, 'host')}"
        text = f"{who}, recorded for {clock_time(metadata.end_ns - metadata.start_ns)}."
    if job and job.status is not None:
        text += f" The job has ended with status {job.status}."
    return f"{text} {job.command}" if job and job.command else text


def _lines(statuses: Sequence[Status]) -> Section:
    shares: dict[str, list[float]] = collections.defaultdict(list)
    traced = [status.traced.lines for status in statuses if status.traced and +status.traced.lines]
    for lines in traced:
        for line, ns in lines.items():
            shares[line].append(100 * ns / lines.total())
    texts = collections.ChainMap(*(status.traced.texts for status in statuses if status.traced))
    ranked = sorted(shares, key=lambda line: (-sum(shares[line]), line))[:_TOP_LINES]
    rows: list[Sequence[str]] = [
        (
            percent(sum(shares[line]) / len(traced)),
            *[percent(max(shares[line]))] * (len(traced) > 1),
            f"{line}  {texts.get(line, '')}",
        )
        for line in ranked
    ]
    headers = ["Share", *["Max"] * (len(traced) > 1), "Name"]
    return Section(
        "Costliest lines (GPU time of the latest kernels)",
        headers,
        rows,
        forms_of=call_forms,
        is_name_minor=True,
    )


def _worst_first(status: Status) -> tuple[bool, bool, int]:
    step_ns = status.traced.step_ns if status.traced else -1
    return status.has_ended, status.silent_s is None, -step_ns


def blocks(
    metadata: Tables, statuses: Sequence[Status], layout: Layout, height: int | None
) -> list[list[Line]]:
    """With a height, the processes that do not fit are left out, the healthiest first."""
    head = layout.paragraph(_head(metadata, statuses), "bold", max_lines=2)
    lines = _lines(statuses)
    below = list(layout.table(lines)) if lines.rows else []
    if statuses and not below and all(status.traced for status in statuses):
        below = layout.paragraph(
            "No kernels have been traced. `pynvmlx capture` traces some, and gives the step time.",
            "dim",
        )
    room = (
        len(statuses) if height is None else max(height - len(head) - len(below) - _OTHER_LINES, 1)
    )
    shown = statuses if len(statuses) <= room else sorted(statuses, key=_worst_first)[:room]
    title = "Processes" + f" (the {room} silent or slowest)" * (len(shown) < len(statuses))
    table = Section(
        title, _HEADERS, list(map(_row, shown)), forms_of=call_forms, is_name_minor=True
    )
    return [head, list(layout.table(table)) if shown else [], below]


def _frames(stack: Sequence[Frame]) -> Iterator[str]:
    """The user's frames, and the innermost few of the libraries that they call."""
    shown = [
        frame
        for depth, frame in enumerate(reversed(stack))
        if frame.file and (frame.is_user or depth < _LIBRARY_FRAMES)
    ]
    for frame in reversed(shown):
        yield f"{frame.function} ({frame.file}:{frame.line})  {frame.source or ''}"


def stacks(statuses: Sequence[Status], layout: Layout) -> Iterator[list[Line]]:
    """Threads at the same place are listed together. Those in the user's code come first."""
    threads = collections.defaultdict(list)
    for status in statuses:
        for thread, stack in status.stacks.items() if not status.has_ended else ():
            is_library = not any(frame.is_user for frame in stack)
            threads[is_library, tuple(_frames(stack))].append((status, thread))
    for (_, frames), members in sorted(
        threads.items(), key=lambda item: (item[0][0], len(item[1]))
    ):
        ranks = {status.rank for status, _ in members} - {-1}
        pids = {status.pid for status, _ in members if status.rank < 0}
        whose = [numbered(word, own) for word, own in (("rank", ranks), ("pid", pids)) if own]
        which = f"Thread {members[0][1]}" if len(members) == 1 else counted(len(members), "thread")
        block = layout.paragraph(f"{which} of {' and '.join(whose)}", "bold")
        yield block + [line for text in frames for line in layout.paragraph(text, bullet="  ")]
