"""Derive launch stacks and wall time from a record of every Python function call."""

from collections.abc import Sequence

import numpy as np

from pynvmlx._formats.readers.shared.nesting import BackwardCallers, Nesting
from pynvmlx._model import tables
from pynvmlx._model.arrays import NEVER, columns
from pynvmlx._model.frames import Frame, from_object
from pynvmlx._model.tables import Table
from pynvmlx._symbols.stack_tree import StackTree

_INFERRED = from_object({"kind": "inferred"})


class CallStacks:
    """The `name_id` of a call is an index into `frames`."""

    def __init__(self, frames: Sequence[Frame]) -> None:
        self.tree = StackTree()
        self._frames = [self.tree.frame_id(frame) for frame in frames]
        self.too_deep = 0

    def add(self, rows: dict[str, Table], calls: Table, callers: BackwardCallers | None) -> Table:
        """Give one process's work its stacks, and return its `stack_samples`."""
        if len(calls) == 0:
            return tables.empty("stack_samples")
        nesting = Nesting(*columns([calls], "thread start_ns end_ns"))
        self.too_deep += nesting.too_deep
        found: list[int] = []
        for parent, own in zip(nesting.parents.tolist(), calls["name_id"].tolist(), strict=True):
            caller = found[parent] if parent >= 0 else -1
            found.append(self.tree.stack_id(caller, self._frames[own]))
        stack_ids = np.array([*found, -1], np.int32)
        for name in tables.WORK:
            threads, times = columns([rows[name]], "thread launch_ns")
            own_stacks = stack_ids[nesting.around(threads, times)]
            if callers:
                orphans = np.flatnonzero((own_stacks < 0) & callers.is_autograd(threads))
                waiting = stack_ids[nesting.around(callers.at(times[orphans]), times[orphans])]
                different, indices = np.unique(waiting, return_inverse=True)
                marked = np.array(list(map(self._inferred, different.tolist())), np.int32)
                own_stacks[orphans] = marked[indices]
            rows[name]["stack_id"] = own_stacks
        samples = [tables.empty("stack_samples")]
        for thread, (times, innermost) in nesting.changes.items():
            is_kept = (innermost[:-1] >= 0) & (times[:-1] < times[1:]) & (times[1:] < NEVER)
            own_samples = np.empty(np.count_nonzero(is_kept), samples[0].dtype)
            own_samples["start_ns"], own_samples["end_ns"] = times[:-1][is_kept], times[1:][is_kept]
            own_samples["process"], own_samples["thread"] = calls["process"][0], thread
            own_samples["stack_id"] = stack_ids[innermost[:-1][is_kept]]
            samples.append(own_samples)
        return np.concatenate(samples)

    def _inferred(self, stack: int) -> int:
        return stack if stack < 0 else self.tree.stack_id(stack, self.tree.frame_id(_INFERRED))
