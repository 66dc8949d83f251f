"""The times in which a process had nothing running on any GPU."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pynvmlx._analysis.findings.places import Places
from pynvmlx._model.arrays import NEVER, Integers, columns
from pynvmlx._model.tables import LABELS, WORK, Table, Tables, from_columns

#: From a launch to its start on an idle GPU, with room for the error between the two clocks.
LATENCY_NS = 50_000
#: Work that was queued all along still leaves gaps of 1 to 3 us.
_QUEUED_GAP_NS = 4_000
#: Below this a copy's time is latency, which pinned memory does not cure.
LARGE_BYTES = 64 * 1024

#: What a step is, if it is not a kernel. The host always waits for a download to pageable memory.
OTHER, PAGEABLE_DOWNLOAD, SMALL_DOWNLOAD, PAGEABLE_UPLOAD = -1, -2, -3, -4

PAGEABLE = LABELS["src_kind"].index("pageable") + 1
_DIRECTIONS = list(enumerate(LABELS["direction"], 1))
UPLOADS = [n for n, name in _DIRECTIONS if name in ("host_to_device", "host_to_array")]
DOWNLOADS = [n for n, name in _DIRECTIONS if name in ("device_to_host", "array_to_host")]


class Steps(NamedTuple):
    """Kernels, copies and memsets alike."""

    start_ns: Integers
    end_ns: Integers
    launch_ns: Integers
    correlation: Integers
    device: NDArray[Any]
    thread: NDArray[Any]
    graph: NDArray[Any]
    stack_id: NDArray[Any]
    #: A kernel's `name_id`, or one of the negative numbers above.
    what: NDArray[Any]

    def take(self, which: Any) -> "Steps":
        return Steps(*(column[which] for column in self))


class Gaps(NamedTuple):
    start_ns: Integers
    end_ns: Integers
    #: The step that started last before each gap, and the one that ends it.
    before: Steps
    after: Steps
    #: Whether that one is the first of its kernel or of its stack.
    is_first: NDArray[np.bool_]
    #: Whether it was queued all along, so that the host is not the cause.
    is_queued: NDArray[np.bool_]


def _what(batch: Tables) -> list[NDArray[Any]]:
    copies = batch.rows["memcpys"]
    is_download = np.isin(copies["direction"], DOWNLOADS)
    is_large = copies["bytes"] >= LARGE_BYTES
    sorts = {
        PAGEABLE_DOWNLOAD: is_download & (copies["dst_kind"] == PAGEABLE),
        SMALL_DOWNLOAD: is_download & ~is_large,
        PAGEABLE_UPLOAD: np.isin(copies["direction"], UPLOADS)
        & (copies["src_kind"] == PAGEABLE)
        & is_large,
    }
    return [
        batch.rows["kernels"]["name_id"],
        np.select(list(sorts.values()), list(sorts), OTHER).astype(np.int32),
        np.full(len(batch.rows["memsets"]), OTHER, np.int32),
    ]


class _Debuts:
    """The time at which each key first occurred. A negative key never does."""

    def __init__(self) -> None:
        self._times = np.full(1, -1, np.int64)

    def add(self, keys: NDArray[Any], times: Integers) -> None:
        if (more := int(keys.max()) + 2 - len(self._times)) > 0:
            self._times = np.append(self._times, np.full(more, NEVER))
        np.minimum.at(self._times, np.maximum(keys + 1, 0), times)

    def among(self, keys: NDArray[Any], times: Integers) -> NDArray[np.bool_]:
        found: NDArray[np.bool_] = self._times[np.maximum(keys + 1, 0)] == times
        return found


class GapFinder:
    """Give it one process's pieces, in order of time."""

    def __init__(self, places: Places) -> None:
        self._places = places
        self._last: list[Table] = []
        self._reach_ns = -1
        self._names, self._stacks = _Debuts(), _Debuts()

    def find(self, batch: Tables) -> Gaps:
        """The piece has some work."""
        tables = [*self._last, *(batch.rows[name] for name in WORK)]
        what = np.concatenate([*(last["what"] for last in self._last), *_what(batch)])
        steps = Steps._make([*columns(tables, " ".join(Steps._fields[:-1])), what])
        self._names.add(steps.what, steps.start_ns)
        self._stacks.add(self._places.in_any_layer(steps.stack_id), steps.start_ns)
        order = np.argsort(steps.start_ns, kind="stable")
        reach = np.maximum(np.maximum.accumulate(steps.end_ns[order]), self._reach_ns)
        self._last = [from_columns(**steps.take(order[-1:])._asdict())]
        self._reach_ns = int(reach[-1])

        begins, following = reach[:-1], order[1:]
        lengths, launched = steps.start_ns[following] - begins, steps.launch_ns[following]
        # What was launched long before waited for something else: an event, or another program.
        is_late = np.where(launched < 0, lengths >= _QUEUED_GAP_NS, launched >= begins - LATENCY_NS)
        at = np.flatnonzero((is_late & (lengths > 0)) | (lengths >= LATENCY_NS))
        is_queued = steps.graph[following[at]] >= 0
        is_queued &= steps.correlation[following[at]] == steps.correlation[order[at]]
        is_queued |= ~is_late[at]
        counts = ~is_queued | (lengths[at] >= LATENCY_NS)
        at, is_queued = at[counts], is_queued[counts]
        after = steps.take(following[at])
        is_first = self._names.among(after.what, after.start_ns)
        is_first |= self._stacks.among(self._places.in_any_layer(after.stack_id), after.start_ns)
        return Gaps(begins[at], after.start_ns, steps.take(order[at]), after, is_first, is_queued)
