"""Sum memory by line, and split a whole GPU's into its uses."""

import numpy as np

from pynvmlx._analysis.calltree.user_lines import NO_LINE, UserLines
from pynvmlx._analysis.memory.history import History, Snapshot
from pynvmlx._base.formatting import size
from pynvmlx._model.arrays import Integers

EARLIER = "(earlier or not followed)"

_USES = {
    "live_bytes": "live",
    "cached_bytes": "cached by the pool",
    "context_bytes": "in CUDA's context and libraries",
    "other_processes_bytes": "in other processes",
    "unknown_bytes": "in CUDA's context, libraries and other processes",
    "free_bytes": "free",
}


def by_line(history: History, lines: UserLines, snapshots: list[Snapshot]) -> dict[int, Integers]:
    """Return what each line held at each of the snapshots."""
    own = lines.of_stacks(history.stack_ids)
    distinct, which = np.unique(own, return_inverse=True)
    sums = np.zeros((len(snapshots), len(distinct)), np.int64)
    for row, snapshot in zip(sums, snapshots, strict=True):
        np.add.at(row, which, history.held(snapshot))
    return {
        line: own for line, own in zip(distinct.tolist(), sums.T, strict=True) if line != NO_LINE
    }


def uses(snapshot: Snapshot) -> dict[str, int]:
    """Return the parts that are known. NVML's figures are from a little earlier or later."""
    known = snapshot.live_bytes + max(snapshot.cached_bytes, 0)
    process, used = snapshot.process_bytes, snapshot.used_bytes
    parts = {"live_bytes": snapshot.live_bytes, "cached_bytes": snapshot.cached_bytes}
    if process >= known:
        parts["context_bytes"], parts["other_processes_bytes"] = process - known, used - process
    else:
        parts["unknown_bytes"] = used - known
    if used >= known:
        parts["free_bytes"] = snapshot.capacity_bytes - used
    return {key: value for key, value in parts.items() if value >= 0}


def uses_text(snapshot: Snapshot) -> str:
    parts = uses(snapshot).items()
    return ", ".join(f"{size(n)} {_USES[key]}" for key, n in parts if n or key == "live_bytes")
