"""Spell out a trace's stacks."""

import sys

import numpy as np


def frames(trace, stack_id):
    """Outermost first."""
    rows = []
    while stack_id >= 0:
        stack_id, frame = trace.stacks[stack_id].tolist()
        rows.append(frame)
    return trace.frames[rows[::-1]]


def functions(trace, stack_id):
    """Without the classes and functions around them, which Python 3.10 does not name."""
    return [name.rpartition(".")[2] for name in frames(trace, stack_id)["function"]]


def own_line(trace, row):
    """The innermost line of the caller's file."""
    stack = frames(trace, row["stack_id"])
    return stack[stack["file"] == sys._getframe(1).f_code.co_filename][-1]


def by_name(trace, by="function", **options):
    """The rows of a summary, by the last part of the function's name."""
    rows = trace.summary(by, **options)
    return {row["function"].rpartition(".")[2]: row for row in rows if row["function"]}


def wall_ns(trace, function):
    rows = trace.stack_samples
    inside = [s for s in np.unique(rows["stack_id"]) if function in functions(trace, s)]
    return int((rows["end_ns"] - rows["start_ns"])[np.isin(rows["stack_id"], inside)].sum())


def this_line():
    return sys._getframe(1).f_lineno
