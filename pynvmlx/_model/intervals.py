"""The times in which processes were traced, and the times between them, which were not seen.

A process that has no row in `intervals` was traced from its start to its end.
"""

from collections.abc import Iterable

import numpy as np

from pynvmlx._model.arrays import Integers, union
from pynvmlx._model.tables import Table, Tables

#: Starts and ends, sorted and disjoint.
Spans = tuple[Integers, Integers]
NO_SPANS: Spans = np.empty(0, np.int64), np.empty(0, np.int64)


def intervals_of(tables: Tables, process: int) -> Table:
    rows = tables.rows["intervals"]
    first, end = np.searchsorted(rows["process"], [process, process + 1])
    return rows[first:end]


def seen(tables: Tables, processes: Iterable[int]) -> Spans:
    """The time in which any of the processes was traced."""
    parts = [np.empty((2, 0), np.int64)]
    for process in processes:
        span = tables.rows["processes"][["start_ns", "end_ns"]][process].tolist()
        own = intervals_of(tables, process)
        times = [own["start_ns"], own["end_ns"]] if len(own) else [span[:1], span[1:]]
        parts.append(np.clip(times, *span))
    starts, ends = np.concatenate(parts, axis=1)
    return union(starts[starts < ends], ends[starts < ends])


def unseen(tables: Tables, processes: Iterable[int]) -> Spans:
    """The time from the first one's start to the last one's end in which none was traced.

    Between processes that were traced throughout there is none, since nothing ran then.
    """
    processes = list(processes)
    if not any(len(intervals_of(tables, process)) for process in processes):
        return NO_SPANS
    rows, (starts, ends) = tables.rows["processes"][processes], seen(tables, processes)
    rows = rows[(rows["start_ns"] >= 0) & (rows["start_ns"] < rows["end_ns"])]
    if not len(rows):
        return NO_SPANS
    starts, ends = np.append(rows["start_ns"].min(), ends), np.append(starts, rows["end_ns"].max())
    return starts[starts < ends], ends[starts < ends]


def length_ns(spans: Spans) -> int:
    return int((spans[1] - spans[0]).sum())
