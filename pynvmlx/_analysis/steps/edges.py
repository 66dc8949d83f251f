"""Find where steps begin. A marker is chosen from a process's first launches, and then followed."""

import collections
import re
from collections.abc import Iterator
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from pynvmlx._analysis.steps.launches import Launches
from pynvmlx._analysis.summary.families import names_of, range_families
from pynvmlx._model.arrays import NEVER, Integers, groups
from pynvmlx._model.tables import Names, Table

Source = Literal["range", "optimizer", "period"]

MIN_STEPS = 3
#: A few repeats of a kernel may be chance, and so may a few of a range be epochs.
_MIN_PERIODS, _MANY_CALLS = 5, 10
#: The steps must span this share of the GPU work, and a range must hold this share of its span.
_MIN_SPAN, _MIN_INSIDE = 0.5, 0.8
#: Steps are regular if this share of them have nearly the median number of launches.
_MIN_REGULAR, _TOLERANCE = 0.6, 0.1
#: A loop with fewer launches of its own than this is something like logging, and not the step.
_MIN_OWN_LAUNCHES = 0.005
_MAX_TRIALS = 64
_STEP_NAME = re.compile(r"step|iter", re.IGNORECASE)
_FRAMEWORK_RANGE = re.compile(r"Thunk:|XlaCompile|XlaAutotuner|.*::")


class Marker:
    """Collects the edges of one process, as times on the host, from its batches in order."""

    source: Source
    #: The name of the range, if it is one.
    name: str | None = None

    def __init__(self) -> None:
        self.edges = np.empty(0, np.int64)

    def add(self, launches: Launches, ranges: Table) -> None:
        raise NotImplementedError

    def steps(self) -> tuple[NDArray[np.intp], int]:
        """Return the edge at which each step begins, and the edge at which the last one ends."""
        return np.arange(len(self.edges) - 1), len(self.edges) - 1

    def _extend(self, times: Integers) -> None:
        # The nodes of a graph have one time of launch, so a step is at least a whole replay.
        self.edges = np.append(self.edges, np.unique(times[times > self.edges.max(initial=-1)]))


class RangeMarker(Marker):
    """A step lasts until the next begins. Its end is an edge too, in case that it is the last."""

    source = "range"

    def __init__(self, name: str, names: Names) -> None:
        super().__init__()
        self.name = name
        self._is_step = np.array([name in names_of(each) for each in names.tolist()], bool)

    def add(self, launches: Launches, ranges: Table) -> None:
        own = ranges[self._is_step[ranges["name_id"]] & (ranges["end_ns"] >= 0)]
        starts, ends = own["start_ns"], own["end_ns"] + 1
        # A range inside another of its name is no step of its own.
        open_until = np.maximum.accumulate(np.append(self.edges.max(initial=-1), ends))[:-1]
        is_outermost = starts >= open_until - 1
        ends = np.minimum(ends[is_outermost], np.append(starts[is_outermost][1:], NEVER))
        pairs = np.stack([np.maximum(starts, open_until - 1)[is_outermost], ends], axis=1)
        self.edges = np.maximum.accumulate(np.append(self.edges, pairs))

    def steps(self) -> tuple[NDArray[np.intp], int]:
        return np.arange(0, len(self.edges), 2), len(self.edges) - 1


class OptimizerMarker(Marker):
    """A step ends with a run of the optimizer's launches."""

    source = "optimizer"

    def __init__(self) -> None:
        super().__init__()
        self._is_in_run = False

    def add(self, launches: Launches, ranges: Table) -> None:
        if len(flags := launches.is_optimizer) == 0:
            return
        if len(self.edges) == 0:
            self._extend(launches.time_ns[:1])
        if self._is_in_run and flags[0]:  # The run goes on from the batch before.
            self.edges = self.edges[:-1]
        self._extend(launches.time_ns[flags & ~np.append(flags[1:], False)] + 1)
        self._is_in_run = bool(flags[-1])


class PeriodMarker(Marker):
    """A step begins with each launch of one kernel from one line."""

    source = "period"

    def __init__(self, token: int) -> None:
        super().__init__()
        self._token = token

    def add(self, launches: Launches, ranges: Table) -> None:
        self._extend(launches.time_ns[(launches.token == self._token) & ~launches.is_compiling])

    def steps(self) -> tuple[NDArray[np.intp], int]:
        return np.arange(len(self.edges)), len(self.edges)


