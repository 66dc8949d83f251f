"""Link one process's GPU work to its launches by correlation id, and to the enclosing ranges."""

import numpy as np

from pynvmlx._formats.readers.shared.arrays import blocks
from pynvmlx._formats.readers.shared.nesting import BackwardCallers, Nesting
from pynvmlx._model.arrays import Integers, columns, positions
from pynvmlx._model.schema import RECORDED
from pynvmlx._model.tables import WORK, Table

#: For each table whose rows come from a call, the column with the time of that call.
_CALL_TIME = {
    name: "launch_ns" if "launch_ns" in dict(table.columns) else table.time_column
    for name, table in RECORDED.items()
    if "range_id" in dict(table.columns)
}
_CORRELATED = {
    name: when for name, when in _CALL_TIME.items() if "correlation" in dict(RECORDED[name].columns)
}


def find_launches(rows: dict[str, Table], calls: Table) -> None:
    """Set `thread` and `launch_ns` from time-sorted `calls`. If an id repeats, use the last."""
    correlations, starts, threads = columns([calls], "correlation start_ns thread")
    if (correlations[:1] < 0).any() or (correlations[1:] <= correlations[:-1]).any():
        ids, from_last = np.unique(correlations[::-1], return_index=True)
        indices = len(calls) - 1 - from_last[ids >= 0]
        correlations, starts, threads = correlations[indices], starts[indices], threads[indices]
    for name, when in _CORRELATED.items() if len(correlations) else ():
        for block in blocks(rows[name]):
            found = positions(correlations, np.ascontiguousarray(block["correlation"]))
            block["thread"] = np.where(found < 0, -1, threads[found])
            if when == "launch_ns":
                block["launch_ns"] = np.where(found < 0, -1, starts[found])


def backward_callers(rows: dict[str, Table], autograd: set[int]) -> BackwardCallers | None:
    if not autograd:
        return None
    threads, times = columns([rows[name] for name in WORK], "thread launch_ns")
    ranges = rows["ranges"]
    return BackwardCallers(
        autograd, np.append(threads, ranges["thread"]), np.append(times, ranges["start_ns"])
    )


def find_owners(rows: dict[str, Table], callers: BackwardCallers | None) -> int:
    """Set range ids and parents (rows in `outer_first` order). Return how many were too deep."""
    ranges = rows["ranges"]
    if len(ranges) == 0:
        return 0
    threads, starts, ends = columns([ranges], "thread start_ns end_ns")
    nesting = Nesting(threads, starts, ends)

    def with_callers(owners: Integers, threads: Integers, times: Integers) -> Integers:
        if callers:
            orphans = np.flatnonzero((owners < 0) & callers.is_autograd(threads))
            owners[orphans] = nesting.around(callers.at(times[orphans]), times[orphans])
        return owners

    ranges["id"] = np.arange(len(ranges))
    parents = with_callers(nesting.parents, threads, starts)
    ranges["parent"] = np.where(parents < ranges["id"], parents, -1)
    for name, when in _CALL_TIME.items():
        threads, times = columns([rows[name]], f"thread {when}")
        rows[name]["range_id"] = with_callers(nesting.around(threads, times), threads, times)
    return nesting.too_deep
