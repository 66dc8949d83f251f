"""Follow where steps begin, through the batches of one process."""

from typing import Literal

import numpy as np

from pynvmlx._analysis.steps.launches import Launches
from pynvmlx._analysis.summary.families import names_of
from pynvmlx._model.arrays import NEVER, Integers, columns, groups
from pynvmlx._model.tables import Names, Table

Source = Literal["range", "optimizer", "period"]

#: This many steps each have a row. Later rows hold 2 steps, then 4 and so on, to bound the memory.
SINGLE_STEPS = 2**13


class Marker:
    """All its times are on the host."""

    source: Source
    #: The name of the range, if it is one.
    name: str | None = None

    def __init__(self) -> None:
        self.single_steps = SINGLE_STEPS
        #: Where a row begins, and where a step ended that was the last so far.
        self.edges = np.empty(0, np.int64)
        #: When each row begins, and how many steps precede it.
        self.starts, self.numbers = self.edges, self.edges
        self.count = 0
        #: When the last step began and ended.
        self._began_ns, self.end_ns = -1, NEVER

    def add(self, launches: Launches, ranges: Table) -> None:
        raise NotImplementedError

    def _begin(self, times: Integers) -> None:
        # The nodes of a graph have one time of launch, so a step is at least a whole replay.
        times = times[times > np.maximum.accumulate(np.append(self._began_ns, times))[:-1]]
        if len(times) == 0:
            return
        numbers = self.count + np.arange(len(times))
        steps_in_row = np.int64(1) << np.frexp(numbers // self.single_steps)[1]
        has_row = numbers & (steps_in_row - 1) == 0
        self.starts = np.append(self.starts, times[has_row])
        self.numbers = np.append(self.numbers, numbers[has_row])
        self.edges = np.minimum(self.edges, times[0])
        self._extend(times[has_row])
        self.count += len(times)
        self._began_ns, self.end_ns = int(times[-1]), NEVER

    def _end(self, time_ns: int) -> None:
        self.end_ns = max(int(time_ns), self._began_ns + 1)
        self._extend(np.array([self.end_ns]))

    def _extend(self, times: Integers) -> None:
        self.edges = np.append(self.edges, times[times > self.edges.max(initial=-1)])


class RangeMarker(Marker):
    """A step lasts until the next begins, and the last one until its range ends."""

    source = "range"

    def __init__(self, name: str, names: Names) -> None:
        super().__init__()
        self.name = name
        self._is_step = np.array([name in names_of(each) for each in names.tolist()], bool)
        self._open_until: dict[int, int] = {}

    def add(self, launches: Launches, ranges: Table) -> None:
        name_ids, *rest = columns([ranges], "name_id thread start_ns end_ns")
        # A range that a graph replays takes no time on the host.
        is_own = self._is_step[name_ids] & (rest[2] > rest[1])
        threads, starts, ends = (column[is_own] for column in rest)
        is_outermost = np.zeros(len(starts), bool)
        for thread, rows in groups(threads):
            reached = np.maximum.accumulate(np.append(self._open_until.get(thread, -1), ends[rows]))
            is_outermost[rows] = reached[1:] > reached[:-1]
            self._open_until[thread] = reached[-1]
        if len(starts):
            self._begin(np.sort(starts[is_outermost], kind="stable"))
            self._end(max(self._open_until.values()) + 1)


class OptimizerMarker(Marker):
    """A step ends with a run of the optimizer's launches."""

    source = "optimizer"

    def __init__(self) -> None:
        super().__init__()
        self._is_in_run, self._next_ns = False, -1

    def add(self, launches: Launches, ranges: Table) -> None:
        if len(flags := launches.is_optimizer) == 0:
            return
        if self._next_ns < 0:
            self._next_ns = int(launches.time_ns[0])
            self._extend(launches.time_ns[:1])
        ends = launches.time_ns[flags & ~np.append(flags[1:], False)] + 1
        if self._is_in_run and flags[0]:  # The run goes on from the batch before.
            self._next_ns = int(ends[0])
        if len(ends):
            starts = np.append(self._next_ns, ends[ends > self._next_ns])
            self._begin(starts[starts < ends[-1]])
            self._end(ends[-1])
            self._next_ns = self.end_ns
        self._is_in_run = bool(flags[-1])


class PeriodMarker(Marker):
    """A step begins with each launch of one kernel from one line. The last has the usual length."""

    source = "period"

    def __init__(self, token: int, period: int) -> None:
        super().__init__()
        self._token, self._period = token, period
        #: The position in the next batch of the last step's last launch.
        self._last = -1

    def add(self, launches: Launches, ranges: Table) -> None:
        positions = np.flatnonzero((launches.token == self._token) & ~launches.is_compiling)
        self._begin(launches.time_ns[positions])
        if len(positions):
            self._last = int(positions[-1]) + self._period - 1
        if 0 <= self._last < len(launches.token):
            self._end(launches.time_ns[self._last] + 1)
        self._last -= len(launches.token)
