"""Join consecutive samples of the same stack into one event, so that a long wait is one box."""

from collections.abc import Iterator

import numpy as np

from pynvmlx._model.arrays import Integers, run_starts
from pynvmlx._model.tables import Table


class StackRuns:
    """Feed it each process's stack samples in order of time, with their call tree nodes.

    Samples of one node have the same label, though the library frames folded into it may differ.
    """

    def __init__(self, stacks: Table) -> None:
        self._parents = stacks["parent"]
        #: For each process, each thread's last run, which the next batch may continue.
        self._open: dict[int, tuple[Table, Integers]] = {}

    def add(self, process: int, samples: Table, nodes: Integers) -> tuple[Table, Integers]:
        """Return the runs that have ended, and their nodes."""
        if process in self._open:
            held, held_nodes = self._open[process]
            samples, nodes = np.concatenate([held, samples]), np.append(held_nodes, nodes)
        if len(samples) == 0:
            return samples, nodes
        order = np.lexsort((samples["start_ns"], samples["thread"]))
        samples, nodes = samples[order], nodes[order]
        gaps = np.cumsum(samples["start_ns"] != np.roll(samples["end_ns"], 1))
        firsts = run_starts(samples["thread"], nodes, gaps)
        runs, nodes = samples[firsts], nodes[firsts]
        runs["end_ns"] = np.maximum.reduceat(samples["end_ns"], firsts)
        runs["stack_id"] = self._common_stacks(samples["stack_id"].copy(), firsts)
        is_last = np.append(runs["thread"][1:] != runs["thread"][:-1], True)
        self._open[process] = runs[is_last], nodes[is_last]
        return runs[~is_last], nodes[~is_last]

    def finish(self) -> Iterator[tuple[int, Table, Integers]]:
        """Each process, with the runs that were still open and their nodes."""
        return ((process, *held) for process, held in self._open.items())

    def _common_stacks(self, stack_ids: Integers, firsts: Integers) -> Integers:
        """Find the deepest stack common to the samples of each run. A caller has the lower id."""
        sizes = np.diff(firsts, append=len(stack_ids))
        while True:
            lowest: Integers = np.minimum.reduceat(stack_ids, firsts)
            is_deeper = stack_ids > np.repeat(lowest, sizes)
            if not is_deeper.any():
                return lowest
            stack_ids[is_deeper] = self._parents[stack_ids[is_deeper]]
