"""Choose what marks a process's steps."""

import collections
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pynvmlx._analysis.steps.launches import Launches
from pynvmlx._analysis.steps.markers import Marker, PeriodMarker, RangeMarker
from pynvmlx._analysis.summary.families import range_families
from pynvmlx._model.arrays import NEVER, Integers, columns, groups
from pynvmlx._model.tables import Names, Table

_MIN_STEPS = 3
#: A few repeats of a kernel may be chance, and so may a few of a range be epochs.
_MIN_PERIODS, _MANY_CALLS = 5, 10
#: The steps must span this share of the GPU work, and a range must hold this share of its span.
_MIN_SPAN, _MIN_INSIDE = 0.5, 0.8
#: A loop with less of the GPU time does something like loading weights. The share is low, since
#: autotuning cannot always be told from other work.
_MIN_LOOP_TIME = 0.15
#: Steps are regular if this share of them have nearly the median number of launches.
_MIN_REGULAR, _TOLERANCE = 0.7, 0.1
#: A loop with fewer launches of its own than this is something like logging, and not the step.
_MIN_OWN_LAUNCHES = 0.005
_MAX_TRIALS = 64
_STEP_NAME = re.compile(r"step|iter", re.IGNORECASE)
_FRAMEWORK_RANGE = re.compile(r"Thunk:|XlaCompile|XlaAutotuner|nccl[A-Z]|.*::")


def _are_usual(sizes: NDArray[Any]) -> NDArray[np.bool_]:
    return np.asarray(np.abs(sizes - np.median(sizes)) <= _TOLERANCE * np.median(sizes))


def _by_range(launches: Launches, before: Integers, ranges: Table, names: Names) -> Marker | None:
    name_ids, *times = columns([ranges], "name_id start_ns end_ns")
    takes_time = times[1] > times[0]
    spans = np.compress(takes_time, times, axis=1)
    members = {
        str(names[name_id]): spans[:, rows] for name_id, rows in groups(name_ids[takes_time])
    }
    families = range_families({name: own.shape[1] for name, own in members.items()}, 1)
    parts = collections.defaultdict(list)
    for name, own in members.items():
        if not _FRAMEWORK_RANGE.match(name):
            parts[families.get(name, name)].append(own)
    found = []
    for name, listed in parts.items():
        starts, ends = np.sort(np.hstack(listed), kind="stable")
        if len(starts) < _MIN_STEPS or (starts[1:] < ends[:-1]).any():
            continue
        first = before[np.searchsorted(launches.time_ns, starts)]
        last = before[np.searchsorted(launches.time_ns, ends, "right")]
        span_ns = last[-1] - first[0]
        if span_ns >= _MIN_SPAN * before[-1] > 0 and (last - first).sum() >= _MIN_INSIDE * span_ns:
            # The outermost range that repeats often, unless one is called a step.
            size = len(starts) if len(starts) >= _MANY_CALLS else NEVER - len(starts)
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


def _from_first_launch(tokens: Integers, positions: NDArray[np.intp]) -> Marker:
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
    return PeriodMarker(int(next(once_more, tokens[first])), period)


def _by_period(tokens: Integers, before: Integers) -> Marker | None:
    uneven = None
    for token in list(dict.fromkeys(_periodic_tokens(tokens)))[:_MAX_TRIALS]:
        positions = np.flatnonzero(tokens == token)
        sizes = np.diff(positions)
        period, is_usual = np.median(sizes), _are_usual(sizes)
        if before[positions[-1]] - before[positions[0]] < _MIN_LOOP_TIME * before[-1]:
            continue
        if is_usual.mean() >= _MIN_REGULAR:
            if sizes[is_usual].sum() + period >= _MIN_SPAN * len(tokens):
                # Repeats of a single kernel are a part of the loop around them, however it varies.
                return _from_first_launch(
                    tokens, positions if period > 1 or uneven is None else uneven
                )
        elif uneven is None and sizes.sum() >= _MIN_INSIDE * len(tokens):
            uneven = positions
    return None


def range_or_period(launches: Launches, ranges: Table, names: Names) -> Marker | None:
    launches = launches.where(~launches.is_compiling)
    before = np.append(0, np.cumsum(launches.end_ns - launches.start_ns))
    return _by_range(launches, before, ranges, names) or _by_period(launches.token, before)


def final(optimizer: Marker, updates: Table, other: Marker | None, launches: int) -> Marker | None:
    """Decide between the two markers, given the optimizer's steps and all the launches."""
    other = other if other and other.count >= _MIN_STEPS else None
    if other and other.name is not None:
        is_alike = abs(other.count - optimizer.count) <= _TOLERANCE * optimizer.count + 1
        if is_alike or optimizer.count < _MIN_STEPS or _STEP_NAME.search(other.name):
            return other
        return optimizer
    if optimizer.count < _MIN_STEPS:  # In a few updates, a period would be that of the layers.
        return other if updates["launches"].sum() < _MIN_SPAN * launches else None
    # Two optimizers in one step make the updates irregular, and the period is then the longer.
    is_regular = _are_usual(updates["launches"][1:] / updates["count"][1:]).mean() >= _MIN_REGULAR
    return other if other and other.count < optimizer.count and not is_regular else optimizer
