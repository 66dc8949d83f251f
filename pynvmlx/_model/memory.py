"""Work with the rows of `memory_by_stack`, of one process. Each is valid until its stack's next."""

from collections.abc import Callable

import numpy as np

from pynvmlx._model.arrays import NEVER, Integers, run_starts
from pynvmlx._model.tables import LABELS, Table

PEAK, LATEST, OUT_OF_MEMORY = (
    LABELS["moment"].index(word) + 1 for word in ("peak", "latest", "out_of_memory")
)


def _keys(rows: Table) -> Integers:
    keys: Integers = (rows["device"].astype(np.int64) << 32) + rows["stack_id"]
    return keys


def _by_stack(rows: Table) -> Table:
    return rows.take(np.lexsort((rows["time_ns"], _keys(rows))))


def last_rows(rows: Table) -> Table:
    """Return the last row of each stack on each GPU, without the counts of allocations."""
    order = np.lexsort((rows["time_ns"], keys := _keys(rows)))[::-1]
    last = rows.take(order[run_starts(keys[order])])
    last["allocated_bytes"] = last["count"] = 0
    return last


def accumulated(changes: Table) -> Table:
    """From rows whose `live_bytes` are differences, make one row for each stack and time."""
    changes = _by_stack(changes)
    firsts = run_starts(_keys(changes), changes["time_ns"])
    rows = changes.take(firsts)
    for column in "live_bytes", "allocated_bytes", "count":
        rows[column] = np.add.reduceat(changes[column], firsts)
    sums, starts = np.cumsum(rows["live_bytes"]), run_starts(_keys(rows))
    before = (sums - rows["live_bytes"])[starts]
    rows["live_bytes"] = sums - np.repeat(before, np.diff(starts, append=len(rows)))
    return rows.take(np.argsort(rows["time_ns"], kind="stable"))


def renumbered(before: Table, rows: Table, renumber: Callable[[Table], None]) -> Table:
    """Return the rows with the ids that `renumber` writes. Stacks that get one id are summed.

    `before` has the `last_rows` of all earlier ones. Of two rows for one stack and time, the second
    has what it holds.
    """
    changes = np.concatenate([before, rows])
    changes["time_ns"][: len(before)] = -NEVER
    changes = _by_stack(changes)
    earlier = np.roll(changes["live_bytes"], 1)
    earlier[run_starts(_keys(changes))] = 0
    changes["live_bytes"] -= earlier
    renumber(changes)
    summed = accumulated(changes)
    return summed[np.searchsorted(summed["time_ns"], -NEVER, "right") :]