def _is_regular(positions: NDArray[np.intp], launches: int) -> bool:
    """Whether these launches come at even distances, and cover enough of all launches."""
    sizes = np.diff(positions)
    typical = np.median(sizes)
    alike = sizes[np.abs(sizes - typical) <= _TOLERANCE * typical]
    return bool(
        len(alike) >= _MIN_REGULAR * len(sizes) and alike.sum() + typical >= _MIN_SPAN * launches
    )


def _by_range(launches: Launches, ranges: Table, names: Names) -> Marker | None:
    ranges = ranges[ranges["end_ns"] >= 0]
    members = {names[name_id]: rows for name_id, rows in groups(ranges["name_id"])}
    counts = np.bincount(ranges["name_id"], minlength=len(names)).tolist()
    calls = {names[name_id]: count for name_id, count in enumerate(counts) if count}
    families, parts = range_families(calls, 1), collections.defaultdict(list)
    for name, rows in members.items():
        if not _FRAMEWORK_RANGE.match(name):
            parts[families.get(name, name)].append(ranges[rows])
    before = np.append(0, np.cumsum(launches.end_ns - launches.start_ns))
    found = []
    for name, tables in parts.items():
        own = np.concatenate(tables)
        starts, ends = np.sort(own["start_ns"]), np.sort(own["end_ns"])
        if len(own) < MIN_STEPS or (starts[1:] < ends[:-1]).any():
            continue
        first = before[np.searchsorted(launches.time_ns, starts)]
        last = before[np.searchsorted(launches.time_ns, ends, "right")]
        span_ns = last[-1] - first[0]
        if span_ns >= _MIN_SPAN * before[-1] > 0 and (last - first).sum() >= _MIN_INSIDE * span_ns:
            # The outermost range that repeats often, unless one is called a step.
            size = len(own) if len(own) >= _MANY_CALLS else NEVER - len(own)
            found.append((not _STEP_NAME.search(name), size, name))
    return RangeMarker(min(found)[2], names) if found else None


def _periodic_tokens(tokens: Integers) -> Iterator[int]:
    """Yield a token of each loop that may be the step, from the outermost loop inward."""
    distinct, firsts, counts = np.unique(tokens, return_index=True, return_counts=True)
    for count in np.unique(counts[counts >= _MIN_PERIODS]).tolist():
        is_near = (counts >= count) & (counts <= count * (1 + _TOLERANCE) + 1)
        if counts[is_near].sum() < _MIN_OWN_LAUNCHES * len(tokens):
            continue
        # Some kernels miss the first step, and others also run before it. Most have the true count.
        usual = np.bincount(counts[is_near]).argmax()
        for own in np.flatnonzero(counts == usual), np.flatnonzero(counts == count):
            yield int(distinct[own[firsts[own].argmin()]])


def _first_in_step(tokens: Integers, positions: NDArray[np.intp]) -> int:
    """If the last step is cut short, the tokens that begin a step come once more than the rest."""
    first, period = positions[0], int(np.median(np.diff(positions)))
    earlier = tokens[max(first - period + 1, 0) : first]
    tail = tokens[positions[-1] + 1 :]
    candidates = earlier[
        (earlier == tokens[first + period - len(earlier) : first + period]) & np.isin(earlier, tail)
    ]
    once_more = (
        t for t in candidates[:_MAX_TRIALS] if np.count_nonzero(tokens == t) == len(positions) + 1
    )
    return int(next(once_more, tokens[first]))


def _by_period(launches: Launches) -> Marker | None:
    for token in list(dict.fromkeys(_periodic_tokens(launches.token)))[:_MAX_TRIALS]:
        positions = np.flatnonzero(launches.token == token)
        if _is_regular(positions, len(launches.token)):
            return PeriodMarker(_first_in_step(launches.token, positions))
    return None


def choose(launches: Launches, ranges: Table, names: Names) -> Marker | None:
    launches = launches.take(~launches.is_compiling)
    if marker := _by_range(launches, ranges, names):
        return marker
    flags = launches.is_optimizer
    run_ends = np.flatnonzero(flags & ~np.append(flags[1:], False))
    if len(run_ends) == 0:
        return _by_period(launches)
    if len(run_ends) < MIN_STEPS:  # Any period would be that of the model's layers.
        return None
    # Two optimizers in one step make it irregular. So does a model whose work varies.
    if _is_regular(run_ends, len(flags)):
        return OptimizerMarker()
    return _by_period(launches) or OptimizerMarker()
