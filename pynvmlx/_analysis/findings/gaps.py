"""Find the gaps: the times in which a process had nothing running on any GPU."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pynvmlx._analysis.busy import overlap_ns
from pynvmlx._analysis.calltree.user_lines import UserLines
from pynvmlx._model.arrays import NEVER, Integers, columns
from pynvmlx._model.intervals import Spans
from pynvmlx._model.tables import LABELS, WORK, Table, Tables, from_columns

#: The launch latency on an idle GPU, with a margin for the error between CPU and GPU clocks.
LATENCY_NS = 50_000
#: Even between kernels that are already queued there are gaps of 1 to 3 us.
_QUEUED_GAP_NS = 4_000
#: Work that starts later than this after its launch has waited, most often for another program's
#: turn on the GPU. Launching a large graph takes time itself.
_WAIT_NS, _GRAPH_WAIT_NS = 200_000, 1_000_000
#: A kernel up to this length is limited by launch overhead, and not by its own work.
SHORT_KERNEL_NS = 25_000
#: The time of a smaller copy is mostly latency, which pinned memory does not reduce.
LARGE_BYTES = 64 * 1024

#: The values of `Operations.what` for copies and memsets. An upload goes from host to device, and
#: a download from device to host. The CPU always waits for a download to pageable memory.
OTHER, PAGEABLE_DOWNLOAD, SMALL_DOWNLOAD, PAGEABLE_UPLOAD = -1, -2, -3, -4

PAGEABLE = LABELS["src_kind"].index("pageable") + 1
_DIRECTIONS = list(enumerate(LABELS["direction"], 1))
UPLOADS = [n for n, name in _DIRECTIONS if name in ("host_to_device", "host_to_array")]
DOWNLOADS = [n for n, name in _DIRECTIONS if name in ("device_to_host", "array_to_host")]


class Operations(NamedTuple):
    """Kernels, copies and memsets, as columns."""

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

    def take(self, which: Any) -> "Operations":
        return Operations(*(column[which] for column in self))


class Gaps(NamedTuple):
    start_ns: Integers
    end_ns: Integers
    #: The operation that started last before each gap, and the operation that ends the gap.
    before: Operations
    after: Operations
    #: True if `after` is the first launch of its kernel, or the first launch from its stack.
    is_first: NDArray[np.bool_]
    #: True if `after` had been launched for most of the gap, so that the CPU is not the cause.
    is_queued: NDArray[np.bool_]


def _what(batch: Tables) -> list[NDArray[Any]]:
    copies = batch.rows["memcpys"]
    is_download = np.isin(copies["direction"], DOWNLOADS)
    is_large = copies["bytes"] >= LARGE_BYTES
    classes = {
        PAGEABLE_DOWNLOAD: is_download & (copies["dst_kind"] == PAGEABLE),
        SMALL_DOWNLOAD: is_download & ~is_large,
        PAGEABLE_UPLOAD: np.isin(copies["direction"], UPLOADS)
        & (copies["src_kind"] == PAGEABLE)
        & is_large,
    }
    return [
        batch.rows["kernels"]["name_id"],
        np.select(list(classes.values()), list(classes), OTHER).astype(np.int32),
        np.full(len(batch.rows["memsets"]), OTHER, np.int32),
    ]


def _has_mostly_waited(after: Operations, since_ns: Integers) -> NDArray[np.bool_]:
    """The call for a pageable upload copies on the host first, which is no wait."""
    wait_ns = after.start_ns - after.launch_ns
    is_long = wait_ns > np.where(after.graph >= 0, _GRAPH_WAIT_NS, _WAIT_NS)
    is_long &= (after.launch_ns >= 0) & (after.what != PAGEABLE_UPLOAD)
    return np.asarray(is_long & (wait_ns > after.launch_ns - since_ns))


class _FirstTimes:
    """The time at which each key first occurred. Negative keys are ignored."""

    def __init__(self) -> None:
        self._times = np.full(1, -1, np.int64)

    def add(self, keys: NDArray[Any], times: Integers) -> None:
        if (more := int(keys.max()) + 2 - len(self._times)) > 0:
            self._times = np.append(self._times, np.full(more, NEVER))
        np.minimum.at(self._times, np.maximum(keys + 1, 0), times)

    def is_first(self, keys: NDArray[Any], times: Integers) -> NDArray[np.bool_]:
        found: NDArray[np.bool_] = self._times[np.maximum(keys + 1, 0)] == times
        return found


class GapFinder:
    """Finds the gaps of one process. Pass its batches in order of time."""

    def __init__(self, lines: UserLines, unseen: Spans) -> None:
        self._lines, self._unseen = lines, unseen
        self._last: list[Table] = []
        self._busy_until_ns = -1
        self._names, self._stacks = _FirstTimes(), _FirstTimes()

    def find(self, batch: Tables) -> Gaps:
        """The batch must contain at least one kernel, copy or memset."""
        tables = [*self._last, *(batch.rows[name] for name in WORK)]
        what = np.concatenate([*(last["what"] for last in self._last), *_what(batch)])
        ops = Operations._make([*columns(tables, " ".join(Operations._fields[:-1])), what])
        self._names.add(ops.what, ops.start_ns)
        self._stacks.add(self._lines.without_module_numbers(ops.stack_id), ops.start_ns)
        order = np.argsort(ops.start_ns, kind="stable")
        busy_until = np.maximum(np.maximum.accumulate(ops.end_ns[order]), self._busy_until_ns)
        self._last = [from_columns(**ops.take(order[-1:])._asdict())]
        self._busy_until_ns = int(busy_until[-1])

        begins, following = busy_until[:-1], order[1:]
        lengths, launched = ops.start_ns[following] - begins, ops.launch_ns[following]
        # Work that was launched long before the gap waited for an event or for another program.
        is_late = np.where(launched < 0, lengths >= _QUEUED_GAP_NS, launched >= begins - LATENCY_NS)
        at = np.flatnonzero((is_late & (lengths > 0)) | (lengths >= LATENCY_NS))
        is_queued = ops.graph[following[at]] >= 0
        is_queued &= ops.correlation[following[at]] == ops.correlation[order[at]]
        is_queued |= ~is_late[at]
        is_gap = ~is_queued | (lengths[at] >= LATENCY_NS)
        is_gap &= overlap_ns(self._unseen, begins[at], begins[at] + lengths[at]) == 0
        at, is_queued = at[is_gap], is_queued[is_gap]
        after = ops.take(following[at])
        is_first = self._names.is_first(after.what, after.start_ns)
        is_first |= self._stacks.is_first(
            self._lines.without_module_numbers(after.stack_id), after.start_ns
        )
        is_queued |= _has_mostly_waited(after, begins[at]) & ~is_first  # A first launch loads.
        return Gaps(begins[at], after.start_ns, ops.take(order[at]), after, is_first, is_queued)
