"""Make snapshots of memory from a record of every allocation and free of a pool."""

from collections.abc import Mapping

import numpy as np

from pynvmlx._formats.pnx.rows import sort
from pynvmlx._formats.readers.shared.arrays import unknown
from pynvmlx._model import memory
from pynvmlx._model.arrays import Integers, groups, run_starts
from pynvmlx._model.tables import DTYPES, Table, empty

#: A free has negative `bytes`, and a request that failed has an `address` of -1. The last two
#: columns are the pool's totals after the event, or -1.
COLUMNS = "process thread device address bytes allocated reserved"
EVENT = np.dtype([(name, "i8") for name in f"start_ns end_ns {COLUMNS}".split()])

#: Each of this many equal stretches of time gives its peak, and its end if the next one is empty.
_STRETCHES = 500
_MAX_FAILURES = 100


def _released(events: Table) -> Integers:
    """For each event, the allocation that it ends, or -1. A reused address ends one too."""
    order = np.argsort(events["address"], kind="stable")
    addresses, sizes = events["address"][order], events["bytes"][order]
    is_end = (addresses[1:] == addresses[:-1]) & (sizes[:-1] > 0) & (addresses[1:] != -1)
    released = np.full(len(events), -1, np.int64)
    released[order[1:][is_end]] = order[:-1][is_end]
    return released


def _moments(events: Table, live: Integers) -> Integers:
    """Return the `moment` of the snapshot after each event, or 0."""
    times, moments = events["start_ns"], np.zeros(len(events), np.int64)
    stretches = (times - times[0]) // ((times[-1] - times[0]) // _STRETCHES + 1)
    moments[np.lexsort((-live, stretches))[run_starts(stretches)]] = memory.PEAK
    moments[np.diff(stretches, append=_STRETCHES + 1) > 1] = memory.LATEST
    moments[np.flatnonzero(events["address"] == -1)[-_MAX_FAILURES:]] = memory.OUT_OF_MEMORY
    return moments


def _of_device(events: Table, stack_ids: Integers) -> tuple[Table, Table]:
    if events["bytes"][0] < 0 <= events["allocated"][0]:  # The peak may be before the first free.
        events, stack_ids = np.concatenate([events[:1], events]), np.append(-1, stack_ids)
        events["allocated"][0] -= events["bytes"][0]
        events["bytes"][0] = 0
    sizes, released = events["bytes"], _released(events)
    made, ended = np.flatnonzero((sizes > 0) & (events["address"] != -1)), released >= 0
    causes, blocks = np.append(made, np.flatnonzero(ended)), np.append(made, released[ended])
    changes = unknown(DTYPES["memory_by_stack"], len(causes))
    changes["count"] = causes == blocks
    changes["live_bytes"] = np.where(changes["count"], sizes[blocks], -sizes[blocks])
    changes["allocated_bytes"], changes["stack_id"] = (
        changes["live_bytes"].clip(0),
        stack_ids[blocks],
    )

    seen = np.zeros(len(events), np.int64)
    np.add.at(seen, causes, changes["live_bytes"])
    live = np.where(events["allocated"] < 0, np.cumsum(seen), events["allocated"])
    moments = _moments(events, live)
    chosen = np.flatnonzero(moments)
    totals, own = unknown(DTYPES["memory_totals"], len(chosen)), events[chosen]
    # Older files have whole microseconds, and no two snapshots may have the same time.
    count = np.arange(len(chosen))
    totals["time_ns"] = np.maximum.accumulate(own["start_ns"] - count) + count
    totals["live_bytes"], totals["moment"] = live[chosen], moments[chosen]
    totals["cached_bytes"] = np.maximum(own["reserved"] - live[chosen], -1)
    has_failed = totals["moment"] == memory.OUT_OF_MEMORY
    totals["requested_bytes"] = np.where(has_failed, own["bytes"], -1)
    totals["stack_id"] = np.where(has_failed, stack_ids[chosen], -1)
    changes["time_ns"] = totals["time_ns"][np.searchsorted(chosen, causes)]
    return totals, memory.accumulated(changes)


def snapshots(
    events: Table, stack_ids: Integers, capacities: Mapping[int, int]
) -> dict[str, Table]:
    """Return both tables of memory, from one process's events in order of time."""
    found = {name: [empty(name)] for name in ("memory_totals", "memory_by_stack")}
    for device, members in groups(events["device"]):
        tables = _of_device(events[members], stack_ids[members])
        tables[0]["capacity_bytes"] = capacities.get(device, -1)
        for parts, rows in zip(found.values(), tables, strict=True):
            rows[["process", "device"]] = events["process"][0], device
            parts.append(rows)
    return {name: sort(np.concatenate(parts), "time_ns") for name, parts in found.items()}
