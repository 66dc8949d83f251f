"""Work out how the intervals of each thread nest. They are ranges or function calls."""

from array import array
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pynvmlx._model.arrays import NEVER, Integers, groups, positions

#: Summaries walk from each range up to the root, so the depth needs a limit.
MAX_DEPTH = 256
_BLOCK_ROWS = 2**16


def outer_first(starts: Integers, ends: Integers) -> NDArray[np.intp]:
    """Return the order that `Nesting` needs: by start, and then longest first."""
    return np.lexsort((np.where(ends < 0, -NEVER, -ends), starts))


class Nesting:
    """The intervals of one process, in `outer_first` order. One with an end of -1 stays open.

    An interval includes its start but not its end. If two overlap, the later is the inner one.
    """

    def __init__(self, threads: NDArray[Any], starts: Integers, ends: Integers) -> None:
        self.parents = np.full(len(starts), -1, np.int64)
        #: How many were deeper than `MAX_DEPTH`, and became children of the one at that depth.
        self.too_deep = 0
        #: For each thread, the times at which its innermost interval changes, and to which.
        self.changes: dict[int, tuple[Integers, Integers]] = {}
        rows, ends = np.arange(len(starts)), np.where(ends < 0, NEVER, ends)
        for thread, members in groups(threads):
            self._sweep(thread, rows[members], starts, ends)

    def _sweep(self, thread: int, rows: NDArray[Any], starts: Integers, ends: Integers) -> None:
        times, innermost, parents = array("q", [-NEVER]), array("q", [-1]), array("q")
        # The bottom of the stack is a sentinel that never ends.
        open_rows, open_ends = [-1], [NEVER + 1]

        def close_until(time: int) -> None:
            while (end := open_ends[-1]) <= time:
                while open_ends[-1] <= end:
                    del open_rows[-1], open_ends[-1]
                times.append(end)
                innermost.append(open_rows[-1])

        for at in range(0, len(rows), _BLOCK_ROWS):
            block = rows[at : at + _BLOCK_ROWS]
            spans = zip(block.tolist(), starts[block].tolist(), ends[block].tolist(), strict=True)
            for row, start, end in spans:
                if open_ends[-1] <= start:
                    close_until(start)
                if len(open_rows) > MAX_DEPTH + 1:
                    self.too_deep += 1
                    parents.append(open_rows[MAX_DEPTH])
                else:
                    parents.append(open_rows[-1])
                if end > start:
                    open_rows.append(row)
                    open_ends.append(end)
                    times.append(start)
                    innermost.append(row)
        close_until(NEVER)
        self.parents[rows] = parents
        self.changes[thread] = np.array(times, np.int64), np.array(innermost, np.int64)

    def around(self, threads: NDArray[Any], times: Integers) -> Integers:
        """Return the innermost interval that is open on each thread at each time, or -1."""
        found = np.full(len(times), -1, np.int64)
        for thread, members in groups(threads) if self.changes else ():
            if thread in self.changes:
                changes, innermost = self.changes[thread]
                found[members] = innermost[np.searchsorted(changes, times[members], "right") - 1]
        return np.where(times < 0, -1, found)


class BackwardCallers:
    """Finds the thread that called `backward()`, on whose behalf PyTorch's autograd threads run.

    It is taken to be the most recently active thread that is not an autograd thread.
    """

    def __init__(self, autograd: set[int], threads: NDArray[Any], times: Integers) -> None:
        self._autograd = np.array(sorted(autograd), np.int64)
        others = np.flatnonzero(~self.is_autograd(threads) & (times >= 0))
        others = others[np.argsort(times[others], kind="stable")]
        self._times, self._threads = times[others], np.append(threads[others], np.int32(-1))

    def is_autograd(self, threads: NDArray[Any]) -> NDArray[np.bool_]:
        return positions(self._autograd, threads) >= 0

    def at(self, times: Integers) -> NDArray[Any]:
        waiting: NDArray[Any] = self._threads[np.searchsorted(self._times, times, "right") - 1]
        return waiting
