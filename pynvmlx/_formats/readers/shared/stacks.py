"""Derive launch stacks and wall time from a record of every Python function call."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pynvmlx._formats.readers.shared import modules
from pynvmlx._formats.readers.shared.backward import BackwardStacks
from pynvmlx._formats.readers.shared.nesting import BackwardCallers, Nesting
from pynvmlx._model import tables
from pynvmlx._model.arrays import NEVER, Integers, columns
from pynvmlx._model.frames import Frame
from pynvmlx._model.tables import Table
from pynvmlx._symbols.stack_tree import StackTree


class CallStacks:
    """The `name_id` of a call and the `frame` of a backward node are indices into `frames`."""

    def __init__(self, frames: Sequence[Frame]) -> None:
        self.tree, self._frames = StackTree(), frames
        self.too_deep = 0

    def _stack_ids(self, calls: Table, parents: Integers) -> NDArray[np.int32]:
        """Return the stack of each call, and then -1."""
        stacks: dict[tuple[int, int], int] = {}
        found: list[int] = []
        for parent, own in zip(parents.tolist(), calls["name_id"].tolist(), strict=True):
            found.append(
                stacks.setdefault((found[parent] if parent >= 0 else -1, own), len(stacks))
            )
        ids: list[int] = []
        named = modules.with_paths(list(stacks), self._frames)
        for (parent, _), frame in zip(stacks, named, strict=True):
            caller = ids[parent] if parent >= 0 else -1
            ids.append(self.tree.stack_id(caller, self.tree.frame_id(frame)))
        return np.array([*ids, -1], np.int32)[[*found, -1]]

    def add(
        self, rows: dict[str, Table], nodes: Table, callers: BackwardCallers | None, events: Table
    ) -> tuple[Table, Integers]:
        """Give one process's work its stacks. Return its `stack_samples` and the events' stacks."""
        if len(calls := rows["functions"]) == 0:
            return tables.empty("stack_samples"), np.full(len(events), -1)
        nesting = Nesting(*columns([calls], "thread start_ns end_ns"))
        self.too_deep += nesting.too_deep
        stack_ids = self._stack_ids(calls, nesting.parents)

        def stacks_at(threads: NDArray[Any], times: Integers) -> NDArray[Any]:
            return stack_ids[nesting.around(threads, times)]

        backward = BackwardStacks(self.tree, self._frames, stacks_at, nodes, callers)
        for name in tables.WORK:
            launches = columns([rows[name]], "thread launch_ns")
            rows[name]["stack_id"] = backward.of_launches(*launches)
        samples = [tables.empty("stack_samples")]
        for thread, (times, innermost) in nesting.changes.items():
            is_kept = (innermost[:-1] >= 0) & (times[:-1] < times[1:]) & (times[1:] < NEVER)
            own_samples = np.empty(np.count_nonzero(is_kept), samples[0].dtype)
            own_samples["start_ns"], own_samples["end_ns"] = times[:-1][is_kept], times[1:][is_kept]
            own_samples["process"], own_samples["thread"] = calls["process"][0], thread
            own_samples["stack_id"] = stack_ids[innermost[:-1][is_kept]]
            samples.append(own_samples)
        return np.concatenate(samples), backward.of_launches(*columns([events], "thread start_ns"))
